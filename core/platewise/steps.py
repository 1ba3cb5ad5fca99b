"""The base classes of the steps that process images and tracks.

A step consists of its settings, declared as typed fields, and of methods that are pure functions of those
settings and their arguments. Steps neither read plates nor write results. The arrays that they share
are read-only, and a step that modifies one fails.

Each frame passes through the correctors, the checks, the segmenter, the featurizers, the encoders and the
tracker, in that order. Methods that receive a `Layout` and no arrays are declarations: they are called before
any pixel is read, so that an invalid recipe is rejected early and an empty site has the full schema.

Importers, scorers and models are in `platewise.plates`, `platewise.profiles` and `platewise.models`.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, override

import numpy as np

from .frames.frame import Frame, Layout
from .frames.tracks import Tracks
from .settings import Settings


class Step(Settings):
    """The base class of every kind of step.

    A plugin subclasses the base class of one kind, such as `Featurizer`, sets `name`, and returns the class
    from that kind's hook. Its annotated fields are the settings of the recipe table with that name.
    `platewise plugins` prints the first paragraph of the class docstring and of each field's docstring.

    Instances are immutable, and are pickled for the worker processes.
    """

    kind: ClassVar[str] = ""
    """The kind of step, such as ``"featurizer"``. The base class of each kind sets it."""
    name: ClassVar[str] = ""
    """The name that selects the step in a recipe. It must be unique within its kind."""
    version: ClassVar[int] = 1
    """The version of the results. Increment it whenever the same input and settings produce different
    results, so that old and new results are never mixed."""

    def identity(self) -> dict[str, Any]:
        """Return everything that determines the step's results.

        A run reuses stored results only if this value is unchanged. A step that reads a file, such as model
        weights, must override this method and add the file's hash.

        Returns
        -------
        dict
            JSON-serializable values. By default, `version` and all settings.
        """
        return {"version": self.version, "settings": self.model_dump(mode="json")}


@dataclass(frozen=True)
class Fit:
    """The parameters that a step estimated from a sample of frames.

    The engine stores the fit, and passes it to each of the step's methods that has a ``fit`` parameter. A
    step whose `ImageStep.fit_scope` is None receives an empty ``Fit()``.
    """

    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The parameters by name. Arrays of dtype ``object`` are rejected. All frames share a fit, so the mapping
    and the arrays that a step receives are read-only."""
    summary: str = ""
    """One sentence that describes the fit in the log, ``run.json`` and the run report."""
    conclusive: bool = True
    """False if the sample contained too little data. An inconclusive fit is never used for another plate."""


class ImageStep(Step):
    """The base class of steps that receive frames.

    A step can estimate parameters from a sample of the plate before any site is measured. To do so, it sets
    `fit_scope`, reduces each sampled frame in `survey`, and combines the results in `fit`. The sample depends
    only on the names of the sites, so it is the same for any ``--wells`` and any number of workers.
    """

    fit_scope: ClassVar[Literal["plate", "output"] | None] = None
    """``"plate"`` fits each plate separately, and ``"output"`` shares one fit between all plates of an output
    directory. If None, `survey` and `fit` are not called."""
    sample_size: ClassVar[int] = 24
    """The maximum number of frames to survey. Frames with missing data are never sampled."""
    uses_gpu: ClassVar[bool] = False
    """Whether the step computes on a GPU if one is available. A run then starts one worker for each GPU."""

    def verify(self, layout: Layout) -> None:
        """Check that the step can process a plate, before any work starts.

        The default accepts every plate.

        Parameters
        ----------
        layout
            The layout of the frames that the step will receive.

        Raises
        ------
        SettingError
            If the step needs a channel, compartment or other property that `layout` does not have.
        """

    def reads(self, layout: Layout) -> Sequence[str]:
        """Return the channels that the step requires.

        A frame that has no data for one of them is flagged as missing data, and is not processed.

        Parameters
        ----------
        layout
            The layout of the frames that the step will receive.

        Returns
        -------
        sequence of str
            By default, all stains and every channel whose name is the value of a setting, or an item of a
            tuple setting.
        """
        settings = [value if isinstance(value, tuple) else (value,) for _, value in self]
        return [
            name
            for name in layout.channels
            if name in layout.stains or any(name in values for values in settings)
        ]

    def survey(self, frame: Frame) -> Mapping[str, np.ndarray]:
        """Reduce one sampled frame to the statistics that `fit` needs.

        Parameters
        ----------
        frame
            The frame after all preceding correctors. For a featurizer, encoder or tracker it is also
            segmented. Its `Frame.memory` is empty.

        Returns
        -------
        mapping of str to ndarray
            Arrays by name. Keep them small, because those of the whole sample are sent to one process.
        """
        return {}

    def fit(self, surveys: Sequence[Mapping[str, np.ndarray]], layout: Layout) -> Fit:
        """Estimate the step's parameters from the surveyed frames.

        Parameters
        ----------
        surveys
            The results of `survey`, in a deterministic order. There are at most `sample_size`, and there may
            be none.
        layout
            The layout of the surveyed frames.

        Returns
        -------
        Fit
            The parameters. Set `Fit.conclusive` to False if `surveys` contains too little data.
        """
        return Fit()

    def is_fit_compatible(self, shared: Fit, plate_fit: Fit) -> bool:
        """Return whether a fit from another plate is valid for this plate.

        Only a step with ``fit_scope = "output"`` that overrides this method is fitted on every plate. A plate
        for which no shared fit is compatible uses its own, which later plates can then share.

        Parameters
        ----------
        shared
            A conclusive fit from an earlier plate of the same assay.
        plate_fit
            The conclusive fit on this plate's sample.

        Returns
        -------
        bool
            True by default.
        """
        return True


class Corrector(ImageStep):
    """A step that modifies a frame's images, or adds channels, before all other steps.

    Implement `correct`, and `added_channels` if it returns new channels. The hook is
    ``platewise_correctors``.
    """

    kind = "corrector"
    generates: ClassVar[bool] = False
    """Whether a model predicts the added channels. The results are then marked as generated, and are never
    pooled with those of imaged channels."""

    def added_channels(self, layout: Layout) -> Sequence[str]:
        """Return the names of the channels that `correct` adds.

        Parameters
        ----------
        layout
            The layout after all preceding correctors.

        Returns
        -------
        sequence of str
            Names that are not in ``layout.channels``; by default none. An added channel can take the nuclear
            or cell body role by its name, if no other channel has that role.
        """
        return ()

    @abstractmethod
    def correct(self, frame: Frame, fit: Fit) -> Mapping[str, np.ndarray]:
        """Compute the corrected and added images of one frame.

        Parameters
        ----------
        frame
            The frame after all preceding correctors.
        fit
            The result of this step's `fit`.

        Returns
        -------
        mapping of str to ndarray
            A new image for each channel that is changed or added. Omitted channels remain unchanged. Each
            image must be finite and have the shape ``frame.shape``, and is converted to float32.
        """


@dataclass(frozen=True)
class Verdict:
    """The result of a `Check` for one frame."""

    values: Mapping[str, float] = field(default_factory=dict)
    """A value for each name in `Check.columns`."""
    flags: Sequence[str] = ()
    """The detected artifacts, such as ``"blurred DNA"``. Any flag excludes the frame from its well's
    profile."""


class Check(ImageStep):
    """A quality control step for frames, cells, or both.

    Implement `columns` and `check` to assess frames, and `cell_flags` and `flag_cells` to assess cells. Both
    kinds of column are stored as ``Metadata_QC_<name>``. The hook is ``platewise_checks``.
    """

    kind = "check"

    def columns(self, layout: Layout) -> Sequence[str]:
        """Return the names of the values that `check` computes for each frame.

        Parameters
        ----------
        layout
            The layout of the plate, including its compartments.

        Returns
        -------
        sequence of str
            Names without the ``Metadata_QC_`` prefix; by default none.
        """
        return ()

    def check(self, frame: Frame, fit: Fit) -> Verdict:
        """Assess the quality of one frame.

        Parameters
        ----------
        frame
            The corrected frame. It is not segmented yet, so it has no labels.
        fit
            The result of this step's `fit`.

        Returns
        -------
        Verdict
            A value for each name in `columns`, and a flag for each detected artifact.
        """
        return Verdict()

    def cell_flags(self, layout: Layout) -> Mapping[str, bool]:
        """Return the flags that `flag_cells` can set on a cell.

        Parameters
        ----------
        layout
            The layout of the plate, including its compartments.

        Returns
        -------
        mapping of str to bool
            For each flag name, True if the flag excludes a cell from profiles, and False if it is only
            recorded. By default there are no flags.
        """
        return {}

    def flag_cells(self, frame: Frame, fit: Fit) -> Mapping[str, np.ndarray]:
        """Find the cells that have each flag.

        This method is not called for a frame without cells.

        Parameters
        ----------
        frame
            The corrected and segmented frame.
        fit
            The result of this step's `fit`.

        Returns
        -------
        mapping of str to ndarray
            For every name in `cell_flags`, the ids of the flagged cells, as in `Objects.ids`.
        """
        return {}


class Segmenter(ImageStep):
    """A step that finds the objects in a frame.

    Implement `compartments` and `segment`. A recipe has one segmenter. The hook is ``platewise_segmenters``.
    """

    kind = "segmenter"

    @abstractmethod
    def compartments(self, layout: Layout) -> Sequence[str]:
        """Return the names of the label images that `segment` produces.

        Parameters
        ----------
        layout
            The layout after all correctors.

        Returns
        -------
        sequence of str
            Names such as ``("Nuclei", "Cells", "Cytoplasm")``. They become `Layout.compartments` and the
            prefixes of the feature columns, in this order.
        """

    def reads_labels(self, layout: Layout) -> Sequence[str]:
        """Return the stored label images that `segment` reads with `Frame.read_stored_labels`.

        A run uses these names to detect a change to the stored labels.

        Parameters
        ----------
        layout
            The layout of the plate.

        Returns
        -------
        sequence of str
            A subset of ``layout.stored_labels``; by default none.
        """
        return ()

    @abstractmethod
    def segment(self, frame: Frame, fit: Fit) -> Mapping[str, np.ndarray]:
        """Segment one frame.

        Parameters
        ----------
        frame
            The corrected frame.
        fit
            The result of this step's `fit`.

        Returns
        -------
        mapping of str to ndarray
            For every name in `compartments`, a non-negative integer image of shape ``frame.shape``, with 0
            for the background. A cell must have the same id in all compartments, and ids may have gaps. Keep
            the objects that touch the image border: the engine flags them.
        """


class Featurizer(ImageStep):
    """A step that measures objects, whole frames, or both.

    Implement `columns` and `measure` for object features, which are stored as ``<Compartment>_<name>``. Add
    `frame_columns` and `measure_frame` for per-frame features, which are stored as ``Image_<name>``. The hook
    is ``platewise_featurizers``.
    """

    kind = "featurizer"

    @abstractmethod
    def columns(self, layout: Layout) -> Mapping[str, Sequence[str]]:
        """Return the feature names of each measured compartment.

        Parameters
        ----------
        layout
            The layout of the plate, including its compartments.

        Returns
        -------
        mapping of str to sequence of str
            The names by compartment, without the compartment prefix, such as
            ``{"Cells": ["Spots_Count"]}``. Omit the compartments that the step does not measure.
        """

    @abstractmethod
    def measure(self, frame: Frame, fit: Fit) -> Mapping[str, np.ndarray]:
        """Measure the objects of one frame.

        This method is not called for a frame without any object, but a single compartment may be empty.

        Parameters
        ----------
        frame
            The corrected and segmented frame.
        fit
            The result of this step's `fit`.

        Returns
        -------
        mapping of str to ndarray
            For each compartment in `columns`, an array of shape (objects, features). Rows are in the order of
            ``frame.objects(compartment).ids``, and columns in the order of the declared names. NaN and
            infinity are stored as null.
        """

    def reads_columns(self, layout: Layout) -> Sequence[str]:
        """Return the columns of preceding steps that `measure` reads with `Frame.column`.

        A recipe is rejected if no preceding step produces one of them.

        Parameters
        ----------
        layout
            The layout of the plate, including its compartments.

        Returns
        -------
        sequence of str
            Full column names, such as ``"Cells_AreaShape_Area"``; by default none.
        """
        return ()

    def frame_columns(self, layout: Layout) -> Sequence[str]:
        """Return the names of the features that `measure_frame` computes.

        Parameters
        ----------
        layout
            The layout of the plate, including its compartments.

        Returns
        -------
        sequence of str
            Names without the ``Image_`` prefix; by default none.
        """
        return ()

    def measure_frame(self, frame: Frame, fit: Fit) -> np.ndarray:
        """Measure a frame as a whole.

        Unlike `measure`, this method is also called for a frame without cells.

        Parameters
        ----------
        frame
            The corrected and segmented frame.
        fit
            The result of this step's `fit`.

        Returns
        -------
        ndarray
            A 1-D array with a value for each name in `frame_columns`. NaN and infinity are stored as null.
        """
        return np.empty(0)

    def aggregate(self, values: np.ndarray) -> np.ndarray:
        """Reduce this step's features to the profile of a site or a well.

        This method is called once for each measured compartment, and once for the per-frame features.

        Parameters
        ----------
        values
            A read-only array of shape (cells, features) or (frames, features), with at least one row.
            Undefined values are NaN.

        Returns
        -------
        ndarray
            A value for each column of `values`. By default it is the median without NaN values, or NaN if the
            column has no other values.
        """
        sorted_values = np.sort(np.ascontiguousarray(values.T), axis=1)  # np.nanmedian is 30 times slower
        counts = np.count_nonzero(~np.isnan(sorted_values), axis=1)
        features = np.arange(len(sorted_values))
        lower, upper = sorted_values[features, (counts - 1) // 2], sorted_values[features, counts // 2]
        medians: np.ndarray = (lower.astype(np.float64) + upper) / 2
        return medians


class Encoder(Featurizer):
    """A featurizer that describes objects with a trained model.

    Encoders run after all featurizers, so they can read any featurizer's columns. The hook is
    ``platewise_encoders``.
    """

    kind = "encoder"


class Tracker(ImageStep):
    """A step that links the cells of a time-lapse site across frames.

    `observe` reduces each frame to a few numbers for each cell, and `link` receives those of the whole site.
    The engine builds tracks and lineages from the links. The hook is ``platewise_trackers``.
    """

    kind = "tracker"

    compartment: str | None = None
    """The compartment to track. The default is Nuclei if it exists, and otherwise the first compartment."""

    def tracked(self, layout: Layout) -> str:
        """Return the name of the tracked compartment.

        Parameters
        ----------
        layout
            The layout of the plate, including its compartments.

        Returns
        -------
        str
            The setting `compartment`, or its default for this layout.

        Raises
        ------
        SettingError
            If `compartment` is not in ``layout.compartments``.
        """
        default = "Nuclei" if "Nuclei" in layout.compartments else layout.compartments[0]
        return layout.select_compartments([self.compartment or default])[0]

    @override
    def reads(self, layout: Layout) -> Sequence[str]:
        """Return no channels. Override this method if `observe` reads pixel values."""
        return ()

    def observe(self, frame: Frame, fit: Fit) -> np.ndarray:
        """Extract the values that `link` needs from one frame, because `link` receives no pixels.

        This method is not called for a frame that a check has flagged.

        Parameters
        ----------
        frame
            The corrected and segmented frame.
        fit
            The result of this step's `fit`.

        Returns
        -------
        ndarray
            An array of shape (objects, values), with a row for each object of the tracked compartment. The
            default columns are the centroid's row and column, the area in pixels, and 1 if the object touches
            the image border or 0 if it does not.
        """
        objects = frame.objects(self.tracked(frame.layout))
        return np.column_stack([objects.centroids, objects.area, objects.touches_border])

    @abstractmethod
    def link(self, times: np.ndarray, observed: np.ndarray, layout: Layout, fit: Fit) -> np.ndarray:
        """Link each observation of a site to its predecessor.

        Parameters
        ----------
        times
            The time index of each observation, in ascending order. Flagged and missing frames have no
            observations, so the indices may have gaps. There is at least one observation.
        observed
            The results of `observe` for all frames, concatenated to the shape (observations, values).
        layout
            The layout of the plate, including its compartments.
        fit
            The result of this step's `fit`.

        Returns
        -------
        ndarray
            For each observation, a signed integer: the row of the same cell at an earlier time, or -1 if it
            has none. Several observations with the same predecessor are the daughters of a division.
        """


class TrackFeaturizer(Step):
    """A step that measures the tracks of a well.

    Implement `columns` and `measure`. The features are stored as ``Track_<name>``, for each track and for the
    well. The hook is ``platewise_track_featurizers``.
    """

    kind = "track_featurizer"

    @abstractmethod
    def columns(self, layout: Layout, measured: Sequence[str]) -> Sequence[str]:
        """Return the names of the features that `measure` computes.

        Parameters
        ----------
        layout
            The layout of the plate, including its compartments.
        measured
            The full names of all cell features that the recipe produces.

        Returns
        -------
        sequence of str
            Names without the ``Track_`` prefix.
        """

    def reads_columns(self, layout: Layout, measured: Sequence[str]) -> Sequence[str]:
        """Return the cell features that `measure` reads from `Tracks.columns`.

        Parameters
        ----------
        layout
            The layout of the plate, including its compartments.
        measured
            The full names of all cell features that the recipe produces.

        Returns
        -------
        sequence of str
            A subset of `measured`; by default none. A recipe is rejected if it contains any other name.
        """
        return ()

    @abstractmethod
    def measure(self, tracks: Tracks) -> tuple[np.ndarray, np.ndarray]:
        """Measure the tracks of one well.

        Parameters
        ----------
        tracks
            The tracks of all sites of the well. There is at least one point, but a track may have none.

        Returns
        -------
        track_values : ndarray
            An array of shape (tracks, features). NaN and infinity are stored as null.
        well_values : ndarray
            The values for the well's profile, of shape (features,).
        """
