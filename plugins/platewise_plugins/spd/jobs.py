"""The dicts that the compiled modules accept. They mirror the structs of ``csrc/jobs.h``."""

from typing import Literal, NotRequired, Protocol, TypedDict

type Operation = Literal["eigh", "function", "function_gradient", "cholesky", "stein", "affine_distance"]
type MatrixFunction = Literal["identity", "log", "exp", "sqrt", "inverse_sqrt"]
type Batch = tuple[int, tuple[int, ...]]
"""The address of a ``(count, n, n)`` array, and its strides in elements."""


class MatrixJob(TypedDict):
    """An operation on one batch of matrices or on two. The outputs and the workspace are addresses."""

    operation: Operation
    function: MatrixFunction
    floor: float
    is_double: bool
    n: int
    count: int
    a: Batch
    b: NotRequired[Batch]
    matrices: NotRequired[int]
    values: NotRequired[int]
    workspace: NotRequired[int]


class Regions(TypedDict, total=False):
    """Either the addresses of the objects' run tables, or a grid of patches."""

    runs: int
    run_offsets: int
    patch_size: int
    patch_step: int


class CovarianceJob(Regions):
    """The covariances of `n` features over `count` regions. The channels and the output are addresses."""

    is_double: bool
    derivatives: bool
    n: int
    count: int
    channels: list[int]
    image_stride: int
    row_stride: int
    height: int
    width: int
    covariances: int


class Runner(Protocol):
    """The interface of ``_cpu.Target`` and ``_cuda.Stream``."""

    def workspace_bytes(self, job: MatrixJob, /) -> int: ...

    def matrices(self, job: MatrixJob, /) -> None: ...

    def covariances(self, job: CovarianceJob, /) -> None: ...
