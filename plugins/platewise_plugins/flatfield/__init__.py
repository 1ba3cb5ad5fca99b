"""Flat-field correction, which removes the shading that all sites of a plate share."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import override

import numpy as np
from pydantic import Field

import platewise
from platewise import Fit, Frame, Layout


class FlatField(platewise.Corrector):
    """Corrects spatial variation in the gain and background of each stain."""

    name = "flatfield"
    fit_scope = "plate"
    sample_size = 64

    channels: tuple[str, ...] | None = None
    """The channels to correct. The default is all except transmitted light."""
    min_sites: int = Field(12, ge=4, le=sample_size)
    """The minimum number of sampled sites of one image size that is needed to estimate their shading."""
    vendor: bool = Field(True, exclude_if=lambda value: value)
    """Whether to first apply the shading and channel registration that the microscope's files state."""

    @override
    def verify(self, layout: Layout) -> None:
        layout.select_channels(self.channels)

    @override
    def survey(self, frame: Frame) -> Mapping[str, np.ndarray]:
        from .estimation import sample_pixels

        samples = [sample_pixels(frame.images[name]) for name in frame.layout.select_channels(self.channels)]
        survey = {"shape": np.array(frame.shape), "samples": np.array(samples)}
        if self.vendor and frame.layout.calibration:
            from .vendor import survey_calibration

            survey |= survey_calibration(frame)
        return survey

    @override
    def fit(self, surveys: Sequence[Mapping[str, np.ndarray]], layout: Layout) -> Fit:
        surveys_by_size = defaultdict(list)
        for survey in surveys:
            surveys_by_size[_format_size(survey["shape"])].append(survey)
        arrays: dict[str, np.ndarray] = {}
        summaries, vendor_summaries = [], []
        names = layout.select_channels(self.channels)
        for size, sites in surveys_by_size.items():
            prefix = f"at {size} pixels, " if len(surveys_by_size) > 1 else ""
            shadings: dict[str, np.ndarray] = {}
            if self.vendor and layout.calibration:
                from .vendor import fit_vendor_registration, fit_vendor_shading

                shadings, shading_summaries = fit_vendor_shading(sites, layout, names)
                matrices, registration_summaries = fit_vendor_registration(sites, layout)
                arrays |= {f"{name} {size} matrix": matrix for name, matrix in matrices.items()}
                vendor_summaries += [prefix + text for text in shading_summaries + registration_summaries]
            estimates, summary = self._estimate_shadings(sites, names, shadings)
            arrays |= {f"{name} {size}": shading for name, shading in (shadings | estimates).items()}
            summaries.append(prefix + summary)
        summary = f"Flat field: {'; '.join(summaries) or 'skipped, since no site is usable'}."
        if vendor_summaries:
            summary = f"Microscope calibration: {'; '.join(vendor_summaries)}. {summary}"
        return Fit(arrays, summary)

    def _estimate_shadings(
        self,
        sites: Sequence[Mapping[str, np.ndarray]],
        names: Sequence[str],
        vendor_shadings: Mapping[str, np.ndarray],
    ) -> tuple[dict[str, np.ndarray], str]:
        """Return the significant estimates, which include `vendor_shadings`, and a summary."""
        from .estimation import estimate_shading
        from .vendor_shading import refine_shading

        if len(sites) < self.min_sites:
            return {}, f"skipped, since {len(sites)} sites are fewer than min_sites={self.min_sites}"
        shadings, summaries = {}, []
        for index, name in enumerate(names):
            samples, prior = np.array([site["samples"][index] for site in sites]), vendor_shadings.get(name)
            shading = estimate_shading(samples) if prior is None else refine_shading(samples, prior)
            if shading is None:
                summaries.append(f"{name} not corrected{'' if prior is None else ' further'}")
            else:
                shadings[name], falloff = shading, 1 - shading[0].min() / shading[0].max()
                summaries.append(
                    f"{name} gain falls by {falloff:.0%}" if falloff else f"{name} background only"
                )
        if not shadings:
            return {}, f"skipped, since {len(sites)} sites show no significant shading"
        return shadings, f"from {len(sites)} sites, {', '.join(summaries)}"

    @override
    def correct(self, frame: Frame, fit: Fit) -> Mapping[str, np.ndarray]:
        from .correction import remove_shading

        images = {}
        for name in frame.layout.channels:
            key = f"{name} {_format_size(frame.shape)}"
            if key in fit.arrays:
                images[name] = remove_shading(frame.images[name], fit.arrays[key])
            if f"{key} matrix" in fit.arrays:
                from .registration import warp_image

                images[name] = warp_image(images.get(name, frame.images[name]), fit.arrays[f"{key} matrix"])
        return images


def _format_size(shape: Sequence[int] | np.ndarray) -> str:
    return f"{shape[0]}x{shape[1]}"


@platewise.hookimpl
def platewise_correctors() -> Sequence[type[platewise.Corrector]]:
    return [FlatField]
