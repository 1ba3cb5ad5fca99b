"""The page that ``platewise explain`` writes for a shape-classifier model."""

import numpy as np

from platewise.models import Inputs, Trained
from platewise.report import Page

from .aggregation import compute_state_fractions
from .cells import group_by_treatment, read_shapes
from .classifier import Classifier
from .settings import ClassifierApplySettings

MAX_BARS = 40
METRIC_LABELS = {
    "accuracy": "Accuracy",
    "in_transition": "In transition",
    "confident_accuracy": "Accuracy of confident predictions",
}


def explain_classifier(
    page: Page, trained: Trained, inputs: Inputs, settings: ClassifierApplySettings
) -> None:
    """Add the phenotype fractions of each treatment, and the validation results, to `page`."""
    classifier = Classifier(trained)
    cells = read_shapes(inputs, trained.preprocessing["columns"], settings.compartment).select_usable_cells()
    states = classifier.assign_states(classifier.predict_probabilities(cells.values), settings.confidence)
    treatments, groups = group_by_treatment(cells, settings.treatment)
    cell_counts, *columns = compute_state_fractions(classifier.states, states, groups)
    fractions = dict(zip(classifier.states, columns, strict=True))

    page.section(
        "Phenotypes",
        f"Time points are pooled. A cell is in transition if no probability exceeds {settings.confidence}.",
    )
    rows = np.sort(np.argsort(-cell_counts.to_numpy(), kind="stable")[:MAX_BARS])
    caption = f"The {MAX_BARS} treatments with the most cells." if len(treatments) > MAX_BARS else ""
    with page.figure(caption, size=(8, 1.2 + 0.28 * len(rows))) as figure:
        axes, left = figure.subplots(), np.zeros(len(rows))
        for index, (state, column) in enumerate(fractions.items()):
            widths = column.fill_null(0).to_numpy()[rows]
            color = f"C{index}" if state in classifier.classes else "0.75"
            axes.barh(range(len(rows)), widths, left=left, color=color, label=state)
            left += widths
        axes.set(xlim=(0, 1), xlabel="Fraction of cells", ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), [treatments[row] for row in rows])
        figure.legend(loc="outside upper center", ncols=6)
    state_columns = {state: column.to_list() for state, column in fractions.items()}
    page.table({"Treatment": treatments, "Cells": cell_counts.to_list(), **state_columns})

    if confusion := trained.validation.get("confusion"):
        page.section(
            "Validation", f"Measured on held-out {trained.validation['held_out']} of the training input."
        )
        page.facts(
            {
                label: f"{value:.1%}"
                for key, label in METRIC_LABELS.items()
                if (value := trained.validation[key]) is not None
            }
        )
        predicted = {
            f"Predicted {name}": [row[index] for row in confusion]
            for index, name in enumerate(classifier.classes)
        }
        page.table({"Label": classifier.classes, **predicted})
