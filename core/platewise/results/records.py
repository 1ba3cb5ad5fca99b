"""The JSON records of an output directory. The keys are part of the stored format."""

from typing import Any, Literal, NotRequired, TypedDict

from ..frames.projection import Projection

type StepIdentity = dict[str, Any]
"""The return value of `Step.identity`. The step's plugin defines the keys."""
type FailureKind = Literal["failed", "incomplete", "without source", "outdated"]
"""``failed``: a task raised, crashed or timed out. ``incomplete``: input is missing. ``without source``:
results are kept although their images are gone. ``outdated``: results are kept until they are replaced."""
type WellState = Literal["done", "pending"] | FailureKind
type PlateState = Literal["running", "stopped", "partial", "incomplete", "complete", "damaged"]


class RecipeIdentity(TypedDict):
    """The parts of a recipe that determine the results of any plate."""

    steps: dict[str, StepIdentity]
    order: list[str]
    bit_depth: int | None
    projection: Projection


class ChannelRoles(TypedDict):
    """The channels that have each role."""

    nuclear: str | None
    body: list[str]
    transmitted: list[str]


class Assay(RecipeIdentity):
    """What plates must have in common, besides the intensity scale, for their values to be comparable."""

    generated: NotRequired[dict[str, str]]
    """The model that generated each generated channel."""
    channels: list[str]
    roles: ChannelRoles
    pixel_size: float | None


class PlateSettings(Assay):
    """The assay, and how one plate is read. Changing a value requires ``--overwrite``."""

    tracking: NotRequired[dict[str, Any]]
    """The `StepIdentity` of each tracking step, and their ``order``."""
    acquisition: str | None
    stored_channels: list[str | None]
    """For each stored channel, the name that steps receive, or None if it is unused."""


class PlateIdentity(Assay):
    """Plates can be screened together if this record is equal."""

    tracking: NotRequired[dict[str, Any]]
    frame_interval: NotRequired[float | None]
    scale: int
    time: int


class PlateDescription(TypedDict):
    """The input plate of a run."""

    id: str
    location: str
    channels: list[str]
    dtype: str
    pixel_size: float | None
    frame_interval: float | None
    sites: int
    times: int
    planes: NotRequired[int]
    """The number of z planes of the deepest stack."""
    origin: NotRequired[dict[str, str]]
    """See `Plate.origin`."""
    labels_read: NotRequired[list[str]]
    """The stored label images that the segmenter read. 0.1.0 did not record them."""


class ScaleRecord(TypedDict):
    """The camera count that is scaled to 1, and where that value came from."""

    divisor: int
    reason: str


class FailureRecord(TypedDict):
    """One failure of a site, or of a whole well if `site` is None."""

    kind: FailureKind
    well: str
    site: int | None
    cause: str
    traceback: str


class UnmatchedWells(TypedDict):
    """The wells that only the plate, or only its plate map, contains."""

    unmapped_wells: list[str]
    unimaged_wells: list[str]


class RunRecord(TypedDict):
    """The content of a plate's ``run.json``."""

    state: PlateState
    started: str
    basis: str
    """A hash of the settings, the intensity scale and the fits. A commit is valid for one basis."""
    plate: PlateDescription
    recipe: dict[str, Any]
    """The recipe's top-level settings and its ``channels`` table."""
    settings: PlateSettings
    identity: PlateIdentity
    roles: ChannelRoles
    compartments: list[str]
    scale: ScaleRecord
    fits: dict[str, str]
    """The summary of each step's fit."""
    versions: dict[str, str]
    platemap: UnmatchedWells | None
    wells: dict[str, WellState]
    failures: list[FailureRecord]
    import_failures: NotRequired[list[str]]
    """The source files that could not be imported. Any earlier pixels from them were kept."""
    cause: NotRequired[str]
    """Why the run stopped."""
    finished: NotRequired[str]
    measured_wells: NotRequired[int]
    seconds: NotRequired[dict[str, float]]
    step_seconds: NotRequired[dict[str, float]]
    tables: NotRequired[str]
    """A hash of the inputs of the plate's tables and report. It is written after them."""
    files: NotRequired[dict[str, int]]
    """The checksums of the plate's tables, its report and the metadata of ``labels.zarr``."""
    stamps: NotRequired[dict[str, str]]
    """For each well, a hash of the size and modification time that its files had when they were verified."""
    platemap_path: NotRequired[str]
    """The file from which ``platemap.parquet`` was read."""


class OutputRecord(TypedDict):
    """The content of ``output.json``."""

    settings: RecipeIdentity | None
    failed_plates: dict[str, str]
    """The cause of each plate's failure, by location."""


class FrameRecord(TypedDict):
    """A row of ``sites.parquet``, without its features."""

    site: int
    time: int
    area: int
    cell_count: int | None
    """None if the frame was not measured."""
    total_cell_count: NotRequired[int]
    """Includes the cells that are excluded from the profile. Releases up to 0.2.0 did not store it."""
    values: dict[str, float]
    """The quality checks' values, by column name."""
    flags: list[str]


class CommitHeader(TypedDict):
    """The part of a commit that the driver provides."""

    basis: str
    input: str | None
    """A hash of the fingerprints of the well's sites."""
    run: str
    """The id of the run that wrote the commit."""
    failures: list[FailureRecord]


class CommitRecord(CommitHeader):
    """The record in ``commits/<well>.npz``, which is the last file written for a well."""

    frames: list[FrameRecord]
    content: NotRequired[str]
    """A hash of the sizes of the input's chunks, which identifies a copy of the well."""
    files: NotRequired[dict[str, int]]
    """The checksums of the well's tables and labels, by path relative to the plate's directory."""


class PlateStatus(TypedDict):
    """The progress of one plate."""

    id: str
    location: str
    state: PlateState
    cause: str | None
    finished: str | None
    counts: dict[WellState, int]
    wells: dict[str, WellState]
    failures: list[FailureRecord]


class SampleRecord(TypedDict):
    """The frames that were surveyed for a fit."""

    plate: str
    sample: list[list[str | int]]
    """The well, site number, time index and fingerprint of each frame that was tried."""
    usable: int
    failed: int


class StepFitRecord(SampleRecord):
    """The record that is stored with the arrays of a step's fit."""

    summary: str
    conclusive: bool
    basis: str
    """A hash of the settings, the intensity scale and the fits of earlier steps."""


class ScaleFitRecord(SampleRecord):
    """A detected intensity scale."""

    scale: ScaleRecord
    final: NotRequired[bool]
    """True if a measured pixel widened the scale. The scale then does not depend on the sample."""


class TypicalLevelRecord(SampleRecord):
    """The brightness against which the pixels of a floating-point or 32-bit plate are judged as outliers."""

    level: float
