"""The published names of the 35 features, in published order."""


def _list_numbered_names(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{number}" for number in range(1, count + 1))


FEATURES = (
    *("BulkA", "BulkV", "BulkC", "BulkD", "BulkE", "BulkAR", "BulkO"),
    *_list_numbered_names("GlobalInt", 6),
    "GlobalCentDisp",
    *_list_numbered_names("LocalTextDC", 6),
    *_list_numbered_names("LocalTextEnt", 6),
    *_list_numbered_names("LocalTextFib", 4),
    *_list_numbered_names("GlobalIntArr", 5),
)
CATEGORIES = {
    category: [index for index, name in enumerate(FEATURES) if name.lower().startswith(category)]
    for category in ("bulk", "global", "local")
}
"""The indices in `FEATURES` of each category's features."""
