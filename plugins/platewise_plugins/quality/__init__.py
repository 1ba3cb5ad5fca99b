"""Quality control: blur, saturation and debris in sites, and segmentation failures in cells."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, override

import numpy as np
from pydantic import Field

import platewise
from platewise import Fit, Frame, Layout, Verdict

from .cells import declare_cell_flags, find_flagged_cells

if TYPE_CHECKING:
    from .metrics import ChannelSummary

_METRICS = ("EdgeWidth", "Saturated", "Debris")
_DEBRIS_BRIGHTNESS = 2.0
"""The debris threshold, as a multiple of the typical cell brightness."""
_DEFAULT_MAX_BLUR, _DEFAULT_MAX_SATURATED = 1.6, 0.3
"""Also the lower bounds for a plate's median, because plates differ more than the sites of one plate."""
_NON_NUCLEAR_BLUR_FACTOR = 1.4
"""Scales the blur limit of non-nuclear stains, because treatments can smooth their texture."""
_MIN_SATURATED_FRACTION, _MIN_DEBRIS_FRACTION = 0.005, 0.003
"""Fractions of a site below which nothing is flagged, because a few dying cells can cover them."""
_MAX_STAINED_FRACTION = 1 / 6
"""Caps the stained fraction in the saturation limit, so that the limit does not grow in crowded sites."""
_FIBER_ASPECT_RATIO = 12
"""A region also counts with the area of a rectangle of the same length and this aspect ratio."""


class Quality(platewise.Check):
    """Flags sites whose blur, saturation or debris deviates from the plate's median or from a good image."""

    name = "quality"
    fit_scope = "plate"

    channels: tuple[str, ...] | None = None
    """The channels to check. The default is all except transmitted light."""
    max_blur: float = Field(_DEFAULT_MAX_BLUR, gt=1)
    """The maximum edge width of a site, as a multiple of the plate's median edge width, or of the width
    of a sharp image if most sites are out of focus."""
    max_saturated: float = Field(_DEFAULT_MAX_SATURATED, gt=0, le=1)
    """The maximum fraction of a site's stained pixels that may be at the top of the camera's range."""
    max_debris: float = Field(8.0, gt=0)
    """The maximum area of a very bright region, as a multiple of the median nucleus area."""

    @override
    def verify(self, layout: Layout) -> None:
        layout.select_channels(self.channels)

    @override
    def columns(self, layout: Layout) -> Sequence[str]:
        return [f"{metric}_{name}" for metric in _METRICS for name in layout.select_channels(self.channels)]

    @override
    def survey(self, frame: Frame) -> Mapping[str, np.ndarray]:
        from .focus import estimate_nuclear_diameter
        from .metrics import measure_stained_areas

        names, summaries = frame.layout.select_channels(self.channels), self._summarize_channels(frame)
        rows = [
            [summaries[name].level, summaries[name].edge_width, _compute_saturated_fraction(frame, name)]
            for name in names
        ]
        nuclear = summaries.get(frame.layout.nuclear or "")
        area = np.nan if nuclear is None else _compute_lower_median(measure_stained_areas(nuclear)).item()
        return {
            "channels": np.reshape(rows, (-1, 3)),
            "nucleus_area": np.array([area]),
            "nuclear_diameter": np.array([estimate_nuclear_diameter(nuclear, summaries.values())]),
        }

    @override
    def fit(self, surveys: Sequence[Mapping[str, np.ndarray]], layout: Layout) -> Fit:
        from .focus import estimate_sharp_width

        if not surveys:
            return Fit(summary="Quality: no site is usable, so blur and debris are not checked.")
        samples = {key: np.array([survey[key] for survey in surveys]) for key in surveys[0]}
        medians = {key: _compute_lower_median(values) for key, values in samples.items()}
        diameter = medians.pop("nuclear_diameter").item()
        summary = f"Quality: sites are compared with the medians of {len(surveys)} sampled sites."
        saturation_limit = max(self.max_saturated, _DEFAULT_MAX_SATURATED) * _MAX_STAINED_FRACTION
        for index, name in enumerate(layout.select_channels(self.channels)):
            is_nuclear, median_width = name == layout.nuclear, medians["channels"][index, 1]
            sharp_width = estimate_sharp_width(
                diameter, samples["channels"][:, index, 1] if is_nuclear else None
            )
            limit = _compute_blur_limit(max(self.max_blur, _DEFAULT_MAX_BLUR), sharp_width, is_nuclear)
            if median_width > limit and name not in layout.generated:  # a model's output is smooth in focus
                medians["channels"][index, 1] = sharp_width
                summary += (
                    f" Most are out of focus in {name}, so its reference edge width is {sharp_width:.1f} "
                    f"pixels instead of the median, {median_width:.1f}. To accept those sites, raise "
                    f"{self.name}.max_blur."
                )
            if medians["channels"][index, 2] > saturation_limit:
                medians["channels"][index, 2] = 0
                summary += f" Most are saturated in {name}. Select the stains with {self.name}.channels."
        return Fit(medians, summary)

    @override
    def check(self, frame: Frame, fit: Fit) -> Verdict:
        from .metrics import BLOCK_SIZE, estimate_cell_brightness, measure_bright_regions

        names = frame.layout.select_channels(self.channels)
        medians = fit.arrays.get("channels", np.full((len(names), 3), np.nan))
        pixel_count = frame.shape[0] * frame.shape[1]
        nucleus_area = np.fmax(fit.arrays.get("nucleus_area", np.array([np.nan])).item(), 64)
        summaries = self._summarize_channels(frame)
        nuclear = summaries.get(frame.layout.nuclear or "")
        values: dict[str, float] = {}
        flags = []
        for name, (median_level, reference_width, median_saturated) in zip(names, medians, strict=True):
            channel = summaries[name]
            if channel.edge_width > _compute_blur_limit(self.max_blur, reference_width, channel is nuclear):
                flags.append(f"blurred {name}")

            saturated = _compute_saturated_fraction(frame, name)
            stained = (
                np.count_nonzero(channel.signal > np.fmin(channel.level, 1) / 4) * BLOCK_SIZE**2 / pixel_count
            )
            saturation_limit = self.max_saturated * min(stained, _MAX_STAINED_FRACTION)
            if saturated > max(
                saturation_limit, _MIN_SATURATED_FRACTION, 3 * np.nan_to_num(median_saturated)
            ):
                flags.append(f"saturated {name}")

            debris_threshold = _DEBRIS_BRIGHTNESS * np.maximum(
                median_level, estimate_cell_brightness(channel, nuclear)
            )
            areas, lengths = measure_bright_regions(channel.signal, debris_threshold)
            max_area = self.max_debris * nucleus_area
            if np.any(
                (areas > max(max_area, _MIN_DEBRIS_FRACTION * pixel_count))
                | (lengths**2 > _FIBER_ASPECT_RATIO * max_area)
            ):
                flags.append(f"debris in {name}")
            metric_values = (channel.edge_width, saturated, areas.max(initial=0) / pixel_count)
            values |= {
                f"{metric}_{name}": value for metric, value in zip(_METRICS, metric_values, strict=True)
            }
        return Verdict(values, flags)

    @override
    def cell_flags(self, layout: Layout) -> Mapping[str, bool]:
        return declare_cell_flags(layout)

    @override
    def flag_cells(self, frame: Frame, fit: Fit) -> Mapping[str, np.ndarray]:
        return find_flagged_cells(frame)

    def _summarize_channels(self, frame: Frame) -> dict[str, ChannelSummary]:
        """Summarize the selected channels and the nuclear stain."""
        from .metrics import summarize_channel

        return {
            name: summarize_channel(frame.images[name], 1 / frame.camera_max)
            for name in {*frame.layout.select_channels(self.channels), frame.layout.nuclear}
            if name is not None
        }


def _compute_blur_limit(max_blur: float, reference_width: float, is_nuclear: bool) -> float:
    return max_blur * reference_width * (1 if is_nuclear else _NON_NUCLEAR_BLUR_FACTOR)


def _compute_saturated_fraction(frame: Frame, channel: str) -> float:
    return float(np.count_nonzero(frame.raw(channel) == 1) / frame.raw(channel).size)


def _compute_lower_median(values: np.ndarray) -> np.ndarray:
    """Return the lower median along axis 0, ignoring NaN. Artifacts raise values, so the lower is safer."""
    sorted_values = np.sort(np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)]), axis=0)
    middle = (np.count_nonzero(~np.isnan(sorted_values), axis=0, keepdims=True) - 1) // 2
    median: np.ndarray = np.take_along_axis(sorted_values, middle, axis=0)[0]
    return median


@platewise.hookimpl
def platewise_checks() -> Sequence[type[platewise.Check]]:
    return [Quality]
