"""``platewise status``: the progress and failures in an output directory."""

from collections import Counter
from pathlib import Path

from ..results.assays import RunStatus, list_outputs, read_screen_status
from ..results.directories import OutputDirectory, PlateDirectory, build_no_results_error
from ..results.integrity import are_files_intact
from ..results.records import PlateState, PlateStatus
from ..results.well_states import compute_well_states


def status(folder: str | Path) -> RunStatus:
    """Report which wells are done, and which failed and why. This works during a run, and writes nothing.

    Parameters
    ----------
    folder
        The output directory of `run`, or the directory of one assay or plate in it.

    Returns
    -------
    RunStatus
        A dict with ``running``, ``failed_plates`` (the cause, by location), ``plates`` and ``screens``. Each
        plate has ``id``, ``assay``, ``location``, ``state``, ``cause``, ``finished``, ``counts`` (the number
        of wells in each state), ``wells`` and ``failures``. Each screen has ``assay``, ``path``, ``state``
        and ``cause``. ``assay`` is None unless `folder` has assays.

    Raises
    ------
    InputError
        If no run has written to `folder`.
    """
    path = Path(folder).resolve()
    result: RunStatus = {"running": False, "plates": [], "failed_plates": {}, "screens": []}
    if (directory := PlateDirectory(path)).record_path.exists():
        result["running"] = OutputDirectory(path.parent).is_locked()
        result["plates"].append({**_read_plate_status(directory, result["running"]), "assay": None})
        return result
    for assay, output in list_outputs(OutputDirectory(path)).items():
        is_running, plate_ids, record = output.is_locked(), output.list_plate_ids(), output.read_record()
        if not plate_ids and not record and not assay:
            raise build_no_results_error(path)
        result["running"] |= is_running
        for directory in map(output.get_plate, plate_ids):
            result["plates"].append({**_read_plate_status(directory, is_running), "assay": assay})
        result["failed_plates"] |= record["failed_plates"] if record else {}
        result["screens"] += filter(None, [read_screen_status(output, assay)])
    return result


def _read_plate_status(directory: PlateDirectory, is_running: bool) -> PlateStatus:
    record = directory.read_valid_record()
    if record is None:
        wells, failures = compute_well_states((), directory.read_commits(), ())
        state: PlateState = "damaged"
        cause: str | None = "run.json is damaged or has been deleted. Run the plate again to rebuild it."
    else:
        state, cause = record["state"], record.get("cause")
        wells, failures = record["wells"], record["failures"]
        if state in ("running", "stopped"):  # the commits are then newer than the record
            commits = {
                w: commit
                for w, commit in directory.read_commits().items()
                if commit["basis"] == record["basis"]
            }
            wells, failures = compute_well_states(wells, commits, [f for f in failures if f["site"] is None])
        elif not are_files_intact(directory.path, record.get("files", {})):
            state = "damaged"
            cause = "A table or the report is damaged or deleted. Run the plate again to rebuild it."
    if state == "running" and not is_running:
        state, cause = "stopped", "The run's process died."
    return {
        "id": directory.path.name,
        "location": record["plate"]["location"] if record else "",
        "state": state,
        "cause": cause,
        "finished": record.get("finished") if record else None,
        "counts": dict(Counter(wells.values())),
        "wells": wells,
        "failures": failures,
    }
