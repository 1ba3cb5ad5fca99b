"""``platewise import``: converting a microscope directory to an OME-Zarr plate."""

import itertools
import logging
import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from ..._utils.files import PARTIAL_SUFFIX
from ..._utils.hashing import hash_json
from ..._utils.progress import Progress
from ..._utils.text import format_count, format_truncated_list
from ...errors import InputError, SettingError
from ...recipes.recipe import RecipeSource
from ..limits import validate_site_size
from ..ngff import PLATEWISE_KEY
from ..plate import build_plate_id, open_plate, read_plate_attributes, resolve_channel_names
from ..store import Store
from ..writer import PlateWriter
from .calibration import build_calibration_record
from .identity import (
    describe_acquisition,
    has_identifier,
    measure_timing,
    validate_same_channels,
    validate_same_images,
    validate_same_metadata,
)
from .importer import Importer, Scan
from .plan import ImportPlan, SitePlan
from .records import ImportOptions, PlateOrigin, PlateRecord, SiteRecord, SourceRecord
from .samples import restore_wells
from .sampling import compute_display_range, infer_pixel_type, read_sample_images
from .selection import select_importer, validate_square_pixels
from .site_import import SiteImporter
from .source_files import SourcePaths, read_stamp
from .staging import get_staging_path, move_image, move_plate, remove_staging_directory

log = logging.getLogger(__name__)

LOCK_FILE = ".import.lock"
MAX_DEFAULT_WORKERS = 16


@dataclass(frozen=True)
class ImportSummary:
    """The result of `import_plate`."""

    path: Path
    """The absolute path of the plate."""
    id: str
    """The plate's id, as in `Plate.id`."""
    channels: tuple[str, ...]
    """The channel names, in stored order."""
    wells: int
    """The number of wells in the plate."""
    sites: int
    """The number of sites in the source."""
    written: int
    """The number of sites that were written because they were new or had changed."""
    missing: int
    """The number of images that are recorded as missing, including the unreadable ones."""
    failures: tuple[str, ...]
    """The error message for each file that exists but could not be imported."""


def import_plate(
    source: str | Path,
    plate: str | Path,
    *,
    pattern: str | None = None,
    channels: Sequence[str] | None = None,
    pixel_size: float | None = None,
    bit_depth: int | None = None,
    plate_id: str | None = None,
    recipe: RecipeSource = None,
    workers: int | None = None,
    overwrite: bool = False,
    same_plate: bool = False,
) -> ImportSummary:
    """Copy a microscope directory losslessly into an OME-Zarr plate.

    Repeating an import writes only the sites that are new, changed or damaged, and keeps the images whose
    source files were deleted or became unreadable. `source` may have moved since, but another acquisition is
    refused. If `channels`, `pixel_size`, `bit_depth` or `plate_id` is None, the value
    passed to a previous import is used, or otherwise the microscope's.

    Parameters
    ----------
    source
        The directory of one plate.
    plate
        The directory to write.
    pattern
        A regular expression for the names or paths of image files, with the named groups ``well`` (or ``row``
        and ``column``, or ``sample``) and optionally ``channel``, ``site``, ``z``, ``time`` and ``plate``. If
        None, an importer must recognize `source`, or its images must have no wells.
    channels
        A name for each channel, in stored order.
    pixel_size
        The pixel width in micrometers.
    bit_depth
        The camera's bit depth, from 1 to 32.
    plate_id
        The plate's id. If `source` contains several barcodes, it selects one of them.
    recipe
        The recipe that supplies the plugins and the importers' settings.
    workers
        The number of threads. If None, use one per core, up to 16.
    overwrite
        Whether to replace a previous import, which may have another source. A directory that was not created
        by an import is never replaced.
    same_plate
        Whether to update a previous import even if the images in `source` may be those of another plate.

    Returns
    -------
    ImportSummary
        The counts and failures. An absent or unreadable image is recorded as missing, and raises no error.

    Raises
    ------
    InputError
        If `source` is not recognized or has no readable image, or if `plate` cannot be written or holds
        another acquisition.
    SettingError
        If an argument is invalid, or another import is writing `plate`.
    """
    if "://" in f"{source}{plate}":
        raise SettingError(
            f"Cannot import {source} to {plate}: URLs are not supported. Import between local directories, "
            "and copy the plate afterward."
        )
    source, plate = Path(source).expanduser().resolve(), Path(plate).expanduser().absolute()
    options = _validate_options(channels, pixel_size, bit_depth, plate_id)
    importer = select_importer(source, pattern, recipe)
    existing = _read_destination_record(plate)
    previous: PlateRecord = {} if overwrite else existing
    options = previous.get("given", ImportOptions()) | options
    scan = restore_wells(importer.scan(source), previous.get("samples", {}))
    if "pixel_size" not in options:
        validate_square_pixels(scan, source)
    plan = ImportPlan.from_scan(scan, str(source), options.get("id"), previous.get("frames", ()))
    record = _build_record(source, importer, scan, plan, options, previous)
    if previous:
        validate_same_metadata(plate, record, previous, scan)
        if not any(read_stamp(plane.path) for site in plan.sites for plane in site.planes.values()):
            log.warning("%s keeps its stored images, because all source files were deleted.", plate)
            stored = open_plate(plate)
            return ImportSummary(
                plate, stored.id, stored.channels, len(stored.wells), len(plan.sites), 0, 0, ()
            )

    names = resolve_channel_names(plan.channels, options.get("channels"), str(source))
    samples = read_sample_images(importer, plan, source)
    dtype, scan_bit_depth = infer_pixel_type(samples.values(), scan)
    shape = next(iter(samples.values())).shape
    validate_site_size(str(source), shape, len(names))
    record["origin"].setdefault("fingerprint", hash_json(list(samples.values())))
    record |= build_calibration_record(importer, source, plan, previous)
    is_replacement = overwrite and bool(existing)
    writer = PlateWriter(
        get_staging_path(plate) if is_replacement else plate,
        names,
        dtype=dtype,
        pixel_size=options.get("pixel_size") or scan.pixel_size,
        bit_depth=options.get("bit_depth") or scan_bit_depth,
        z_step=scan.z_step,
        time_step=plan.time_step,
        fields=record["fields"],
        windows=[compute_display_range(samples[i]) if i in samples else None for i in range(len(names))],
    )
    roots = (Path(record["imported"]["source"]), source)
    paths = SourcePaths(*(str(root if source.is_dir() else root.parent) for root in roots))
    site_importer = SiteImporter(importer, writer, plan.channels, shape, paths)
    with _lock_plate(plate, existing):
        records = {site.key: site_importer.get_site(*site.key).read_record() for site in plan.sites}
        validate_same_channels(plate, site_importer, plan.sites, records[plan.sites[0].key])
        if previous and not same_plate:
            validate_same_images(plate, record, previous, site_importer, plan.sites, records)
        if any(previous.get(key) != value for key, value in record.items()):
            writer.write_plate(record["wells"], plate_id=record["id"], extra=record)
        written_count = _import_sites(site_importer, plan.sites, records, workers)
        for well, number in set(itertools.product(record["wells"], record["fields"])) - records.keys():
            site_importer.rename_channels(well, number)
        if is_replacement:
            move_plate(plate, existing["wells"])

    if scan.samples and not previous:
        pairs = format_truncated_list((f"{well} is {name}" for name, well in scan.samples.items()), 3)
        log.warning("The images in %s have no wells, so each sample becomes one: %s.", source, pairs)
    failures = tuple(message for site in records.values() for message in site["unreadable"])
    missing_count = sum(len(site["missing"]) for site in records.values())
    for message in failures[:10]:
        log.warning("%s", message)
    if missing_count:
        affected = format_truncated_list(dict.fromkeys(w for (w, _), r in records.items() if r["missing"]))
        log.warning("%s is missing %s, in %s.", source, format_count(missing_count, "image"), affected)
    return ImportSummary(
        path=plate,
        id=build_plate_id(record["id"], str(plate)),
        channels=names,
        wells=len(record["wells"]),
        sites=len(plan.sites),
        written=written_count,
        missing=missing_count,
        failures=failures,
    )


def _validate_options(
    channels: Sequence[str] | None, pixel_size: float | None, bit_depth: int | None, plate_id: str | None
) -> ImportOptions:
    """Return the arguments that are not None."""
    options: ImportOptions = {}
    if channels is not None:
        options["channels"] = list(channels)
    if pixel_size is not None:
        if not 0 < pixel_size < math.inf:
            raise SettingError(
                f"pixel_size={pixel_size} is invalid. Use a positive pixel size in micrometers."
            )
        options["pixel_size"] = pixel_size
    if bit_depth is not None:
        if not 1 <= bit_depth <= 32:
            raise SettingError(f"bit_depth={bit_depth} is out of range. Use a value from 1 to 32.")
        options["bit_depth"] = bit_depth
    if plate_id is not None:
        options["id"] = plate_id
    return options


def _read_destination_record(plate: Path) -> PlateRecord:
    """Return the record of `plate`. Raise `InputError` if it exists and was not created by an import."""
    root = read_plate_attributes(Store(str(plate)))
    attributes: Any = root[0].get(PLATEWISE_KEY, {}) if root else {}
    if "settings" in (origin := attributes.get("origin", {})):  # written by 0.2.0 or earlier
        barcode = {} if attributes["id"] in (None, origin["barcode"]) else {"barcode": attributes["id"]}
        attributes = attributes | {"imported": origin, "origin": {"source": origin["source"], **barcode}}
    record: PlateRecord = attributes
    if "imported" in record:
        return record
    names = (child.name for child in plate.iterdir()) if plate.is_dir() else [plate.name] * plate.exists()
    if any(name not in (LOCK_FILE, ".zgroup") and not name.endswith(PARTIAL_SUFFIX) for name in names):
        raise InputError(
            f"{plate} exists, and was not created by an import. Specify a new path that ends in .zarr."
        )
    return {}


def _build_record(
    source: Path,
    importer: Importer,
    scan: Scan,
    plan: ImportPlan,
    options: ImportOptions,
    previous: PlateRecord,
) -> PlateRecord:
    """Return the plate's new record. The id and the origin of a previous import are kept."""
    name = next(iter(plan.sites[0].planes.values())).barcode
    origin: PlateOrigin = {"barcode": name} if name else {}
    origin |= describe_acquisition(scan, source) | previous.get("origin", {}) | {"source": str(source)}
    if "id" in options:
        origin["barcode"] = options["id"]
    imported: SourceRecord = {
        "source": previous["imported"]["source"] if previous else str(source),
        "importer": importer.name,
        "settings": importer.model_dump(mode="json"),
        "barcode": name or (previous["imported"]["barcode"] if previous else None),
    }
    optional: PlateRecord = {"samples": dict(scan.samples)} if scan.samples else {}
    if not has_identifier(origin):
        optional["timing"] = measure_timing(plan.sites, previous)
    return {
        "id": options.get("id") or previous.get("id", plan.barcode),
        "origin": origin,
        "imported": imported,
        "fields": list(dict.fromkeys([*previous.get("fields", ()), *sorted(s.number for s in plan.sites)])),
        "wells": list(dict.fromkeys([*previous.get("wells", ()), *(site.well for site in plan.sites)])),
        "given": options,
        "frames": plan.frame_starts,
        **optional,
    }


@contextmanager
def _lock_plate(plate: Path, record: PlateRecord) -> Iterator[None]:
    """Lock a plate, and check that it still has `record`."""
    conflict = SettingError(f"Another import is writing {plate}. Wait for it to finish.")
    try:
        plate.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(plate / LOCK_FILE, timeout=0):
            if _read_destination_record(plate) != record:
                raise conflict
            remove_staging_directory(plate)
            try:
                yield
            finally:  # other readers warn about files that are not Zarr nodes
                remove_staging_directory(plate)
                (plate / LOCK_FILE).unlink()
    except filelock.Timeout:
        raise conflict from None
    except OSError as error:
        raise InputError(f"The import into {plate} stopped: {error}. Import again to resume.") from error


def _import_sites(
    site_importer: SiteImporter,
    plans: Sequence[SitePlan],
    records: dict[tuple[str, int], SiteRecord],
    workers: int | None,
) -> int:
    """Update the sites and their `records`, and return the number of sites whose pixels were written."""
    writer = site_importer.writer
    pending: list[SitePlan] = []
    for plan in plans:
        if site_importer.is_current(plan, records[plan.key]):
            site_importer.update_metadata(plan, records[plan.key])
        else:
            pending.append(plan)

    def finish_well(well: str) -> None:
        sites = (
            n for n in writer.fields if (well, n) in records or site_importer.get_site(well, n).read_record()
        )
        writer.write_well(well, sites)

    pending_wells = {plan.well for plan in pending}
    for well in {plan.well for plan in pending if not records[plan.key].get("planes")}:
        writer.reopen_well(well)
    for well in {plan.well for plan in plans} - pending_wells:
        if not writer.has_well(well):
            finish_well(well)
    if not pending:
        return 0
    written_count, retained = 0, []
    pool = ThreadPoolExecutor(workers or min(os.process_cpu_count() or 1, MAX_DEFAULT_WORKERS))
    try:
        with Progress(f"Importing {writer.path.name}", len(pending), "sites") as progress:
            updates = pool.map(site_importer.update_site, pending, [records[plan.key] for plan in pending])
            for well, results in itertools.groupby(zip(pending, updates, strict=True), lambda r: r[0].well):
                for plan, update in list(results):
                    if update.action == "staged":
                        writer.reopen_well(well)
                        staged = site_importer.staging_importer.get_site(*plan.key)
                        move_image(staged.directory, site_importer.get_site(*plan.key).directory)
                    if update.has_deleted_sources:
                        retained.append(f"{well} site {plan.number}")
                    records[plan.key] = update.record
                    written_count += update.action != "unchanged"
                    progress.advance()
                if not writer.has_well(well):
                    finish_well(well)
    finally:
        pool.shutdown(cancel_futures=True)
    if retained:
        names = format_truncated_list(retained)
        log.warning("These sites keep their stored images, because source files were deleted: %s.", names)
    return written_count
