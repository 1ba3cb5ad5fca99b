"""An importer recognizes a microscope's export directory and lists its images. platewise writes the plate."""

import re
import tomllib
from pathlib import Path
from typing import override

import platewise
from platewise.plates import Importer, Plane, Scan, parse_well

IMAGE_NAME = re.compile(r"(?P<well>\w+) field(?P<site>\d+) (?P<channel>\w+)\.tif")


class ExampleImporter(Importer):
    """Directories with a ``scope.toml``, and images named like ``B2 field1 DNA.tif``."""

    name = "example"

    @override
    def recognises(self, source: Path) -> bool:
        return (source / "scope.toml").is_file()

    @override
    def scan(self, source: Path) -> Scan:
        metadata = tomllib.loads((source / "scope.toml").read_text(encoding="utf-8"))
        barcode = metadata.get("barcode")
        planes = [
            Plane(parse_well(match["well"]), int(match["site"]), match["channel"], str(path), barcode=barcode)
            for path in sorted(source.iterdir())
            if (match := IMAGE_NAME.fullmatch(path.name))
        ]
        return Scan(planes, pixel_size=metadata.get("pixel_size"))


@platewise.hookimpl
def platewise_importers() -> list[type[Importer]]:
    return [ExampleImporter]
