"""Assigning each plate to an assay, by the barcode table or by the rules in the run's recipe."""

import fnmatch
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from .. import plates
from .._utils.text import format_truncated_list
from .._utils.urls import redact_urls
from ..errors import InputError, PlatewiseError, build_unknown_choice_error
from ..plates.importing.plan import ImportPlan
from ..plates.maps.barcodes import BarcodeRow, read_barcode_rows
from ..plates.ngff import PLATEWISE_KEY
from ..plates.plate import build_plate_id, read_plate_attributes
from ..plates.store import open_store
from ..recipes.assays import AssaySettings, parse_assays, validate_assay_name
from ..recipes.recipe import Recipe, extend_recipe
from .sources import Source, UnusableSource


@dataclass(frozen=True)
class Route:
    """The assay of a plate. All plates of one assay have equal routes."""

    assay: str
    recipe_path: Path | None
    platemap: Path | None
    is_trusted: bool
    """False if the barcode table names the recipe, which may then have arrived with the data."""


@dataclass(frozen=True)
class Router:
    """The assays of one run."""

    recipe: Recipe
    settings: Mapping[str, Any]
    """The run's overrides, which also override each assay's recipe."""
    platemap: Path | None

    @cached_property
    def assays(self) -> dict[str, AssaySettings]:
        """The assays that the run's recipe defines."""
        return parse_assays(self.recipe.tables.get("assays", {}))

    @cached_property
    def rows(self) -> dict[str, list[BarcodeRow]]:
        """The rows of the barcode table, by plate id."""
        well_column = self.recipe.choices.well_column
        return read_barcode_rows(self.platemap, well_column=well_column) if self.platemap else {}

    @cached_property
    def has_assays(self) -> bool:
        """Whether the recipe defines an assay, or the table names a recipe. Other columns are metadata."""
        return bool(self.assays) or any(self._recipe_paths.values())

    def load_recipe(self, route: Route) -> Recipe:
        """Return the recipe of an assay."""
        return extend_recipe(self.recipe, route.recipe_path, self.settings, is_trusted=route.is_trusted)

    def route_source(self, source: Source) -> Route:
        """Return the assay of a plate. Raise `PlatewiseError` if it has none, or several."""
        if isinstance(source, UnusableSource):
            raise InputError(source.cause)
        plate = _PlateProbe(source, self.recipe)
        row, *other_rows = (self.rows and self.rows.get(plate.barcode)) or [BarcodeRow("", "", "")]
        if other_rows:
            raise InputError(f"{self.platemap} has conflicting rows for {plate.barcode}. Keep one row.")
        try:
            route = self._route_row(row)
        except PlatewiseError as error:
            raise InputError(f"{self.platemap}, plate {plate.barcode}: {error}") from None
        route = route or self._get_route(self._match_rules(plate))
        if row.platemap and self.platemap and route.platemap != self.platemap:
            raise InputError(
                f"The plate {plate.barcode} has the plate map {row.platemap} in {self.platemap}, and "
                f"{route.platemap} in assays.{route.assay}.platemap. Remove one of them."
            )
        return route

    def _get_route(self, name: str) -> Route:
        recipe, platemap = self.assays[name].recipe, self.assays[name].platemap
        recipe_path = Path(recipe).resolve() if recipe else None
        is_other_map = platemap and not (
            self.platemap and Path(platemap).resolve() == self.platemap.resolve()
        )
        return Route(name, recipe_path, Path(str(platemap)) if is_other_map else self._default_platemap, True)

    @cached_property
    def _default_platemap(self) -> Path | None:
        """The run's plate map, unless it is a barcode table that only assigns assays."""
        has_maps = any(row.platemap for rows in self.rows.values() for row in rows)
        return self.platemap if has_maps or not self.rows else None

    @cached_property
    def _recipe_paths(self) -> dict[str, Path | None]:
        """The file for each text in the table's recipe column, or None if the text names no recipe."""
        directory = self.platemap.parent if self.platemap else Path()
        paths: dict[str, Path | None] = {}
        for text in {row.recipe for rows in self.rows.values() for row in rows if row.recipe}:
            has_suffix = text.lower().endswith(".toml")
            name = text if has_suffix else f"{text}.toml"
            path = next(filter(Path.is_file, (directory / name, directory / "recipes" / name)), None)
            paths[text] = path.resolve() if path else directory / name if has_suffix else None
        return paths

    @cached_property
    def _table_assays(self) -> dict[str, dict[Path, str]]:
        """For each case-folded name that only the table defines, its spelling by recipe file."""
        assays: dict[str, dict[Path, str]] = defaultdict(dict)
        for row in sorted(row for rows in self.rows.values() for row in rows):
            if path := self._recipe_paths.get(row.recipe):
                name = row.assay or path.stem
                assays[name.casefold()].setdefault(path, name)
        return assays

    def _route_row(self, row: BarcodeRow) -> Route | None:
        """Return the assay that a row selects. An assay of the run's recipe cannot be redefined."""
        path = self._recipe_paths.get(row.recipe)
        routes = {name.casefold(): self._get_route(name) for name in self.assays}
        same_file_routes = [
            route
            for route in routes.values()
            if route.recipe_path and row.recipe in (route.recipe_path.name, route.recipe_path.stem)
        ]
        name = row.assay or (same_file_routes[0].assay if len(same_file_routes) == 1 else "")
        name = name or (path.stem if path else row.recipe)
        if not name:
            return None
        if route := routes.get(name.casefold()):
            if path and path != route.recipe_path and route not in same_file_routes:
                raise InputError(
                    f"the assay {route.assay} is defined in the run's recipe, and does not use {row.recipe}. "
                    "Clear the recipe cell, or name another assay."
                )
            return route
        names_by_path = self._table_assays.get(name.casefold(), {})
        if not path and (row.recipe or not names_by_path):
            if row.recipe:
                raise InputError(
                    f"the recipe {row.recipe}.toml is not in the table's directory or in recipes/. Add it."
                )
            raise build_unknown_choice_error("assay", name, self.assays)
        if len(names_by_path) > 1:
            raise InputError(
                f"the assay {name} has several recipes: {format_truncated_list(names_by_path)}. Use one "
                "recipe for each assay."
            )
        ((path, name),) = names_by_path.items()
        validate_assay_name(name)
        return Route(name, path, self._default_platemap, is_trusted=False)

    def _match_rules(self, plate: _PlateProbe) -> str:
        names = [name for name in self.assays if self._matches_rule(name, plate)]
        location = redact_urls(plate.source.location)
        if len(names) > 1:
            raise InputError(
                f"{location} matches the assays {' and '.join(names)}. Add a condition to one of them, or "
                "name the plate's assay in the barcode table."
            )
        if not names:
            has_channel_rule = any(assay.channels for assay in self.assays.values())
            channels = f" and the channels {', '.join(plate.channels)}" if has_channel_rule else ""
            raise InputError(
                f"{location}, with the barcode {plate.barcode}{channels}, belongs to no assay. Add a rule "
                "for it to the recipe's [assays], or name its assay or recipe in the barcode table."
            )
        return names[0]

    def _matches_rule(self, name: str, plate: _PlateProbe) -> bool:
        """Test the conditions in order of their cost."""
        rule, path = self.assays[name], PurePosixPath(redact_urls(plate.source.location))
        if rule.directory and not any(
            path.full_match(PurePosixPath("**", pattern), case_sensitive=False) for pattern in rule.directory
        ):
            return False
        if rule.barcode and not any(
            fnmatch.fnmatchcase(plate.barcode.casefold(), pattern.casefold()) for pattern in rule.barcode
        ):
            return False
        if rule.channels:
            return sorted(map(str.casefold, rule.channels)) == sorted(map(str.casefold, plate.channels))
        return bool(rule.directory or rule.barcode)


@dataclass(frozen=True)
class _PlateProbe:
    """The barcode and stored channel names of a source, which are read on demand, without an import."""

    source: Source
    recipe: Recipe

    @cached_property
    def barcode(self) -> str:
        """The barcode, which repeated acquisitions share, or otherwise the plate's id."""
        if self.source.needs_import:
            plane = next(iter(self._import_plan.sites[0].planes.values()))
            return build_plate_id(plane.barcode or self._import_plan.barcode, self.source.plate_location)
        store = open_store(self.source.location)
        if (root := read_plate_attributes(store)) is None:
            return plates.open_plate(self.source.location).id  # raises the error that names the cause
        record = root[0].get(PLATEWISE_KEY, {})
        # Until 0.2.0, the origin did not reflect --plate-id.
        barcode = record["origin"].get("barcode") if "imported" in record else None
        return build_plate_id(barcode or record.get("id"), store.root)

    @cached_property
    def channels(self) -> list[str]:
        if self.source.needs_import:
            return self._import_plan.channels
        acquisition = self.recipe.choices.acquisition
        return list(plates.open_plate(self.source.location, acquisition=acquisition).channels)

    @cached_property
    def _import_plan(self) -> ImportPlan:
        directory = Path(self.source.location).resolve()
        if (importer := plates.find_importer(directory, self.recipe)) is None:
            raise InputError(f"{directory} was moved or changed during the run. Run again.")
        return ImportPlan.from_scan(importer.scan(directory), str(directory), None)
