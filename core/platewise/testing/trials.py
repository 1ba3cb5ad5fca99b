"""The trial for each kind of step. A trial returns the step's outputs, keyed by a label for messages."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from .. import columns
from ..frames.channels import ChannelSettings
from ..frames.frame import Frame
from ..frames.intensity_scale import Scale
from ..frames.tracks import Tracks, number_tracks
from ..models import Inputs
from ..models.storage import save_model
from ..pipeline.pipeline import Pipeline, get_step_key
from ..profiles.fitted_normalizer import FittedNormalizer, fit_normalizer
from ..profiles.normalization import ProfileSettings
from ..profiles.normalizer import Normalizer
from ..profiles.preparation import prepare_screen
from ..profiles.reading import read_profiles
from ..profiles.scoring import run_scorers
from ..profiles.screen import Screen
from ..profiles.simulate import simulate_profiles
from ..recipes.recipe import load_recipe
from ..report import Page
from ..steps import Check, Corrector, Featurizer, Fit, Segmenter, Step
from .field import simulate_field

type Outputs = dict[str, Any]

TYPICAL_CASE, SPARSE_IDS_CASE = "a typical field", "ids with gaps"
ID_STRIDE = 70_001
"""Multiplies ids past 16 bits, to expose steps that allocate a row for each possible id."""


class ContractError(AssertionError):
    """A step violates the step contract. `check_steps` raises it."""


def build_edge_case_frames(channels: Sequence[str]) -> dict[str, Frame]:
    """Return segmented frames by edge case. Each channel's image is simulated according to its role."""
    field = simulate_field(seed=1, size=(96, 128))
    images = {name: Scale.from_bit_depth(16, "").apply(image) for name, image in field.images.items()}
    images["Brightfield"] = 0.5 + np.gradient(images["AGP"], axis=1)
    layout = ChannelSettings().build_layout(list(channels or images))
    stand_ins = {layout.nuclear or "": "DNA", **dict.fromkeys(layout.transmitted, "Brightfield")}
    images = {name: images.get(name, images[stand_ins.get(name, "ER")]) for name in layout.channels}
    noise = {name: np.random.default_rng(0).uniform(0.01, 0.011, (96, 128)) for name in images}
    layout = replace(layout, compartments=tuple(field.labels), pixel_size=0.65, stored_labels=("nuclei",))

    empty, points, filled = (np.zeros((96, 128), np.int32) for _ in range(3))
    points[0, 0], points[40, 40], points[40, 41], points[60, 20:40], points[-1, -1] = range(1, 6)
    filled += 1
    cases = {
        TYPICAL_CASE: (images, field.labels),
        SPARSE_IDS_CASE: (images, {name: ids * ID_STRIDE for name, ids in field.labels.items()}),
        "a field of noise": (noise, dict.fromkeys(field.labels, empty)),
        "objects of one pixel or one line": (images, dict.fromkeys(field.labels, points)),
        "an empty compartment": (images, {**field.labels, "Cytoplasm": empty}),
        "one object that fills the frame": (images, dict.fromkeys(field.labels, filled)),
        "black images": (dict.fromkeys(images, empty), field.labels),
    }
    return {
        case: Frame(
            layout,
            {name: pixels[name].astype(np.float32) for name in layout.channels},
            labels={name: ids.copy() for name, ids in labels.items()},
            read_stored_labels={"nuclei": labels["Nuclei"].copy()}.__getitem__,
        )
        for case, (pixels, labels) in cases.items()
    }


def run_image_step_trial(step: Any, earlier_steps: Sequence[Step], frames: dict[str, Frame]) -> Outputs:
    """Run a corrector, check, segmenter, featurizer or encoder on each of `frames`."""
    layout = frames[TYPICAL_CASE].layout
    if isinstance(step, Corrector | Segmenter):
        frames = {
            case: replace(frame, labels={}) for case, frame in frames.items() if case != SPARSE_IDS_CASE
        }
        layout = replace(layout, compartments=())
    earlier_featurizers = [
        s for s in earlier_steps if isinstance(s, Featurizer) and isinstance(step, Featurizer)
    ]
    pipeline = Pipeline(
        layout,
        correctors=(step,) * isinstance(step, Corrector),
        checks=(step,) * isinstance(step, Check),
        segmenter=step if isinstance(step, Segmenter) else None,
        featurizers=(
            *(earlier_featurizers if earlier_featurizers and step.reads_columns(layout) else ()),
            step,
        )
        * isinstance(step, Featurizer),
    ).validate_steps()
    if step.fit_scope:
        with _guard_inputs("a sample without a usable frame", {}):
            step.fit([], pipeline.get_layout(step))
    with _guard_inputs("the sample", _collect_shared_arrays(frames[TYPICAL_CASE])):
        pipeline = pipeline.fit_to_frame(replace(frames[TYPICAL_CASE], layout=layout, memory={}))

    outputs: dict[str, Outputs] = {}
    for case, frame in frames.items():
        frame = pipeline.correct_images(replace(frame, layout=layout), 0)
        with _guard_inputs(case, _collect_shared_arrays(frame)):
            outputs[case] = _process_frame(pipeline, frame)
    return {f"{name} on {case}": value for case, result in outputs.items() for name, value in result.items()}


def validate_id_independence(outputs: Outputs) -> None:
    """Raise unless the outputs of `run_image_step_trial`, except positions, are independent of the ids."""
    for name in (
        key.removesuffix(f" on {SPARSE_IDS_CASE}") for key in outputs if key.endswith(SPARSE_IDS_CASE)
    ):
        typical, sparse = outputs[f"{name} on {TYPICAL_CASE}"], outputs[f"{name} on {SPARSE_IDS_CASE}"]
        if not columns.is_position(name) and not np.array_equal(typical, sparse, equal_nan=name != "flags"):
            raise ContractError(f"{name} changes when the objects are renumbered in the same order.")


def _process_frame(pipeline: Pipeline, frame: Frame) -> Outputs:
    if pipeline.correctors:
        return dict(pipeline.correct_images(frame).images)
    if pipeline.segmenter:
        return dict(pipeline.segment_objects(pipeline.correct_images(frame)).labels)
    verdict, cells = pipeline.check_frame(frame), pipeline.measure_objects(frame)
    return {
        **verdict.values,
        "flags": "; ".join(verdict.flags),
        **dict(zip(pipeline.cell_flags, cells.flags.T, strict=True)),
        **dict(zip(pipeline.features, cells.features.T, strict=True)),
        **{
            f"the profile's {name}": np.array(value)
            for name, value in zip(
                pipeline.profile_names,
                pipeline.aggregate_profile(cells.features, pipeline.measure_frame(frame)[np.newaxis]),
                strict=True,
            )
        },
    }


def _collect_shared_arrays(frame: Frame) -> dict[str, np.ndarray]:
    """Return the arrays that a step shares with later steps."""
    arrays = {f"the image {name}": image for name, image in frame.images.items()}
    for compartment, labels in frame.labels.items():
        arrays[f"the labels {compartment}"] = labels
        for name in ("ids", "runs", "offsets", "area", "boxes", "centroids", "dense", "pixels"):
            arrays[f"the {name} of {compartment}"] = getattr(frame.objects(compartment), name)
        for channel in frame.images:
            arrays[f"the {channel} intensities of {compartment}"] = frame.intensities(compartment, channel)
    return arrays


@contextmanager
def _guard_inputs(case: str, inputs: Mapping[str, np.ndarray]) -> Iterator[None]:
    """Add `case` to any exception, and raise if one of `inputs` was modified."""
    copies = {name: array.copy() for name, array in inputs.items()}
    try:
        yield
    except Exception as error:
        error.add_note(f"on {case}")
        raise
    for name, array in inputs.items():
        if not np.array_equal(array, copies[name], equal_nan=True):
            raise ContractError(f"It modified {name}, which other steps share. Work on a copy.")


def run_tracker_trial(step: Any, frames: dict[str, Frame]) -> Outputs:
    """Run a tracker on sites with drift, skipped frames and edge cases."""
    layout = replace(frames[TYPICAL_CASE].layout, times=len(frames), frame_interval=600)
    step.verify(layout)
    fit = step.fit([step.survey(frames[TYPICAL_CASE])], layout) if step.fit_scope else Fit()
    pipeline = Pipeline(layout, fits={get_step_key(step): fit})
    drifting = [
        replace(
            frames[TYPICAL_CASE],
            images={name: np.roll(image, time, 0) for name, image in frames[TYPICAL_CASE].images.items()},
            labels={name: np.roll(ids, time, 0) for name, ids in frames[TYPICAL_CASE].labels.items()},
            time=time,
        )
        for time in (0, 1, 2, 4)
    ]
    sites = {
        "a drifting site": drifting,
        "a site of one frame": drifting[:1],
        "a site of edge cases": [replace(f, time=time) for time, f in enumerate(frames.values())],
    }
    outputs: Outputs = {}
    for case, site in sites.items():
        observations, memory = [], dict[str, Any]()
        for frame in (replace(frame, layout=layout, memory=memory) for frame in site):
            with _guard_inputs(case, _collect_shared_arrays(frame)), pipeline.enter_step(step) as fit:
                observations.append(step.observe(frame, fit))
            if np.shape(observations[-1])[:-1] != (len(frame.objects(step.tracked(layout))),):
                raise ContractError(f"On {case}, observe does not return one row per object.")
        times = np.repeat([frame.time for frame in site], [len(rows) for rows in observations])
        observed = np.concatenate(observations)
        with _guard_inputs(case, {"times": times, "observed": observed}), pipeline.enter_step(step) as fit:
            outputs[f"the tracks of {case}"], _ = number_tracks(
                times, step.link(times, observed, layout, fit)
            )
    return outputs


def run_track_featurizer_trial(step: Any, earlier_steps: Sequence[Step], frames: dict[str, Frame]) -> Outputs:
    """Run a track featurizer on long tracks with gaps, a division, and tracks of one or no points."""
    layout = replace(frames[TYPICAL_CASE].layout, times=24, frame_interval=600)
    measured = Pipeline(
        layout, featurizers=tuple(s for s in earlier_steps if isinstance(s, Featurizer))
    ).features
    names, rng = step.columns(layout, measured), np.random.default_rng(0)
    wells = {
        "typical tracks": (
            [range(24), range(0, 24, 2), range(8), range(8, 24), range(8, 24)],
            [-1, -1, -1, 2, 2],
        ),
        "tracks of one point or none": ([range(0), range(3, 4), range(0)], [-1, -1, -1]),
    }
    outputs: Outputs = {}
    for case, (times, parents) in wells.items():
        track = np.repeat(np.arange(len(times)), [len(span) for span in times])
        arrays = {
            "site": np.ones(len(times), int),
            "parent": np.array(parents),
            "track": track,
            "time": np.array([time for span in times for time in span]),
            "position": 100 + rng.normal(size=(len(track), 2)).cumsum(axis=0),
        }
        values = {
            name: rng.uniform(1, 2, len(track)).round() for name in step.reads_columns(layout, measured)
        }
        with _guard_inputs(case, {**arrays, **values}), Pipeline(layout).enter_step(step):
            by_track, well = step.measure(Tracks(layout, layout.times, **arrays, columns=values))
        if (np.shape(by_track), np.shape(well)) != ((len(times), len(names)), (len(names),)):
            raise ContractError(
                f"On {case}, measure returns the shapes {np.shape(by_track)} and {np.shape(well)}, not "
                f"{(len(times), len(names))} and {(len(names),)}."
            )
        outputs |= {f"the tracks' values on {case}": by_track, f"the well's values on {case}": well}
    return outputs


def run_normalizer_trial(step: Normalizer) -> Outputs:
    """Run a normalizer on profiles with missing and constant features, and in the simulated screen."""
    outputs: Outputs = {}
    rng = np.random.default_rng(0)
    plates = rng.permutation(np.repeat([0, 1, 2], 20))
    reference = np.zeros(len(plates), bool)
    for plate, count in enumerate((12, 8, 4)):
        reference[np.flatnonzero(plates == plate)[:count]] = True
    for dtype in ("float64", "float32"):
        values = (rng.normal(10, 1, (len(plates), 12)) + plates[:, np.newaxis]).astype(dtype)
        values[:, 0], values[:, 1], values[::7, 2] = np.nan, 3, np.nan
        values[reference, 3] = 0
        values[np.flatnonzero(~reference)[0]] = np.nan
        case = f"{dtype} profiles with missing and constant features"
        with _guard_inputs(case, {"the values": values, "the plate indices": plates}):
            fitted = fit_normalizer(step, values, plates, reference)
        arrays = {f"the fitted array {name}": np.asarray(array) for name, array in fitted.fit.arrays.items()}
        with _guard_inputs(case, {"the values": values, "the plate indices": plates, **arrays}):
            normalized = fitted.transform(values, plates)
        with _guard_inputs(case, {}):
            rows = np.flatnonzero(plates == 1)[::-3]
            if not _is_close(fitted.transform(values[rows], plates[rows]), normalized[rows]):
                raise ContractError("A row's result depends on the other rows. Estimate parameters in fit.")
            if step.is_featurewise:
                _validate_featurewise(fitted, values, plates, reference)
        outputs |= {
            f"{name} on {case}": array for name, array in {"the result": normalized, **arrays}.items()
        }
    with _guard_inputs("a simulated screen", {}):
        outputs["the profiles of a simulated screen"] = _simulate_screen(step).normalized.values
    return outputs


def _validate_featurewise(
    fitted: FittedNormalizer, values: np.ndarray, plates: np.ndarray, reference: np.ndarray
) -> None:
    expected, features = fitted.transform(values, plates), np.arange(values.shape[1])[-5:]
    refitted = fit_normalizer(fitted.step, values[reference], plates[reference], reference[reference])
    subset = fitted.take_features(features).transform(values[:, features], plates)
    violations = {
        "transform returns infinity": np.isinf(expected).any(),
        "fit reads rows outside the reference": not _is_close(refitted.transform(values, plates), expected),
        "a feature's result depends on other features": not _is_close(subset, expected[:, features]),
    }
    for violation, is_present in violations.items():
        if is_present:
            raise ContractError(f"It sets is_featurewise=True, but {violation}.")


def _is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    return np.allclose(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


def _simulate_screen(normalizer: Normalizer) -> Screen:
    """Return a screen with a dose series, wells without a profile and a missing value."""
    compounds = ["DMSO"] * 24 + ["reference"] * 6 + ["active", "inactive"] * 6 + ["lethal"]
    table = simulate_profiles(compounds, effects={"reference": 5, "active": range(6)}, plates=2, features=30)
    doses = [0.0] * 24 + [1.0] * 6 + [3.0 ** (index // 2) for index in range(12)] + [1.0]
    raw = read_profiles([table.with_columns(Metadata_Dose=pl.Series(doses * 2))])
    raw.values[len(compounds) - 1 :: len(compounds)] = raw.values[30, 0] = np.nan
    design = {"negative": "Compound=DMSO", "positive": "Compound=reference", "dose": "Dose"}
    return prepare_screen(raw, ProfileSettings(), normalizer, treatment=["Compound"], **design)[0]


def run_scorer_trial(step: Any) -> Outputs:
    """Run a scorer after the default ones, on the simulated screen."""
    recipe = load_recipe()
    screen = _simulate_screen(recipe.step("normalizer", ProfileSettings().method))
    defaults = recipe.steps("scorer")
    names = [scorer.name for scorer in defaults]
    preceding = defaults[: names.index(step.name)] if step.name in names else defaults
    shared = {"raw": screen.raw.values, "normalized": screen.normalized.values, "consensus": screen.consensus}
    shared |= {"usable": screen.usable, "negative": screen.negative, "positive": screen.positive}
    with _guard_inputs("a simulated screen", {f"screen.{name}": array for name, array in shared.items()}):
        result = run_scorers(screen, [*preceding, step])
    tables = {
        "wells": result.wells,
        "treatments": result.treatments,
        "plates": result.plates,
        **result.tables,
    }
    return {
        f"{column.name} of {name}": column.to_numpy() if column.dtype.is_float() else repr(column.to_list())
        for name, table in tables.items()
        for column in table
    }


def run_importer_trial(step: Any, sources: Sequence[str], directory: Path) -> Outputs:
    """Run an importer on `sources` and on the empty `directory`."""
    if step.recognises(directory):
        raise ContractError("It recognizes an empty directory.")
    outputs: Outputs = {}
    for source in map(Path, sources):
        if not step.recognises(source):
            raise ContractError(f"It does not recognize {source}.")
        scan = step.scan(source)
        outputs[f"the scan of {source}"] = repr(scan)
        plane = next((plane for plane in scan.planes if plane.path and Path(plane.path).exists()), None)
        if plane is None:
            raise ContractError(f"It lists no image that exists in {source}.")
        (outputs[plane.path],) = step.read(plane.path, [plane])
        if outputs[plane.path].ndim != 2:
            raise ContractError(
                f"It reads a plane of {plane.path} as {outputs[plane.path].shape}, not as 2-D."
            )
    return outputs


def run_model_trial(step: Any, paths: Sequence[str], directory: Path) -> Outputs:
    """Train, store, apply and explain a model on `paths`."""
    inputs = Inputs(tuple(paths), load_recipe(), workspace=directory, model=directory / "model")
    settings = step.apply_settings.parse({})
    trained = step.train(inputs)
    save_model(directory / "model", step, trained)
    with _guard_inputs(
        "its training inputs", {f"the trained array {name}": a for name, a in trained.arrays.items()}
    ):
        if not step.apply(trained, inputs, directory / "applied.parquet", settings).exists():
            raise ContractError("The path that apply returns does not exist.")
        page = Page(step.name)
        step.explain(trained, inputs, page, settings)
        page.write(directory / "explain.html")
    return {f"the trained array {name}": array for name, array in trained.arrays.items()}
