"""Simulation of a screening plate: its treatments, its OME-Zarr images and its plate map."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ..plates import PlateWriter, format_well, get_well_position, parse_well
from .field import CHANNELS, UNTREATED, Artifact, Phenotype, simulate_field
from .writing import prepare_plate_directory, write_platemap

DEMO_EC50 = 0.5
"""The EC50 of the demo compound ``Titrazole``, in micromolar."""
_DEMO_ARTIFACTS: Mapping[tuple[str, int], Artifact] = {("C07", 2): "blur", ("F12", 2): "debris"}
_WELL_VARIATION = 0.02


@dataclass(frozen=True)
class Treatment:
    """The compound in a well and its effect on the cells."""

    compound: str
    """The compound name in the plate map."""
    phenotype: Phenotype = UNTREATED
    """The effect on the cells. It does not depend on `dose`."""
    dose: float = 10.0
    """The concentration in micromolar."""
    control: Literal["negative", "positive", ""] = ""
    """The control type, or an empty string for a test compound."""


DMSO = Treatment("DMSO", dose=0.0, control="negative")
"""The negative control, which has no effect on cells."""


@dataclass(frozen=True)
class SimulatedPlate:
    """A simulated plate on disk and its ground truth. Site keys are (well, site number from 1)."""

    path: Path
    """The OME-Zarr plate."""
    platemap: Path
    """The plate map, a CSV file."""
    layout: Mapping[str, Treatment]
    """The treatment of each well."""
    cell_counts: Mapping[tuple[str, int], int]
    """The number of cells in each site, including cells on the border."""
    artefacts: Mapping[tuple[str, int], Artifact]
    """The artifact of each site that has one."""
    labels: Mapping[tuple[str, int], Mapping[str, np.ndarray]]
    """The label images of each site, by compartment. Empty unless ``keep_labels=True``."""

    @property
    def actives(self) -> set[str]:
        """The compounds that change the phenotype, excluding controls."""
        return {
            treatment.compound
            for treatment in self.layout.values()
            if treatment.phenotype != UNTREATED and not treatment.control
        }


def build_demo_layout() -> dict[str, Treatment]:
    """Build the 96-well layout of the demo plate.

    It has 24 wells of DMSO, 8 wells of a positive control, 10 fictitious compounds in 4 wells each (3 are
    active, 1 is lethal and 6 are inert), and a series of 8 doses in 3 wells each.

    Returns
    -------
    dict[str, Treatment]
        The treatment of each well. Every call returns the same layout.
    """
    positive = Phenotype(nucleus_size=1.25, cell_size=1.2, texture=1.5, agp=1.4, mito=0.6, survival=0.8)
    actives = {
        "Roundamycin": Phenotype(cell_size=0.75, elongation=0.2, agp=1.6),
        "Mitobrightin": Phenotype(mito=2.0, er=0.7),
        "Nucleolinib": Phenotype(nucleoli=0.15, rna=0.65, nucleus_size=0.85),
        "Lethalin": Phenotype(survival=0.04, nucleus_size=0.7, cell_size=0.5, elongation=0.1, dna=1.8),
    }
    titrated = Phenotype(er=1.9, texture=1.6, elongation=1.8)
    compounds = [Treatment(*active) for active in actives.items()]
    compounds += [Treatment(f"Inert-{number}") for number in range(1, 7)]
    dose_series = [
        Treatment("Titrazole", titrated.scaled(dose / (dose + DEMO_EC50)), dose)
        for dose in (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
    ]
    treated = 4 * compounds + 3 * dose_series + 8 * [Treatment("Referencin", positive, control="positive")]
    shuffled = (treated[index] for index in np.random.default_rng(0).permutation(len(treated)))
    return {
        format_well(row, column): DMSO if column in (1, 7, 12) else next(shuffled)
        for row in range(1, 9)
        for column in range(1, 13)
    }


def simulate_plate(
    path: str | Path,
    *,
    layout: Mapping[str, Treatment] | None = None,
    wells: Iterable[str] | None = None,
    sites: int = 2,
    size: int | tuple[int, int] = 256,
    cells: int | None = None,
    seed: int = 0,
    vignette: float = 0.25,
    artefacts: Mapping[tuple[str, int], Artifact] | None = None,
    keep_labels: bool = False,
) -> SimulatedPlate:
    """Write a simulated Cell Painting plate and its plate map.

    The pixels of a site do not depend on which other wells are written.

    Parameters
    ----------
    path
        The directory of the OME-Zarr plate. The plate map is written next to it as ``<name>.platemap.csv``.
    layout
        The treatment of each well. If None, use `build_demo_layout`.
    wells
        The wells to write. A well that is not in `layout` gets `DMSO`. If None, write all wells of `layout`.
    sites
        The number of sites per well.
    size
        The side length of a site, or its height and width, in pixels.
    cells
        The mean number of untreated cells per site. If None, cells cover about half of a site.
    seed
        The seed of the random number generator.
    vignette
        The fraction of the intensity that is lost in the corners, from 0 to 1.
    artefacts
        The artifact for each (well, site number from 1). If `artefacts`, `layout` and `wells` are all None,
        one site is blurred and one has debris. Otherwise only the listed sites have artifacts.
    keep_labels
        Whether to return the ground-truth label images.

    Returns
    -------
    SimulatedPlate
        The paths and the ground truth.

    Raises
    ------
    InputError
        If a well name is invalid, or if `path` exists and is neither an empty directory nor a simulated
        plate.
    """
    if artefacts is None:
        artefacts = _DEMO_ARTIFACTS if layout is None and wells is None else {}
    artefacts = {(parse_well(well), site): kind for (well, site), kind in artefacts.items()}
    layout = {
        parse_well(well): treatment
        for well, treatment in (build_demo_layout() if layout is None else layout).items()
    }
    if wells is not None:
        layout = {well: layout.get(well, DMSO) for well in map(parse_well, wells)}

    path = prepare_plate_directory(path)
    writer = PlateWriter(path, CHANNELS, pixel_size=1.0, bit_depth=16)
    writer.write_plate(layout)
    cell_counts, labels = {}, {}
    for well, treatment in layout.items():
        well_seed = [seed, *get_well_position(well)]
        rng = np.random.default_rng(well_seed)
        factors = np.array(astuple(treatment.phenotype))
        factors *= rng.lognormal(0, _WELL_VARIATION, len(factors))
        for site in range(1, sites + 1):
            field = simulate_field(
                seed=[*well_seed, site],
                size=size,
                cells=cells,
                phenotype=Phenotype(factors[0] * rng.lognormal(0, 0.1), *factors[1:]),
                vignette=vignette,
                artefact=artefacts.get((well, site)),
            )
            writer.write_frame(well, site, 0, field.images.values())
            writer.write_image(well, site, field.images["DNA"].shape)
            cell_counts[well, site] = int(field.labels["Nuclei"].max())
            if keep_labels:
                labels[well, site] = field.labels
        writer.write_well(well, range(1, sites + 1))

    rows = (
        [well, treatment.compound, treatment.dose, treatment.control] for well, treatment in layout.items()
    )
    platemap = write_platemap(path, ["Well", "Compound", "Dose", "Control"], rows)
    written_artifacts = {site: kind for site, kind in artefacts.items() if site in cell_counts}
    return SimulatedPlate(path, platemap, layout, cell_counts, written_artifacts, labels)
