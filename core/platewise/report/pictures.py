"""Encoding of arrays and matplotlib figures as images that a page can embed."""

import base64
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from matplotlib.collections import PathCollection
    from matplotlib.figure import Figure

PALETTE = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00",
    "#56b4e9", "#7a5195", "#8c6d31", "#b5b500", "#222222",
)  # fmt: skip

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A "$" in a compound name must be literal.
    "text.usetex": False,
    "svg.fonttype": "none",  # The browser renders the text, so any script works.
    "svg.hashsalt": "platewise",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa5b1",
    "xtick.color": "#9aa5b1",
    "ytick.color": "#9aa5b1",
    "xtick.labelcolor": "#3c4753",
    "ytick.labelcolor": "#3c4753",
    "legend.frameon": False,
}
_POINT_NAMES: WeakKeyDictionary[object, list[str]] = WeakKeyDictionary()
_INVALID_XML_PATTERN = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


@dataclass(frozen=True)
class Picture:
    """An encoded image with its caption, for `Page.pictures` or a cell of `Page.table`.

    Create one with `of` or `of_figure`.
    """

    uri: str
    """The image as a ``data:`` URI."""
    caption: str = ""
    """The caption, which is also the alternative text."""
    points: tuple[tuple[float, float, str], ...] = ()
    """The tooltips: x and y as fractions of the width and height from the top left, and the text."""

    @classmethod
    def of(cls, pixels: np.ndarray, caption: str = "", *, lossless: bool = False) -> Self:
        """Encode an array of pixels.

        Parameters
        ----------
        pixels
            A grayscale image of shape (rows, columns), or an RGB image of shape (rows, columns, 3). Any dtype
            other than uint8 is clipped to the range 0 to 1, and NaN is black.
        caption
            The caption.
        lossless
            If True, encode as PNG instead of JPEG.

        Returns
        -------
        Picture
            The encoded image.
        """
        if pixels.dtype != np.uint8:
            pixels = (np.clip(np.nan_to_num(pixels), 0, 1) * 255).round().astype(np.uint8)
        stream = io.BytesIO()
        image_format, options = ("png", {}) if lossless else ("jpeg", {"quality": 80, "subsampling": 0})
        Image.fromarray(pixels).save(stream, image_format, **options)
        return cls(_encode_data_uri(image_format, stream.getvalue()), caption)

    @classmethod
    def of_figure(cls, figure: Figure, caption: str = "") -> Self:
        """Encode a matplotlib figure as SVG.

        Parameters
        ----------
        figure
            The figure. To keep the SVG small, draw thousands of points with ``rasterized=True``.
        caption
            The caption.

        Returns
        -------
        Picture
            The encoded figure, with the tooltips from `name_points`.
        """
        use_plain_log_labels(figure)
        stream = io.BytesIO()
        figure.savefig(stream, format="svg", dpi=144, metadata={"Date": None})
        svg = _INVALID_XML_PATTERN.sub(b" ", stream.getvalue())
        return cls(_encode_data_uri("svg+xml", svg), caption, tuple(_iterate_tooltips(figure)))


def use_plain_log_labels(figure: Figure) -> None:
    """Use plain tick labels on logarithmic axes. The default labels need mathtext, which is disabled."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if axis.get_scale() == "log":
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")


def name_points(scatter: PathCollection, names: Iterable[str]) -> None:
    """Attach a tooltip to each point of a scatter plot in a `Page.figure`.

    Parameters
    ----------
    scatter
        The return value of ``axes.scatter``.
    names
        The tooltip text of each point, in the order of the points.
    """
    _POINT_NAMES[scatter] = list(names)


def _iterate_tooltips(figure: Figure) -> Iterator[tuple[float, float, str]]:
    for axes in figure.axes:
        for scatter in (artist for artist in axes.collections if artist in _POINT_NAMES):
            data: np.ndarray = np.ma.filled(np.ma.asarray(scatter.get_offsets()), np.nan)
            positions = figure.transFigure.inverted().transform(axes.transData.transform(data))
            for (x, y), name in zip(positions.tolist(), _POINT_NAMES[scatter], strict=True):
                if 0 <= x <= 1 and 0 <= y <= 1:
                    yield round(x, 4), round(1 - y, 4), name


@contextmanager
def create_styled_figure(size: tuple[float, float]) -> Iterator[Figure]:
    """Yield a figure of `size` inches in the page's style. It must be encoded before the block ends."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.rcsetup import cycler

    style = {**_STYLE, "axes.prop_cycle": cycler(color=PALETTE)}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser has more fonts.
        yield Figure(figsize=size, layout="constrained")


def _encode_data_uri(image_format: str, content: bytes) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"
