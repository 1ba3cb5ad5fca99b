"""Selecting one acquisition of each barcode, so that a plate that was imaged twice is not a replicate."""

from collections import defaultdict
from collections.abc import Sequence

from .._utils.text import format_truncated_list
from ..results.reader import PlateResults


def get_barcode(plate: PlateResults) -> str:
    """Return the barcode of a plate, or its id if it has none."""
    return plate.record["plate"].get("origin", {}).get("barcode") or plate.id


def find_superseded_results(
    plates: Sequence[PlateResults], named: Sequence[PlateResults]
) -> dict[PlateResults, str | None]:
    """Return the plates to skip, each with its message, or with None if it is also in `named`.

    Of the acquisitions of a barcode, those in `named` are used, and otherwise the latest.
    """
    groups: dict[str, list[PlateResults]] = defaultdict(list)
    for plate in plates:
        groups[get_barcode(plate)].append(plate)
    skipped: dict[PlateResults, str | None] = {}
    for barcode, group in groups.items():
        if len({plate.folder for plate in group}) == 1:
            continue
        selected = [plate for plate in group if plate in named]
        reason = "because it was passed explicitly" if selected else "the latest"
        selected = selected or _find_latest(group)
        for plate in (plate for plate in group if plate not in selected):
            wells = sorted(set(plate.record["wells"]).difference(*(p.record["wells"] for p in selected)))
            message = (
                f"{barcode} has several acquisitions. {selected[0].id} is used, {reason}, and {plate.id} is "
                f"skipped{f', with the only results of {format_truncated_list(wells)}' if wells else ''}. "
                f"To use {plate.id}, pass its directory, {plate.folder}."
            )
            skipped[plate] = None if any(plate.folder == p.folder for p in selected) else message
    return skipped


def _find_latest(plates: Sequence[PlateResults]) -> list[PlateResults]:
    """Return the plates with the latest time and number. Times are compared only if all plates have one."""
    origins = [plate.record["plate"].get("origin", {}) for plate in plates]
    has_times = all("time" in origin for origin in origins)
    keys = [(origin["time"] if has_times else "", int(origin.get("number", 1))) for origin in origins]
    return [plate for plate, key in zip(plates, keys, strict=True) if key == max(keys)]
