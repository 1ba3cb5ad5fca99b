"""The tables that ``platewise apply`` writes."""

import logging
from pathlib import Path

import numpy as np
import polars as pl

from platewise import write_table
from platewise.models import Cells, Inputs, Trained
from platewise.profiles import iterate_blocks

from .aggregation import compute_state_fractions
from .cells import PLATE, TIME, WELL, read_shapes
from .classifier import Classifier
from .latent import LatentSpace
from .settings import ClassifierApplySettings

log = logging.getLogger(__name__)

LATENT_COLUMNS = ["Latent_0", "Latent_1", "Latent_Valid", "Latent_Error"]


def apply_latent(trained: Trained, inputs: Inputs, out: Path, compartment: str) -> Path:
    """Write the input's cells with `LATENT_COLUMNS`, and return the path of the table."""
    cells, space = read_shapes(inputs, trained.preprocessing["columns"], compartment), LatentSpace(trained)
    values = np.empty((len(cells.values), len(LATENT_COLUMNS)))
    for rows in iterate_blocks(len(values), max(64, cells.values.shape[1])):
        scaled = space.scale_features(cells.values[rows])
        latent = space.encode(scaled)
        errors = abs(space.decode(latent) - scaled).mean(1)
        values[rows] = np.column_stack([latent, space.compute_bound_violation(latent), errors])
    outputs = pl.DataFrame(values, LATENT_COLUMNS, orient="row").fill_nan(None)
    outputs = outputs.with_columns(pl.col("Latent_Valid") <= 0)
    log.info(
        "%d of %d cells are in the valid region. The mean reconstruction error is %.3g.",
        outputs["Latent_Valid"].sum(),
        len(outputs),
        outputs["Latent_Error"].mean() or np.nan,
    )
    return write_table(_append_outputs(cells, outputs, out), out, name="latents")


def apply_classifier(trained: Trained, inputs: Inputs, out: Path, settings: ClassifierApplySettings) -> Path:
    """Write each cell's phenotype and probabilities, and each well's fractions. Return the first path."""
    cells = read_shapes(inputs, trained.preprocessing["columns"], settings.compartment)
    classifier = Classifier(trained)
    usable = cells.select_usable_cells()
    probabilities = classifier.predict_probabilities(cells.values)
    states = classifier.assign_states(probabilities, settings.confidence)
    outputs = pl.DataFrame(
        probabilities, [f"Probability_{name}" for name in classifier.classes], orient="row"
    )
    outputs.insert_column(0, pl.Series("Phenotype", [*classifier.states, None]).gather(states))
    path = write_table(_append_outputs(cells, outputs.fill_nan(None), out), out, name="phenotypes")

    groups = usable.compute_group_indices(PLATE, WELL, TIME)
    metadata = usable.table.select("^Metadata_.*$").drop("^Metadata_(QC_.*|CellCount)$")
    first_rows = np.unique(groups, return_index=True)[1]
    well_metadata = [
        column[first_rows] for column in metadata if column.eq_missing(column[first_rows[groups]]).all()
    ]
    fractions = compute_state_fractions(classifier.states, states[cells.is_usable], groups)
    fractions_path = write_table(
        pl.DataFrame([*well_metadata, *fractions]), path.with_suffix(f".shares{path.suffix}")
    )
    log.info("The phenotype fractions of each well are in %s", fractions_path.name)
    return path


def _append_outputs(cells: Cells, outputs: pl.DataFrame, out: Path) -> pl.DataFrame:
    """Append `outputs` to the input table. For parquet, parse the numeric columns that were read as text."""
    if missing_count := outputs.to_series().null_count():
        log.warning(
            "%d of %d cells have a missing input value, so their outputs are null.",
            missing_count,
            len(outputs),
        )
    table = cells.table.drop(pl.selectors.by_name(outputs.columns, require_all=False))
    if out.suffix.lower() not in (".csv", ".tsv"):
        table = pl.DataFrame([_parse_numeric_column(column) for column in table])
    return table.hstack(outputs)


def _parse_numeric_column(column: pl.Series) -> pl.Series:
    """Cast a text column to numbers, unless it is metadata or contains identifiers such as 007."""
    if column.dtype == pl.String and not column.name.startswith("Metadata_"):
        text = column.str.strip_chars().replace("", None)
        for numbers in (text.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64)):
            if numbers.null_count() == text.null_count() and not text.str.contains(r"^0\d|^\d{19,}$").any():
                return numbers
    return column
