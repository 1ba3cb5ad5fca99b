"""`check_steps`, which tests a plugin's steps against the step contract."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..execution.cluster import ClusterSettings
from ..execution.pool import Pool
from ..execution.tasks import Failure, Task, serialize_job
from ..profiles.normalizer import Normalizer
from ..steps import Step
from . import trials
from .trials import ContractError, Outputs

RELATIVE_TOLERANCE = 1e-4
"""The tolerance between processes, whose libraries may sum in a different order with other thread counts."""


@dataclass(frozen=True)
class _Trial:
    step: Step
    earlier_steps: tuple[Step, ...]
    inputs: tuple[str, ...]
    channels: tuple[str, ...]
    directory: Path


def check_steps(*steps: Step, inputs: Iterable[str | Path] = (), channels: Iterable[str] = ()) -> None:
    """Check that steps satisfy the step contract.

    Each step runs on simulated data with edge cases, twice in this process and once on a real dask worker. It
    must return what it declares, return the same result each time, and not modify its inputs.

    Parameters
    ----------
    *steps
        Step instances. Put a featurizer before any step that reads its columns.
    inputs
        For an importer, directories that it recognizes. For a model, its training inputs.
    channels
        The names of the simulated channels. The default is the Cell Painting stains and Brightfield.

    Raises
    ------
    ContractError
        If a step violates the contract. This is an ``AssertionError`` that names the step and the violation.
    """
    if not steps:
        raise ContractError("steps is empty. Pass at least one step.")
    for step in steps:
        if not isinstance(step, Step):
            raise ContractError(f"{step!r} is not a step instance. Pass MyStep(), not MyStep.")
    paths = tuple(str(Path(path).resolve()) for path in inputs)
    channel_names = tuple(channels)
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        Pool(ClusterSettings(workers=1), {}, uses_gpu=False, max_task_count=1) as pool,
    ):
        for index, step in enumerate(steps):
            with _report_violation(step):
                _validate_declaration(step)
                first, second, remote = (
                    _Trial(
                        step,
                        steps[:index],
                        paths,
                        channel_names,
                        Path(temporary_directory, f"{index}-{attempt}"),
                    )
                    for attempt in range(3)
                )
                expected = _run_trial(first)
                _compare_outputs(
                    expected, _run_trial(second), "on a second run", np.testing.assert_array_equal
                )
                trials.validate_id_independence(expected)
                (actual,) = pool.map_tasks([Task(_run_trial, serialize_job(remote), ())])
                if isinstance(actual, Failure):
                    raise ContractError(
                        f"It fails on a worker, which must be able to import it.\n{actual.traceback}"
                    )
                if step.kind != "model":  # training amplifies rounding differences between thread counts
                    _compare_outputs(expected, actual, "on a worker", _assert_close)


@contextmanager
def _report_violation(step: Step) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, ContractError) else Failure.from_exception(error).cause
        raise ContractError(f"The {step.kind} {step.name!r} violates the contract. {cause}") from error


def _validate_declaration(step: Step) -> None:
    if not step.name or not type(step).__doc__:
        raise ContractError("It needs a name and a docstring, which `platewise plugins` shows.")
    if step.parse(step.model_dump(mode="json")) != step:
        raise ContractError("Its settings do not survive a JSON round trip, which run.json requires.")
    json.dumps(step.identity(), allow_nan=False)


def _run_trial(trial: _Trial) -> Outputs:
    step = trial.step
    trial.directory.mkdir(exist_ok=True)  # the pool retries a failed task
    if isinstance(step, Normalizer):
        return trials.run_normalizer_trial(step)
    if step.kind == "scorer":
        return trials.run_scorer_trial(step)
    if step.kind in ("importer", "model"):
        if not trial.inputs:
            raise ContractError("It requires input data. Call check_steps(step, inputs=[PATH]).")
        modification_times = _get_modification_times(trial.inputs)
        run = trials.run_importer_trial if step.kind == "importer" else trials.run_model_trial
        outputs = run(step, trial.inputs, trial.directory)
        if _get_modification_times(trial.inputs) != modification_times:
            raise ContractError("It wrote to its inputs.")
        return outputs
    frames = trials.build_edge_case_frames(trial.channels)
    if step.kind == "tracker":
        return trials.run_tracker_trial(step, frames)
    if step.kind == "track_featurizer":
        return trials.run_track_featurizer_trial(step, trial.earlier_steps, frames)
    return trials.run_image_step_trial(step, trial.earlier_steps, frames)


def _get_modification_times(paths: Sequence[str]) -> dict[Path, int]:
    return {file: file.stat().st_mtime_ns for path in map(Path, paths) for file in (path, *path.rglob("*"))}


def _compare_outputs(
    expected: Mapping[str, Any],
    actual: Mapping[str, Any],
    context: str,
    assert_equal: Callable[[Any, Any], None],
) -> None:
    for name in dict.fromkeys([*expected, *actual]):
        try:
            assert_equal(actual.get(name), expected.get(name))
        except AssertionError as error:
            raise ContractError(
                f"It returns a different result {context}, for {name}. Seed all random number generators, "
                f"and keep no state between calls.{error}"
            ) from None


def _assert_close(actual: Any, expected: Any) -> None:
    if isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, RELATIVE_TOLERANCE, RELATIVE_TOLERANCE * scale)
    else:
        np.testing.assert_array_equal(actual, expected)
