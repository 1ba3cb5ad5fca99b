"""What the screen report tells a screener, on tables of profiles and of single read-outs."""

import base64
import html
import json
import re

import numpy as np
import polars as pl
import pytest

import platewise
from platewise.profiles import simulate_profiles
from platewise.report import write_screen_report
from platewise.report.profile_map import compute_map_coordinates

DESIGN = {"negative": "Compound=DMSO", "treatment": "Compound"}
COMPOUND = pl.col("Metadata_Compound")


def read_section(results, title=None):
    """Return the HTML of a section, or of the summary above the first section."""
    parts = re.split(r"<h2[^>]*>(.*?)</h2>", results.report.read_text().partition("<main")[2])
    return html.unescape(parts[0] if title is None else parts[parts.index(title) + 1])


def read_figure_text(section):
    figures = re.findall(r"svg\+xml;base64,([\w+/=]+)", section)
    return html.unescape("".join(base64.b64decode(figure).decode() for figure in figures))


def read_points(section):
    """Return the position of each point of the first figure, by its tooltip."""
    points = json.loads(re.search(r'application/json">(.*?)</script>', section)[1])
    return {name: (x, y) for x, y, name in points}


def test_summary_names_toxic_hits_and_controls(tmp_path):
    table = simulate_profiles(24 * ["DMSO"] + 6 * ["a", "b", "inert"], effects={"a": 8, "b": 8}, features=30)
    counts = pl.when(COMPOUND.is_in(["a", "b"]) | (pl.int_range(pl.len()) < 2)).then(30).otherwise(100)
    summary = read_section(
        platewise.screen(table.with_columns(Metadata_CellCount=counts), out=tmp_path, **DESIGN)
    )
    assert "2 hits among 3 treatments, at a false discovery rate of 5%. All 2 are toxic." in summary
    assert "below 50%: 2 hits and 2 of 24 negative control wells." in summary
    for well in table["Metadata_Well"][:2]:
        assert f"P001 {well} (30%)" in summary


def test_map_draws_controls_and_inactive_treatments_at_equal_radii(tmp_path):
    table = simulate_profiles(14 * ["DMSO"] + [f"c{number}" for number in range(14)], features=400)
    points = read_points(read_section(platewise.screen(table, out=tmp_path, **DESIGN), "Profile map"))
    positions, is_control = np.array([*points.values()]), np.char.startswith([*points], "P001")
    # Both groups lie on one circle, whose center solves a linear system.
    positions *= 11.5, 6.6
    terms = np.column_stack([2 * positions, np.ones(len(positions))])
    center = np.linalg.lstsq(terms, (positions**2).sum(axis=1))[0][:2]
    radii = np.linalg.norm(positions - center, axis=1)
    assert np.median(radii[is_control]) == pytest.approx(np.median(radii[~is_control]), rel=0.2)
    assert np.ptp(positions[is_control], axis=0).max() > np.median(radii)


def test_map_separates_phenotypes_and_orders_distances():
    random = np.random.default_rng(0)
    labels = np.arange(400) % 6
    profiles = 3 * random.normal(size=(6, 50))[labels] + random.normal(size=(400, 50))
    distances = random.uniform(1, 20, 400)
    x, y = compute_map_coordinates(profiles, distances)
    np.testing.assert_equal(np.argsort(np.hypot(x, y)), np.argsort(distances))
    cosines = np.cos(np.arctan2(y, x)[:, None] - np.arctan2(y, x))
    is_same = labels[:, None] == labels
    assert cosines[is_same].min() > cosines[~is_same].max()


@pytest.mark.parametrize("readout", ["Cells_Simulated_3", "Distance"])
def test_separation_plot_shows_variable_of_z_prime(tmp_path, readout):
    table = simulate_profiles(12 * ["DMSO"] + 6 * ["plus"], effects={"plus": 8}, features=4)
    settings = {"separation.readout": readout}
    results = platewise.screen(table, out=tmp_path, positive="Compound=plus", settings=settings, **DESIGN)
    section = read_section(results, "Controls")
    assert f"Z' is computed on {readout}." in section
    assert "Control axis" not in read_figure_text(section)
    if readout == "Distance":
        x = [read_points(section)[f"P001 {well}"][0] for well in table["Metadata_Well"]]
        assert np.corrcoef(x, results.well_scores()["Distance"])[0, 1] > 0.9999


def build_readout_table():
    doses = np.logspace(-3, 2, 8)
    table = simulate_profiles(
        16 * ["DMSO"] + 8 * ["plus"] + 8 * ["drug"] + 8 * ["inert"], plates=2, features=1
    )
    signal = np.tile(
        np.concatenate([np.ones(16), np.full(8, 0.1), 1 - 0.9 * doses / (doses + 0.3), np.ones(8)]), 2
    )
    return table.select("^Metadata_(Plate|Well|Compound)$").with_columns(
        Metadata_Dose=np.tile(np.concatenate([np.ones(24), doses, doses]), 2),
        Signal=1000 * np.random.default_rng(0).normal(signal, 0.02),
    )


def test_readout_report_draws_threshold_z_prime_and_ic50(tmp_path):
    table = build_readout_table()
    results = platewise.screen(
        table.with_columns(Metadata_Line=pl.col("Metadata_Plate").replace({"P001": "x", "P002": "y"})),
        out=tmp_path,
        readout="Signal",
        positive="Compound=plus",
        dose="Dose",
        within="Line",
        exclude=f"P001:{table['Metadata_Well'][0]}",
        settings={"readouts.metric": "PercentInhibition", "readouts.threshold": 50},
        **DESIGN,
    )
    summary = read_section(results)
    assert "2 hits among 4 treatments on Signal, at a threshold of 50 (% inhibition)." in summary
    assert "Each Line is compared with its own controls: x; y." in summary
    assert "Excluded 1 well" in summary
    assert "threshold (50)" in read_figure_text(read_section(results, "Read-outs"))
    for z_prime in results.plates()["ZPrime"]:
        assert f"Z' = {z_prime:.3g}" in read_figure_text(read_section(results, "Controls"))
    for ic50 in results.hits().filter("Hit", Role="treatment")["IC50"]:
        assert f"IC50 {ic50:.3g}" in read_figure_text(read_section(results, "Dose curves"))
    assert "Profile map" not in results.report.read_text()


def test_cell_count_report_does_not_warn_of_measured_effect(tmp_path):
    table = build_readout_table().filter(COMPOUND != "drug").rename({"Signal": "Metadata_CellCount"})
    summary = read_section(platewise.screen(table, out=tmp_path, **DESIGN))
    assert "1 hit among 2 treatments on CellCount" in summary
    assert "specific effect" not in summary


def test_failed_wells_and_undecided_treatments_are_marked(tmp_path):
    table = simulate_profiles(12 * ["DMSO"] + 3 * ["a", "b"], features=1)
    results = platewise.screen(table, out=tmp_path, report=False, **DESIGN)
    for name, status in (("hits", "confounded with position"), ("well_scores", "possibly failed well")):
        statuses = pl.when(COMPOUND == "a").then(pl.lit(status)).otherwise("Status")
        results.table(name).with_columns(Status=statuses).write_parquet(tmp_path / f"{name}.parquet")
    write_screen_report(results)
    assert "Undecided (confounded with position): a." in read_section(results)
    assert "undecided" in read_figure_text(read_section(results, "Overview"))
    assert "failed or possibly failed well" in read_section(results, "Plates")
