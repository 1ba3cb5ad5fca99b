"""Inferring the fields of unknown file names, from the parts that vary between the files."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...frames.channel_names import find_nuclear_candidates, is_body_stain, is_transmitted_light

_TIME = (
    r"\d{4}y\d\dm\d\dd_\d\dh\d\dm|(?:19|20)\d\d-\d\d-\d\d(?:[T_ ]\d\d[-_:]?\d\d(?:[-_:]?\d\d)?)?|\d+d\d+h\d+m"
)
_SEPARATOR_SETS = (r"/_ .()\[\],-", "/_-", "/_", "/")
"""The first set that splits nearly all names alike is used, because a channel name may contain separators."""
_PREFIXES = {
    "site": "s|f|fld|field|fov|site|pos|position|point|xy|tile|m",
    "channel": "c|ch|chan|channel|w|wave|wavelength",
    "z": "z|zstep|zstack|slice|plane",
    "time": "t|tp|time|timepoint|frame|sk",
    "row": "r|row",
    "column": "col|column",
    "plate": "plate",
}
_ROLES_BY_PREFIX = {prefix: role for role, prefixes in _PREFIXES.items() for prefix in prefixes.split("|")}
_MAX_CHANNELS = 12
_ROW = "[A-Z]|A[A-F]"
_DYE = re.compile(
    r"[rgb]|red|green|blue|far.?red|[a-z]?[gycrb]fp|fitc|tritc|cy\d.*|mcherry|(tx|texas).?red|(af|alexa).?\d{3}",
    re.IGNORECASE,
)


@dataclass
class Token:
    """The text at one position of all names."""

    values: Sequence[str]
    role: str | None = None

    @property
    def is_varying(self) -> bool:
        """Whether the names differ at this position."""
        return len(set(self.values)) > 1

    def matches(self, pattern: str) -> bool:
        """Return whether all values match a regular expression."""
        return all(re.fullmatch(pattern, value) for value in set(self.values))


@dataclass(frozen=True)
class NameStructure:
    """File names, split into aligned tokens. A token has a role only if its text or its prefix shows it."""

    names: Sequence[str]
    tokens: Sequence[Token]

    @property
    def has_wells(self) -> bool:
        """Whether a token looks like a well or a row."""
        return any(token.role in ("well", "row") for token in self.tokens)

    def list_unknown_tokens(self) -> list[Token]:
        """Return the tokens without a role that are needed to tell the files apart."""
        needed = [token for token in self.tokens if token.is_varying]
        unknown = [token for token in needed if not token.role]
        # A running number or a GUID has the most values, and follows from the other tokens.
        for token in sorted(unknown, key=lambda token: -len(set(token.values))):
            others = [other for other in needed if other is not token]
            if len(set(zip(*(other.values for other in others), strict=True))) == len(self.names):
                needed = others
        return [token for token in needed if not token.role]


def analyze_names(names: Sequence[str]) -> NameStructure:
    """Split the names that have the most common structure, and find the roles that are evident."""
    candidates = (_split_names(names, separators) for separators in _SEPARATOR_SETS)
    best: dict[str, list[str]] = {}
    for parts_by_name in candidates:
        best = parts_by_name if 0.9 * len(parts_by_name) > len(best) else best
        if len(best) > 0.9 * len(names):
            break
    tokens = [token for column in zip(*best.values(), strict=True) for token in _split_token(Token(column))]
    tokens = _mark_well(tokens)
    for index, token in enumerate(tokens):
        role = None if token.role else _find_role(token, tokens[max(index - 2, 0) : index])
        if role and all(other.role != role for other in tokens):
            token.role = role
    for token in tokens:  # a row needs a column
        if token.role in ("row", "column") and sum(other.role in ("row", "column") for other in tokens) < 2:
            token.role = None
    return NameStructure(list(best), tokens)


def propose_pattern(structure: NameStructure) -> str:
    """Return a regular expression for the names, with a plausible role for each unknown token."""
    roles = {id(token): token.role for token in structure.tokens}
    unknown = structure.list_unknown_tokens()
    if not structure.has_wells:
        sites = [token for token in structure.tokens if token.role == "site"]
        roles[id((unknown[:1] or sites or structure.tokens)[0])] = "sample"
        unknown = unknown[1:]
    for token in unknown:
        choices = ["site", "channel", "z", "time"] if token.matches(r"\d+") else ["channel", "plate"]
        if structure.has_wells and token is unknown[0] and _is_directory(structure, token):
            choices = ["plate"]
        roles[id(token)] = next((role for role in choices if role not in roles.values()), None)
    parts = []
    for token in structure.tokens:
        role = roles[id(token)]
        if role or token.is_varying:
            shapes = (r"\d+", "[A-Z]+", r"[A-Za-z]+\d+", "[A-Za-z0-9]+", "[^/_]+", "[^/]+")
            shape = next(filter(token.matches, shapes), "[^/]*")
            parts.append(f"(?P<{role}>{shape})" if role else shape)
        else:
            parts.append(re.sub(r"([][\\.^$*+?{}()|])", r"\\\1", token.values[0]))
    suffixes = sorted({name.rpartition(".")[2] for name in structure.names})
    suffix = suffixes[0] if len(suffixes) == 1 else f"(?:{'|'.join(suffixes)})"
    return rf"^{''.join(parts)}\.{suffix}$"


def _is_directory(structure: NameStructure, token: Token) -> bool:
    position = next(index for index, other in enumerate(structure.tokens) if other is token)
    return any("/" in other.values[0] for other in structure.tokens[position:])


def _split_names(names: Sequence[str], separators: str) -> dict[str, list[str]]:
    """Return the parts of each name that has the most common sequence of separators."""
    regex = re.compile(rf"(?:{_TIME})|[^{separators}]+|[{separators}]+")
    is_separator = re.compile(f"[{separators}]").match
    parts = {name: regex.findall(name.rpartition(".")[0]) for name in names}
    shapes = {name: tuple(part if is_separator(part) else "" for part in parts[name]) for name in names}
    ((common_shape, _),) = Counter(shapes.values()).most_common(1)
    return {name: parts[name] for name in names if shapes[name] == common_shape}


def _split_token(token: Token) -> Iterator[Token]:
    """Split a token such as ``r01c02f3`` into letters and digits, if all its values have the same form."""
    runs = {value: re.findall(r"\d+|\D+", value) for value in set(token.values)}
    forms = {tuple(run.isdecimal() for run in value_runs) for value_runs in runs.values()}
    if len(forms) > 1 or token.matches(_TIME) or (token.is_varying and _has_stain_names(token)):
        yield token
    else:
        yield from map(Token, zip(*(runs[value] for value in token.values), strict=True))


def _mark_well(tokens: list[Token]) -> list[Token]:
    """Mark the most plausible row letter and column number, and merge them if they are adjacent."""
    candidates = []
    for start, row in enumerate(tokens):
        end = start + (2 if tokens[start + 1 : start + 2] and tokens[start + 1].matches(r"[ _/-]+") else 1)
        if end >= len(tokens) or not tokens[end].matches(r"0?[1-9]\d?"):
            continue
        is_prefix = not row.is_varying and row.values[0].lower() in _ROLES_BY_PREFIX
        is_lowercase_row = row.matches("[a-p]") and row.is_varying and end == start + 1
        is_inside_word = start > 0 and tokens[start - 1].matches(r"\d+")
        is_row = row.matches(f"(?i:well)?(?:{_ROW})") or is_lowercase_row
        if is_row and not (is_prefix and (is_inside_word or row.matches("[MRSTWZ]"))):
            is_padded = tokens[end].matches(r"\d\d")
            score = row.is_varying, tokens[end].is_varying and not is_prefix, is_padded, not is_prefix, -start
            candidates.append((score, start, end))
    if not candidates:
        return tokens
    _, start, end = max(candidates)
    prefix = tokens[start].values[0][:4] if tokens[start].matches("(?i:well).+") else ""
    row, column = Token([value[len(prefix) :] for value in tokens[start].values], "row"), tokens[end]
    column.role = "column"
    marked = [row, *tokens[start + 1 : end + 1]]
    if end == start + 1:
        marked = [Token([a + b for a, b in zip(row.values, column.values, strict=True)], "well")]
    return [*tokens[:start], Token([prefix] * len(row.values)), *marked, *tokens[end + 1 :]]


def _find_role(token: Token, preceding: Sequence[Token]) -> str | None:
    if not token.matches(r"\d+"):
        if not token.is_varying:
            return None
        return "time" if token.matches(_TIME) else "channel" if _has_stain_names(token) else None
    words = [other for other in preceding if not other.matches("[ _-]*")]
    if not words or words[-1].is_varying:
        return None
    prefix = words[-1].values[0].lower()
    if prefix == "c" and words[0].role == "row":
        return "column"
    role = _ROLES_BY_PREFIX.get(prefix)
    if role == "channel" and len(set(token.values)) > _MAX_CHANNELS:
        return None
    return role if token.is_varying or role in ("row", "column") else None


def _has_stain_names(token: Token) -> bool:
    """Return whether a token has few values, of which one names a stain. One letter must be R, G or B."""
    values = sorted(set(token.values))
    if len(values) > _MAX_CHANNELS or token.matches(r"[A-Za-z]\d{1,2}"):
        return False
    if token.matches("[A-Za-z]"):
        return token.matches("[RGBrgb]")
    return bool(find_nuclear_candidates(values)) or any(
        len(value) > 1 and (_DYE.fullmatch(value) or is_body_stain(value) or is_transmitted_light(value))
        for value in values
    )
