"""Rejecting a run that would replace a user's files, or mix its results with those of other settings."""

from collections.abc import Mapping
from pathlib import Path

from .._utils.text import format_truncated_list
from ..errors import SettingError
from ..report.ownership import is_generated_page
from ..results.directories import RESULT_NAMES, PlateDirectory
from ..results.identity import list_differences
from .plan import Plan


def validate_ownership(directory: PlateDirectory) -> None:
    """Raise `SettingError` if a run would replace a file in `directory` that no run wrote."""
    is_used = (
        directory.pending_path.exists()
        or (directory.path / "commits").exists()
        or directory.read_valid_record()
    )
    paths = [] if is_used else [path for name in RESULT_NAMES if (path := directory.path / name).exists()]
    if directory.report_path.exists() and not is_generated_page(directory.report_path):
        paths.append(directory.report_path)
    if paths:
        raise SettingError(
            f"{paths[0]} was not written by a run, and would be replaced. Move it, or choose another --out."
        )


def validate_same_settings(path: Path, stored: Mapping[str, object], current: Mapping[str, object]) -> None:
    """Raise `SettingError` if the settings of the results in `path` differ from the current ones."""
    if differences := list_differences(stored, current):
        raise SettingError(
            f"{path} holds results of other settings ({format_truncated_list(differences, 5, '; ')}). "
            "Add --overwrite to replace them, or choose another --out."
        )


def validate_existing_results(plan: Plan, directory: PlateDirectory) -> None:
    """Raise `SettingError` if `directory` has results of other settings."""
    record = directory.read_valid_record()
    if not record or not directory.list_committed_wells():
        return
    stored = record["settings"].copy()
    # A plate that is still being imaged can become a time-lapse without any change of settings.
    if record["plate"]["times"] == 1 and "tracking" in plan.settings:
        stored["tracking"] = plan.settings["tracking"]
    validate_same_settings(directory.path, stored, plan.settings)
