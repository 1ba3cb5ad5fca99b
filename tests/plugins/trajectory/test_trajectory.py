import numpy as np
import polars as pl
import pytest
from scipy.stats import spearmanr

import platewise
from platewise.testing import check_steps
from platewise_plugins.trajectory import Trajectory


def write_bifurcation(path, seed, count=600):
    """Write cells on a path that splits into two branches at time 0.5. Return their times and branches."""
    rng = np.random.default_rng(seed)
    time, branch = rng.random(count), rng.choice([-1, 1], count)
    points = np.column_stack([time, branch * (time - 0.5).clip(0)]) + rng.normal(0, 0.015, (count, 2))
    stage = np.where(time < 0.05, "start", "later")
    table = pl.DataFrame({"Metadata_Stage": stage, "Latent_0": points[:, 0], "Latent_1": points[:, 1]})
    table.write_csv(path)
    return time, branch


@pytest.mark.parametrize(("method", "module"), [("paga", "scanpy"), ("stavia", "pyVIA")])
def test_recovers_pseudotime_and_both_lineages_on_new_cells(tmp_path, method, module):
    try:
        platewise.require_extra(module, method, method)
    except platewise.SettingError as error:
        pytest.skip(str(error))
    write_bifurcation(tmp_path / "train.csv", 0)
    time, branch = write_bifurcation(tmp_path / "new.csv", 1)
    settings = {"root": "Stage=start", "columns": "Latent_*", "method": method}
    model = platewise.train(
        "trajectory", tmp_path / "train.csv", out=tmp_path / "model", settings=settings
    ).folder
    cells = pl.read_parquet(platewise.apply(model, tmp_path / "new.csv", out=tmp_path))
    assert spearmanr(cells["Pseudotime"], time)[0] > 0.9
    lineages = cells.select("^Lineage_.*$").to_numpy()
    assert lineages.shape[1] == 2
    assert abs(np.corrcoef(lineages.argmax(axis=1)[time > 0.75], branch[time > 0.75])[0, 1]) > 0.95
    assert "Pseudotime by Stage" in platewise.explain(model, tmp_path / "new.csv", out=tmp_path).read_text()


def test_passes_the_contract_check_when_root_column_has_too_many_groups(tmp_path):
    time, _ = write_bifurcation(tmp_path / "cells.csv", 0, 200)
    table = pl.read_csv(tmp_path / "cells.csv").with_columns(
        Metadata_Frame=(40 * time).astype(int), Latent_2=time**2
    )
    table.write_csv(tmp_path / "cells.csv")
    check_steps(Trajectory(root="Frame=0", columns=("Latent_*",)), inputs=[tmp_path / "cells.csv"])


@pytest.mark.parametrize(
    ("count", "settings", "message"),
    [
        (30, {}, "needs at least 50 usable rows"),
        (200, {"root": "Stage=begin"}, "No well matches"),
        (200, {"columns": "Z*"}, "no feature"),
    ],
)
def test_rejects_invalid_input(tmp_path, count, settings, message):
    write_bifurcation(tmp_path / "cells.csv", 0, count)
    all_settings = {"root": "Stage=start", "columns": "Latent_*", **settings}
    with pytest.raises(platewise.PlatewiseError, match=message):
        platewise.train("trajectory", tmp_path / "cells.csv", out=tmp_path / "model", settings=all_settings)
