"""``platewise export --to plate``: copying a run's labels and features into the plate that it measured."""

import itertools
import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from .._utils.files import hold_lock
from .._utils.progress import Progress
from .._utils.text import format_truncated_list
from .._utils.write_errors import translate_full_disk_errors
from ..errors import InputError, WriteError
from ..plates import EXPORT_PREFIX, Site, compute_fingerprints
from ..plates.store import RemoteStore
from ..results.directories import PlateDirectory
from ..results.identity import hash_well_input
from ..results.reader import PlateResults
from ..results.records import CommitRecord, PlateDescription
from .annotation import ImageAnnotator
from .consolidation import refresh_consolidated_metadata
from .run_labels import RunLabels

log = logging.getLogger(__name__)

MAX_THREAD_COUNT = 8
LOCK_NAME = ".platewise-export.lock"


def export_to_plate(results: PlateResults, *, overwrite: bool = False) -> Path | None:
    """Add a label image and a Fractal feature table per compartment to each image.

    A previous export of the same results is replaced once all the new groups exist. Replacing anything else
    requires `overwrite`. Return the plate's path, or None if the images of all wells are gone.
    """
    states: dict[str, str] = dict(results.record["wells"])
    if skipped := [well for well, state in states.items() if state == "without source"]:
        log.warning("%s: skipping %s, whose images are gone.", results.id, format_truncated_list(skipped))
        if len(skipped) == len(states):
            return None
    plate, commits = results.plate, PlateDirectory(results.folder).read_commits()
    if any(isinstance(site.image.array.store, RemoteStore) for site in plate.sites[:1]):
        raise InputError(
            f"{plate.location} is remote, and cannot be written. Run on a local copy, and export to that."
        )
    wells = [
        well
        for well, state in states.items()
        if state != "without source" and (state == "done" or well in commits)
    ]
    _validate_wells_unchanged(results, commits, wells)
    if outdated := [well for well in wells if states[well] == "outdated"]:
        raise InputError(
            f"The results of {format_truncated_list(outdated)} in {results.folder} are outdated. "
            "Run again, and then export."
        )
    labels = RunLabels(results, {well: commits[well] for well in wells})
    annotators = {
        name: _create_annotators(results, well.sites, labels.get_site_numbers(name))
        for name, well in plate.wells.items()
        if name not in skipped
    }
    path = Path(plate.location)
    try:
        with hold_lock(path / LOCK_NAME), translate_full_disk_errors(path):
            _write_wells(results, labels, annotators, overwrite)
    except OSError as error:
        cause = error.strerror or str(error)
        raise WriteError.from_cause(path, cause, "Check its disk space and permissions.") from None
    return path


def _create_annotators(
    results: PlateResults, sites: Sequence[Site], numbers: set[int]
) -> list[ImageAnnotator]:
    """Return an annotator for each image of a well whose measured sites are `numbers`."""
    annotators, input_labels = [], results.record["plate"].get("labels_read", ())
    for _, group in itertools.groupby(sites, lambda site: site.image.path):
        image_sites = list(group)
        measured = [site for site in image_sites if site.number in numbers]
        compartments = results.record["compartments"] if measured else ()
        annotators.append(
            ImageAnnotator(measured or image_sites, compartments, str(results.folder), input_labels)
        )
    return annotators


def _write_wells(
    results: PlateResults, labels: RunLabels, by_well: dict[str, list[ImageAnnotator]], overwrite: bool
) -> None:
    annotators = list(itertools.chain.from_iterable(by_well.values()))

    def stage_well(well: str) -> int:
        if measured := [annotator for annotator in by_well[well] if annotator.compartments]:
            cells = results.cells(well, platemap=False)
            for annotator in measured:
                annotator.stage_results(partial(labels.read_frame, cells), cells)
        return len(by_well[well])

    with ExitStack() as cleanup:
        for annotator in annotators:
            cleanup.callback(annotator.delete_staged_results)
        with (
            Progress(f"Exporting {results.id}", len(annotators), "images") as progress,
            ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREAD_COUNT)) as pool,
        ):
            if not overwrite:
                list(pool.map(ImageAnnotator.validate_no_conflicts, annotators))
            for image_count in pool.map(stage_well, by_well):
                progress.advance(image_count)
        added_sizes = {annotator.image.path: annotator.measure_staged_metadata() for annotator in annotators}
        for annotator in annotators:
            annotator.commit_results()
    refresh_consolidated_metadata(Path(results.plate.location), added_sizes)


def _validate_wells_unchanged(
    results: PlateResults, commits: dict[str, CommitRecord], wells: list[str]
) -> None:
    """Raise `InputError` if a well's images are not those that its labels were computed from."""
    plate = results.plate
    description: PlateDescription = results.record["plate"]
    # 0.1.0 did not record which stored labels it read. If the plate has any, only site numbers are compared.
    has_input_labels = any(not name.startswith(EXPORT_PREFIX) for name in plate.stored_labels)
    labels = description.get("labels_read", None if has_input_labels else ())

    def has_changed(name: str) -> bool:
        sites = plate.wells[name].sites if name in plate.wells else ()
        if name not in commits:
            raise InputError(
                f"The commit of {name} in {results.folder} is damaged. Run again, and then export."
            )
        if all(frame["cell_count"] is None for frame in commits[name]["frames"]):
            return False  # The well has no labels.
        if not sites:
            return True
        numbers = [site.number for site in sites]
        if labels is None:
            return not {frame["site"] for frame in commits[name]["frames"]} <= set(numbers)
        fingerprints = zip(numbers, compute_fingerprints(sites, labels), strict=True)
        return commits[name]["input"] != hash_well_input(fingerprints, description["frame_interval"])

    if changed := list(filter(has_changed, wells)):
        raise InputError(
            f"The images of {format_truncated_list(changed)} in {plate.location} have changed since they "
            "were measured. Run again, and then export."
        )
