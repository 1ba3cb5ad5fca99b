"""Plate-shaped heat maps. Each is an SVG with one path per color, so that a page can contain hundreds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypedDict

import numpy as np
import polars as pl

from ..columns import PLATE, WELL
from ..errors import InputError
from ..plates.wells import format_row, get_well_position
from ..profiles.matrices import group_rows
from .page import Page, format_value
from .pictures import PALETTE

PLATE_SHAPES = ((2, 3), (3, 4), (4, 6), (6, 8), (8, 12), (16, 24), (32, 48))
"""The rows and columns of the standard plate formats."""
COLOR_STEP_COUNT = 24
MISSING_COLOR = "#e3e7eb"
MAX_WELLS = 80_000
"""The maximum number of wells in one layer, over all plates."""
MAX_TOOLTIP_WELLS = 20_000
"""With more wells, a tooltip shows only the well's name and value."""

_VIRIDIS = [(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)]


@dataclass(frozen=True)
class Layer:
    """The data of one heat map."""

    title: str
    values: pl.Series
    """A number, or one of a few category names, for each well."""
    is_logarithmic: bool = False
    """Whether the color scale is logarithmic. It then starts at a positive value."""
    lower_bound: float | None = None
    """A value that the color scale extends down to. By default it starts at the first percentile."""
    colors: dict[str, str] = field(default_factory=dict)
    """The color of each category. By default the colors are from `PALETTE`."""


@dataclass(frozen=True)
class Marker:
    """A symbol that is drawn on some wells of every layer."""

    symbol: Literal["cross", "ring"]
    label: str
    mask: np.ndarray
    """Whether each well has the symbol."""


class _GradientLegend(TypedDict):
    gradient: list[str]
    low: str
    high: str


class _CategoryLegend(TypedDict):
    categories: dict[str, str]


type _Legend = _GradientLegend | _CategoryLegend


def add_plate_maps(
    page: Page,
    wells: pl.DataFrame,
    layers: Sequence[Layer],
    *,
    tooltips: pl.Series,
    markers: Sequence[Marker] = (),
) -> None:
    """Draw each layer for each plate in `wells`. All plates share a layer's color scale."""
    try:
        positions = {well: get_well_position(well) for well in wells[WELL].unique()}
    except InputError as error:
        return page.text(f"The plates cannot be drawn. {error}")
    well_rows, well_columns = np.array([positions[well] for well in wells[WELL]]).T
    extent = int(well_rows.max()), int(well_columns.max())
    shape = next((shape for shape in PLATE_SHAPES if shape[0] >= extent[0] and shape[1] >= extent[1]), extent)
    # With round line caps, an SVG segment of length zero is drawn as a disk.
    segments = np.array([f"M{x} {y}h0" for x, y in zip(well_columns, well_rows, strict=True)], object)
    rows_by_plate = group_rows(wells[PLATE].to_numpy().astype(str))
    cumulative_counts = np.cumsum([len(rows) for rows in rows_by_plate.values()])
    if cumulative_counts[-1] > MAX_WELLS:
        plate_count = max(1, int(np.searchsorted(cumulative_counts, MAX_WELLS, "right")))
        rows_by_plate = dict(list(rows_by_plate.items())[:plate_count])
        page.text(f"Only the first {plate_count} of {len(cumulative_counts)} plates are shown.")

    labels = tooltips.fill_null("").cast(pl.String).str.slice(0, 80).to_numpy()
    plates = [
        {
            "name": plate,
            "wells": " ".join(wells[WELL].gather(rows)),
            "labels": labels[rows].tolist() if len(wells) <= MAX_TOOLTIP_WELLS else [],
            "markers": [
                (marker.symbol, "".join(segments[rows[marker.mask[rows]]]))
                for marker in markers
                if marker.mask[rows].any()
            ],
        }
        for plate, rows in rows_by_plate.items()
    ]
    rendered_layers = []
    for layer in layers:
        if layer.values.null_count() == len(wells):
            continue
        assign_colors = (
            _assign_gradient_colors if layer.values.dtype.is_numeric() else _assign_category_colors
        )
        colors, texts, legend = assign_colors(layer)
        maps = [
            {"paths": _join_segments_by_color(colors[rows], segments[rows]), "values": "\t".join(texts[rows])}
            for rows in rows_by_plate.values()
        ]
        rendered_layers.append({"title": layer.title, "maps": maps, **legend})
    tick_step = 1 if shape[1] <= 12 else 2 if shape[1] <= 24 else 4
    page.add(
        "plate_maps",
        layers=rendered_layers,
        plates=plates,
        shape=shape,
        row_ticks={number: format_row(number) for number in range(1, shape[0] + 1, tick_step)},
        column_ticks=range(1, shape[1] + 1, tick_step),
        markers=[marker for marker in markers if marker.mask.any()],
    )


def _assign_gradient_colors(layer: Layer) -> tuple[np.ndarray, np.ndarray, _Legend]:
    """Return each well's color and tooltip text, and the legend, for a numeric layer."""
    values = layer.values.cast(pl.Float64).to_numpy()
    is_finite = np.isfinite(values)
    finite = values[is_finite] if is_finite.any() else np.zeros(1)
    # Percentiles keep a few outliers from compressing the scale.
    low, high = np.quantile(finite, 0.01, method="lower"), np.quantile(finite, 0.99, method="higher")
    if low == high:
        low, high = finite.min(), finite.max()
    low = low if layer.lower_bound is None else min(layer.lower_bound, low)
    if layer.is_logarithmic and low <= 0 < high:
        low = finite[finite > 0].min()
    anchors = np.array(_VIRIDIS)
    steps = np.linspace(0, len(anchors) - 1, COLOR_STEP_COUNT + 1)
    rgb = np.column_stack([np.interp(steps, range(len(anchors)), band) for band in anchors.T])
    colormap = np.array(["#" + bytes(color).hex() for color in rgb.round().astype(np.uint8)])
    transform = np.log if layer.is_logarithmic and low > 0 else np.asarray
    fractions = np.full(len(values), 0.5)
    if high > low:
        clipped = np.where(is_finite, values, low).clip(low, high)
        fractions = (transform(clipped) - transform(low)) / (transform(high) - transform(low))
    colors = np.where(is_finite, colormap[(fractions * COLOR_STEP_COUNT).round().astype(int)], MISSING_COLOR)
    legend = _GradientLegend(
        gradient=colormap[::3].tolist() if high > low else [colormap[COLOR_STEP_COUNT // 2]] * 2,
        low="\N{LESS-THAN OR EQUAL TO}" * bool(finite.min() < low) + format_value(low),
        high="\N{GREATER-THAN OR EQUAL TO}" * bool(finite.max() > high) + format_value(high),
    )
    return colors, np.array([format_value(value) for value in values.tolist()], object), legend


def _assign_category_colors(layer: Layer) -> tuple[np.ndarray, np.ndarray, _Legend]:
    """Return each well's color and tooltip text, and the legend, for a categorical layer."""
    texts = layer.values.cast(pl.String).str.replace_all("\t", " ")
    categories = layer.colors or dict(zip(texts.drop_nulls().unique().sort(), PALETTE, strict=False))
    categories = {name: color for name, color in categories.items() if name in texts}
    colors = np.array([categories.get(text, MISSING_COLOR) for text in texts])
    return colors, texts.fill_null(format_value(None)).to_numpy(), _CategoryLegend(categories=categories)


def _join_segments_by_color(colors: np.ndarray, segments: np.ndarray) -> dict[str, str]:
    paths = defaultdict(list)
    for color, segment in zip(colors.tolist(), segments, strict=True):
        paths[color].append(segment)
    return {color: "".join(path) for color, path in paths.items()}
