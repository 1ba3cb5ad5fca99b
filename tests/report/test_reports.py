import json
import re
import shutil

import polars as pl
import pytest

import platewise
from platewise.plates import format_well
from platewise.profiles import ScreenResults, simulate_profiles
from platewise.report import write_run_report, write_screen_report
from platewise.testing import DMSO, Phenotype, Treatment, simulate_plate

MARKUP = "<img src=x onerror=alert(1)>$^$"
DESIGN = {"negative": "Compound=DMSO", "treatment": "Compound"}


def read_page_text(path):
    html = re.sub(r"(?s)<(script|style).*?</\1>", "", path.read_text())
    return " ".join(re.sub(r"<[^>]*>", " ", html).split())


@pytest.fixture(scope="module")
def run_results(tmp_path_factory):
    """The results of 18 small wells. A02 is blurred, and A03 has corrupt chunks."""
    directory = tmp_path_factory.mktemp("report")
    treatments = 10 * [DMSO] + 5 * [Treatment(MARKUP, Phenotype(mito=3))]
    treatments += 3 * [Treatment("Poison", Phenotype(survival=0))]
    layout = {
        format_well(1 + index // 9, 1 + index % 9): treatment for index, treatment in enumerate(treatments)
    }
    plate = simulate_plate(
        directory / "P1.zarr", layout=layout, sites=1, size=192, artefacts={("A02", 1): "blur"}
    )
    chunks = [
        path for path in (plate.path / "A").glob("*3/*/0/**/*") if path.is_file() and path.name.isdigit()
    ]
    for chunk in chunks:
        chunk.write_bytes(b"damaged")
    settings = {"featurizers": "intensity"}
    platewise.run(plate.path, out=directory / "out", platemap=plate.platemap, settings=settings, workers=1)
    return platewise.PlateResults(directory / "out" / "P1")


@pytest.fixture(scope="module")
def screen_results(run_results):
    return platewise.screen(run_results.folder, out=run_results.folder.parents[1] / "screen", **DESIGN)


def copy_results(run_results, directory, edit_record):
    shutil.copytree(run_results.folder, directory)
    record = json.loads((directory / "run.json").read_text())
    edit_record(record)
    (directory / "run.json").write_text(json.dumps(record))
    return platewise.PlateResults(directory)


def test_run_report_summary_lists_problem_wells(run_results):
    text = read_page_text(run_results.folder / "report.html")
    summary = text[: text.index("Wells with a profile")]
    assert "1 of 18 wells could not be fully measured" in summary
    assert "missing images: A03." in summary
    assert "quality control: A02." in summary
    assert "Without cells: B07, B08, B09." in summary
    assert "Excluded: A02 site 1" in text


def test_small_run_has_overlay_for_each_well(run_results, tmp_path):
    results = copy_results(run_results, tmp_path / "P1", lambda record: None)
    wells = ["A01", "A04", "A05", "B03", "B04"]
    for name in ("wells", "sites"):
        table = getattr(run_results, name)().filter(pl.col("Metadata_Well").is_in(wells))
        table.write_parquet(results.folder / f"{name}.parquet")
    assert sorted(re.findall(r"(\w+) site 1, \d+ cell", read_page_text(write_run_report(results)))) == wells


def test_run_report_renders_overlays_and_heat_maps(run_results, page_loader):
    browser = page_loader(run_results.folder / "report.html")
    assert len(browser.find_elements("css selector", ".gallery img")) >= 4
    assert MARKUP in browser.find_element("css selector", ".plates").text


def test_hit_table_shows_cells_in_changed_stain(screen_results, page_loader):
    browser = page_loader(screen_results.report)
    assert browser.find_element("css selector", ".verdict p").text.startswith("2 hits among 2 treatments")
    hits, lethal = browser.find_elements("css selector", "tbody")[:2]
    assert hits.find_element("css selector", "td").text == MARKUP
    assert len(hits.find_elements("css selector", "img")) == 4
    assert "Mito red" in hits.text
    assert "Poison" in lethal.text
    assert (
        "Plates on which sites or wells failed" in browser.find_element("css selector", ".verdict.bad").text
    )
    link = browser.find_element("link text", "P1").get_attribute("href")
    assert link == (run_report := screen_results.sources["P1"] / "report.html").as_uri()
    assert run_report.exists()


def test_reports_tolerate_missing_input_images(run_results, tmp_path):
    results = copy_results(
        run_results, tmp_path / "P1", lambda r: r["plate"].update(location=str(tmp_path / "missing"))
    )
    assert "No image could be read" in read_page_text(write_run_report(results))
    text = read_page_text(platewise.screen(results.folder, out=tmp_path / "screen", **DESIGN).report)
    assert "2 hits among" in text
    assert "Some images could not be read" in text


def test_run_report_size_is_bounded_for_1536_wells(run_results, tmp_path):
    names = [format_well(row, column) for row in range(1, 33) for column in range(1, 49)]
    results = copy_results(
        run_results, tmp_path / "P1", lambda r: r.update(wells=dict.fromkeys(names, "done"), failures=[])
    )
    extra_wells = pl.DataFrame({"Metadata_Well": names}).join(
        run_results.wells(), on="Metadata_Well", how="anti"
    )
    for name, sites in (("wells", 1), ("sites", 9)):
        table = getattr(run_results, name)().select("^Metadata_.*$")
        padding = table.filter(pl.col("Metadata_QC_Used")) if name == "sites" else table
        padding = padding.sample(len(extra_wells) * sites, with_replacement=True, seed=0)
        padding = padding.with_columns(pl.concat([extra_wells["Metadata_Well"]] * sites))
        pl.concat([table, padding]).write_parquet(results.folder / f"{name}.parquet")
    report = write_run_report(results)
    assert "All 1,536 wells were measured" in read_page_text(report)
    assert report.stat().st_size < 3e6


def test_screen_report_of_384_wells_has_all_sections_and_bounded_size(tmp_path, page_loader):
    compounds = 24 * ["DMSO"] + 8 * ["Reference"] + [f"C{number}" for number in range(44) for _ in range(8)]
    doses = [10.0**exponent for exponent in range(-4, 4)]
    effects = {f"C{number}": [12 * dose / (dose + 1) for dose in doses] for number in range(3)}
    table = simulate_profiles(compounds, effects=effects | {"Reference": 8}, features=60)
    table = table.with_columns(Metadata_Dose=pl.Series(32 * [1.0] + 44 * doses), Metadata_MOA=pl.lit(MARKUP))
    results = platewise.screen(table, out=tmp_path, positive="Compound=Reference", dose="Dose", **DESIGN)
    assert results.report.stat().st_size < 2e6
    browser = page_loader(results.report)
    sections = [link.text for link in browser.find_elements("css selector", "nav a")]
    assert {"Hits", "Controls", "Plates", "Dose curves", "Profile map"} <= set(sections)
    assert "The positive controls are hits" in browser.find_element("css selector", ".verdict").text
    names = "[...document.querySelector('tbody').rows].map(row => row.cells[0].textContent)"
    listed = [name.removesuffix(" (positive control)") for name in browser.execute_script(f"return {names}")]
    assert sorted(listed) == sorted(results.hits().filter("Hit")["Metadata_Compound"])
    assert {"C0", "C1", "C2"} <= set(listed)


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [({}, "No hits among 1 treatment"), ({"scorers": "toxicity"}, "No scorer called hits")],
)
def test_screen_report_explains_absence_of_hits(tmp_path, settings, verdict):
    table = simulate_profiles(20 * ["DMSO"] + 4 * ["Inert"], features=30)
    results = platewise.screen(table, out=tmp_path, settings=settings, **DESIGN)
    assert verdict in read_page_text(write_screen_report(results))


def test_links_are_relative_to_link_directory(screen_results, tmp_path):
    shutil.copytree(screen_results.folder, tmp_path / "staging")
    report = write_screen_report(ScreenResults(tmp_path / "staging"), link_directory=screen_results.folder)
    assert '<a href="./../out/P1/report.html">' in report.read_text()
