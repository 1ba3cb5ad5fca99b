import numpy as np
import polars as pl
import pytest

from platewise.report import Page, Picture, name_points
from platewise.report.page import format_value
from platewise.report.plate_maps import Layer, add_plate_maps

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"> {{7*7}} $\\x$ & 化合物"


def get_visible_cells(browser, column=0):
    rows = "[...document.querySelector('tbody').rows].filter(row => !row.hidden)"
    return browser.execute_script(f"return {rows}.map(row => row.cells[{column}].textContent)")


def read_tooltip(browser, element, x, y):
    """Return the tooltip at a position in `element`, in fractions of its width and height."""
    from selenium.webdriver import ActionChains

    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    right, down = (x - 0.5) * element.rect["width"], (y - 0.5) * element.rect["height"]
    ActionChains(browser, duration=0).move_to_element_with_offset(
        element, round(right), round(down)
    ).perform()
    return browser.find_element("id", "tooltip").text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1234567, "1,234,567"),
        (0.012345, "0.0123"),
        (999.7, "1,000"),
        (-0.0, "0"),
        (np.True_, "yes"),
        ("007", "007"),
    ],
)
def test_formats_values_for_display(value, text):
    assert format_value(value) == text


def test_formats_missing_values_as_dash():
    assert {format_value(value) for value in (None, np.nan, np.inf, np.float32("nan"))} == {"\N{EN DASH}"}


def test_table_reports_truncated_rows(tmp_path):
    page = Page("Rows")
    page.table({"Name": [f"row{number}" for number in range(30)]}, limit=20)
    html = page.write(tmp_path / "page.html").read_text()
    assert "Showing the first 20 of 30 rows" in html
    assert "row19" in html
    assert "row20" not in html


def test_table_sorts_by_value_with_missing_values_last(page_loader, tmp_path):
    page = Page("Sorting")
    page.table({"Name": ["c10", "c9", "a", "b"], "Value": [1200.0, None, 9.0, -1e-5]})
    browser = page_loader(page.write(tmp_path / "page.html"))
    name, value = browser.find_elements("css selector", "th button")
    orders = []
    for header in (value, value, name):
        header.click()
        orders.append(get_visible_cells(browser))
    assert orders == [["b", "a", "c10", "c9"], ["c10", "a", "b", "c9"], ["a", "b", "c9", "c10"]]


def test_sorting_and_filtering_include_collapsed_rows(page_loader, tmp_path):
    page = Page("Folding")
    page.table({"Name": [f"Drug {number}" for number in range(40)], "Value": list(range(40, 0, -1))})
    browser = page_loader(page.write(tmp_path / "page.html"))
    assert len(get_visible_cells(browser)) == 10
    browser.find_elements("css selector", "th button")[1].click()
    assert get_visible_cells(browser)[:2] == ["Drug 39", "Drug 38"]
    browser.find_element("css selector", ".more").click()
    assert len(get_visible_cells(browser)) == 40
    browser.find_element("css selector", "input").send_keys("drug 7")
    assert get_visible_cells(browser) == ["Drug 7"]


def test_escapes_markup_in_every_block(page_loader, tmp_path):
    page = Page(MARKUP, subtitle=MARKUP)
    page.section(MARKUP, MARKUP)
    page.verdict(MARKUP, details=[MARKUP])
    page.facts({MARKUP: MARKUP})
    page.table({MARKUP: [MARKUP], "Cells": [[Picture.of(np.eye(8), MARKUP), MARKUP]]})
    with page.figure(MARKUP) as figure:
        figure.set_layout_engine("none")
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 4), ylim=(1, 100), yscale="log", title=MARKUP + "\x00")
        name_points(axes.scatter([1, np.nan, 3], [10, 1, 50]), [MARKUP, "missing", "other"])
    browser = page_loader(page.write(tmp_path / "page.html"))
    assert browser.title == MARKUP
    assert get_visible_cells(browser) == [MARKUP]
    thumbnail, chart = browser.find_elements("css selector", "main img")
    assert read_tooltip(browser, chart, 0.25, 0.5) == MARKUP
    assert read_tooltip(browser, chart, 0.5, 0.5) == ""
    thumbnail.click()
    assert browser.find_element("css selector", "dialog").text == MARKUP


def test_well_tooltip_shows_value_of_selected_layer(page_loader, tmp_path):
    wells = pl.DataFrame({"Metadata_Plate": ["P1", "P2", "P2"], "Metadata_Well": ["A01", "A01", "AB30"]})
    layers = [Layer("Cells", pl.Series([1, 2, 3])), Layer("Kind", pl.Series(["x", None, MARKUP]))]
    page = Page("Plates")
    add_plate_maps(page, wells, layers, tooltips=pl.Series(["a", "b", MARKUP]))
    browser = page_loader(page.write(tmp_path / "page.html"))
    outlines = browser.find_elements("css selector", "svg[data-plate='1'] rect")
    assert read_tooltip(browser, outlines[0], 29.5 / 48, 27.5 / 32) == f"AB30: 3\n{MARKUP}"
    browser.find_elements("css selector", ".tabs button")[1].click()
    assert read_tooltip(browser, outlines[1], 29.5 / 48, 27.5 / 32) == f"AB30: {MARKUP}\n{MARKUP}"
