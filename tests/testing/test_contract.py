import os

import numpy as np
import pytest

import platewise
from platewise.profiles import Normalizer, compute_column_mean
from platewise.testing import ContractError, check_steps


class Faulty(platewise.Featurizer):
    """Violates the contract in the way that `fault` selects."""

    name = "faulty"
    fault: str

    def columns(self, layout):
        return {"Cytoplasm": "Value" if self.fault == "bare name" else ["Value"]}

    def measure(self, frame, fit):
        cells = frame.objects("Cytoplasm")
        values = cells.area.astype(float)
        match self.fault:
            case "columns":
                return {"Cytoplasm": np.ones((len(cells), 2))}
            case "no return":
                return None
            case "one pixel":
                values = np.array([1 / (int(area) - 1) for area in cells.area if area != 0])
            case "empty":
                values /= values.max()
            case "ids":
                values = np.bincount(frame.labels["Cytoplasm"].ravel(), minlength=99)[1 : len(cells) + 1]
            case "random":
                values += np.random.default_rng().random()
            case "image":
                frame.images["DNA"][:] *= 2
            case "intensities":
                frame.intensities("Cytoplasm", "ER").sort()
        return {"Cytoplasm": values[:, None]}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("columns", r"must return \(objects, columns\)"),
        ("no return", "dict of arrays by compartment, not NoneType"),
        ("bare name", "list of columns for each compartment"),
        ("one pixel", "ZeroDivisionError.*one pixel"),
        ("empty", "an empty compartment"),
        ("ids", "Cytoplasm_Value changes when the objects are renumbered"),
        ("random", "a different result on a second run, for Cytoplasm_Value"),
        ("image", "writes to a read-only input"),
        ("intensities", "writes to a read-only input"),
    ],
)
def test_reports_featurizer_violation(fault, message):
    with pytest.raises(ContractError, match=f"The featurizer 'faulty' violates the contract.*{message}"):
        check_steps(Faulty(fault=fault))


def test_reports_different_result_on_worker(tmp_path):
    (tmp_path / "process_dependent.py").write_text(
        f"""
import os, numpy, platewise

class ProcessDependent(platewise.Featurizer):
    "Depends on its process."
    name = "process_dependent"
    def columns(self, layout):
        return {{"Cells": ["InParent"]}}
    def measure(self, frame, fit):
        return {{"Cells": numpy.full((len(frame.objects("Cells")), 1), os.getpid() == {os.getpid()})}}

@platewise.hookimpl
def platewise_featurizers():
    return [ProcessDependent]
"""
    )
    step = platewise.load_recipe(settings={"plugins": [str(tmp_path / "process_dependent.py")]}).step(
        "featurizer", "process_dependent"
    )
    with pytest.raises(ContractError, match="a different result on a worker, for Cells_InParent"):
        check_steps(step)


class FaultyNormalizer(Normalizer):
    """Violates the contract in the way that `fault` selects."""

    name = "faulty"
    is_featurewise = True
    fault: str

    def fit(self, values, plates, reference):
        center = compute_column_mean(values if self.fault == "all rows" else values[reference])
        match self.fault:
            case "dict":
                return {"center": center}
            case "reserved name":
                return platewise.Fit({"gains": center})
            case "strings":
                return platewise.Fit({"center": center.astype(str)})
            case "axis":
                return platewise.Fit({"center": center[:, None]})
            case "writes in fit":
                values -= center
        return platewise.Fit({"center": center})

    def transform(self, values, plates, fit):
        result = values - fit.arrays["center"]
        match self.fault:
            case "shape":
                return result[:, 1:]
            case "other rows":
                return values - compute_column_mean(values)
            case "other features":
                return result - compute_column_mean(result.T)[:, None]
            case "infinity":
                return np.where(result == 0, np.inf, result)
            case "writes in transform":
                values[:, 1] = 0
                return values - fit.arrays["center"]
        return result


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("dict", "returned dict from fit"),
        ("reserved name", "'gains', which the sphering uses"),
        ("strings", "Only real numbers are stored"),
        ("axis", "last axis must index the 12 features"),
        ("writes in fit", "read-only"),
        ("shape", r"returned shape \(60, 11\)"),
        ("other rows", "depends on the other rows"),
        ("other features", "depends on other features"),
        ("all rows", "reads rows outside the reference"),
        ("infinity", "returns infinity"),
        ("writes in transform", "modified the values"),
    ],
)
def test_reports_normalizer_violation(fault, message):
    with pytest.raises(ContractError, match=f"The normalizer 'faulty' violates the contract.*{message}"):
        check_steps(FaultyNormalizer(fault=fault))


def test_rejects_step_class():
    with pytest.raises(ContractError, match=r"Pass MyStep\(\)"):
        check_steps(Faulty)
