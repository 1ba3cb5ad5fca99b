"""Importing any directory of images, with a regular expression for the file names."""

import logging
import re
from pathlib import Path
from typing import override

from ...errors import InputError, SettingError, build_unknown_choice_error
from .image_files import TIFF_SUFFIXES, list_image_files
from .importer import Importer, Scan
from .scanning import FIELD_NAMES, scan_files

log = logging.getLogger(__name__)


class PatternImporter(Importer):
    """Import the images whose names or paths match a regular expression."""

    name = "pattern"

    pattern: str
    """A regular expression whose named groups are among `FIELD_NAMES`."""

    @override
    def recognises(self, source: Path) -> bool:
        return False

    @override
    def scan(self, source: Path) -> Scan:
        regex = self._compile_pattern()
        names = list(list_image_files(source))
        matches = ((name, regex.search(name.rpartition("/")[2]) or regex.search(name)) for name in names)
        fields = {name: match.groupdict("") for name, match in matches if match}
        if not fields:
            example = f"such as {names[0]}" if names else "which contains no images"
            raise InputError(f"The pattern {self.pattern} matches no image in {source}, {example}.")
        if previews := self._list_previews(list(fields)):
            log.warning(
                "%d images in other formats are skipped beside the TIFFs, such as %s. To import them, "
                "put their suffix in the pattern.", len(previews), previews[0],
            )  # fmt: skip
        suffixes = tuple({name.rpartition(".")[2].lower() for name in fields}) + TIFF_SUFFIXES
        if unmatched := [name for name in names if name not in fields and name.lower().endswith(suffixes)]:
            log.warning(
                "%d images do not match the pattern and are skipped, such as %s.",
                len(unmatched),
                unmatched[0],
            )
        for name in previews:
            del fields[name]
        return scan_files(source, fields)

    def _list_previews(self, names: list[str]) -> list[str]:
        """Return the files that accompany TIFFs in a format whose suffix is not in the pattern."""
        others = [name for name in names if not name.lower().endswith(TIFF_SUFFIXES)]
        if len(others) == len(names):
            return []
        return [name for name in others if name.rpartition(".")[2].lower() not in self.pattern.lower()]

    def _compile_pattern(self) -> re.Pattern[str]:
        try:
            regex = re.compile(self.pattern)
        except re.error as error:
            raise SettingError(f"The pattern {self.pattern} is not a regular expression: {error}.") from None
        groups = regex.groupindex.keys()
        for group in groups:
            if group not in FIELD_NAMES:
                raise build_unknown_choice_error("pattern group", group, FIELD_NAMES)
        if ("well" in groups or {"row", "column"} <= groups) == ("sample" in groups):
            raise SettingError(
                f"The pattern {self.pattern} needs the group (?P<well>...), or (?P<row>...) and "
                "(?P<column>...), or else (?P<sample>...) for images without wells."
            )
        return regex
