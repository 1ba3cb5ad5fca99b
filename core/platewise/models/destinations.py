"""The path that `apply` writes to: its validation, and the replacement of earlier outputs."""

from pathlib import Path

from .._utils.legacy_outputs import is_earlier_table
from .._utils.output_manifests import OutputManifests, Ownership
from .._utils.staging import StagingArea, build_conflict_error
from ..errors import SettingError
from ..profiles.inputs.discovery import is_export_table
from ..settings import Settings
from .model import Inputs
from .storage import SavedModel

REMEDY = "Move or delete it, or choose another --out."

_RESULT_TABLE_NAMES = ("wells", "sites", "timepoints", "platemap")
_RESULT_DIRECTORY_NAMES = ("cells", "tracks")


def apply_with_staging(saved: SavedModel, inputs: Inputs, out: Path, settings: Settings) -> Path:
    """Apply a model in a staging directory, move its files to `out`, and return the main result's path."""
    if out.is_dir():
        staging = StagingArea(out, "apply")
        staged_out = staging.path
    else:
        if OutputManifests().get_ownership(out) == "edited":  # reported before a long computation
            raise build_conflict_error(out, "edited", REMEDY)
        staging = StagingArea(out.parent, out.name)
        staged_out = staging.path / out.name
    with staging.open():
        result = saved.model.apply(saved.trained, inputs, staged_out, settings)
        for path in staging.list_files():
            validate_output_path(staging.get_target_path(path), inputs, saved.folder)
        staging.commit(_is_legacy_output, REMEDY)
    if result and (path := Path(result).resolve()).is_relative_to(staging.path.resolve()):
        return staging.directory / path.relative_to(staging.path.resolve())
    return result


def _is_legacy_output(path: Path, replacement: Path, ownership: Ownership) -> bool:
    return ownership == "unknown" and is_earlier_table(path, replacement)


def validate_output_path(out: Path, inputs: Inputs, model: Path | None = None) -> None:
    """Raise `SettingError` if `out` is an input, the `model`, or a table of a run or of an input export."""
    input_paths = {Path(path).resolve() for path in (*inputs.paths, inputs.platemap, model) if path}
    target = out.resolve()
    if target in input_paths or (target.parent in input_paths and _is_nonempty_export_table(target)):
        raise SettingError(f"--out {out} is also an input and would be overwritten. Choose another path.")
    for directory in target.parents[:2] if _has_result_table_name(target) else ():
        if (directory / "run.json").exists():
            raise SettingError(
                f"--out {out} would replace results of the run in {directory}. Choose another path."
            )


def _has_result_table_name(path: Path) -> bool:
    is_table = path.stem in _RESULT_TABLE_NAMES or path.parent.name in _RESULT_DIRECTORY_NAMES
    return is_table and path.suffix == ".parquet"


def _is_nonempty_export_table(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0 and is_export_table(path)
