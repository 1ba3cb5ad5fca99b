"""Random layouts survive a round trip through each format, and damaged files raise only `InputError`."""

import contextlib
import random

import pytest

from platewise import InputError, read_platemap
from platewise.plates import format_well
from platewise.plates.maps.description import describe_platemap
from platewise.plates.wells import format_row

COMPOUNDS = ("DMSO", "Taxol", "5 µM é", "Müller, 37 °C", 'say "x"', "a;b", "C12", "B")


def build_layout(generator, shapes=((8, 12), (8, 12), (16, 24))):
    """Return the rows of a plate, as a compound and a dose for each well."""
    row_count, column_count = generator.choice(shapes)
    return [
        [(generator.choice(COMPOUNDS), generator.randint(1, 30)) for _ in range(column_count)]
        for _ in range(row_count)
    ]


def list_wells(layout, generator):
    wells = [
        (f"{format_row(row)}{column}", *cell)
        for row, cells in enumerate(layout, 1)
        for column, cell in enumerate(cells, 1)
    ]
    return generator.sample(wells, len(wells))


def format_long_table(layout, generator):
    return [["Well", "Compound", "Dose"], *map(list, list_wells(layout, generator))]


def format_pick_list(layout, generator):
    rows = [["Well", "Destination Well", "Compound", "Dose", "Transfer Volume"]]
    for well, compound, dose in list_wells(layout, generator):
        rows += [["A1", well, compound, dose, 5]] * generator.randint(1, 2)
        rows += [["P1", well, "DMSO backfill", 0, 5]] * generator.randint(0, 1)
    return rows


def format_echo_report(layout, generator):
    header, *rows = format_pick_list(layout, generator)
    header = ["Source Well", *header[1:], "Actual Volume", "Transfer Status"]
    treated = [row for row in rows if "DMSO" not in row[2]]
    failures = [["A2", row[1], "Lost", 1, 5, 0, "MM0202007"] for row in generator.sample(treated, 3)]
    details = [[*row, 5, ""] for row in rows]
    sections = [["[EXCEPTIONS]"], header, *failures, [], ["[DETAILS]"], header, *details]
    return [["Run ID", 7], [], *sections, [], ["Instrument Name", "E5XX"]]


def format_d300e_tabular(layout, generator):
    rows = [["Plate", "Dispensed\nwell", *(f"Conc. (µM)\n{name}" for name in COMPOUNDS)]]
    for well, compound, dose in list_wells(layout, generator):
        rows.append([1, well, *(dose if name == compound else "" for name in COMPOUNDS)])
    return rows


def format_d300e_detail(layout, generator):
    rows = [["Plate", "Dispensed\nwell", "Fluid name", "Dispensed conc."]]
    for well, compound, dose in list_wells(layout, generator):
        rows += [[1, well, compound, dose - 1], [1, well, "DMSO normalization", ""], [1, well, compound, 1]]
    return rows


def build_grid_formatter(format_label, has_numbers=True, is_transposed=False):
    def format_grids(layout, generator):
        rows = []
        for index, title in enumerate(["Compound", "Dose"]):
            grid = [[cell[index] for cell in cells] for cells in layout]
            if format_label:
                grid = [[format_label(row), *cells] for row, cells in enumerate(grid, 1)]
            if has_numbers:
                grid.insert(0, [*[title] * bool(format_label), *range(1, len(layout[0]) + 1)])
            if is_transposed:
                grid = list(map(list, zip(*grid, strict=True)))
            rows += [
                *[[title]] * (not (format_label and has_numbers)),
                *grid,
                *[[]] * generator.randint(0, 2),
            ]
        return rows

    return format_grids


FORMATTERS = {
    "long table": format_long_table,
    "pick list": format_pick_list,
    "Echo report": format_echo_report,
    "D300e tabular": format_d300e_tabular,
    "D300e detail": format_d300e_detail,
    "lettered grids": build_grid_formatter(format_row),
    "numbered grids": build_grid_formatter(int),
    "transposed grids": build_grid_formatter(format_row, is_transposed=True),
    "unlabeled grids": build_grid_formatter(None, has_numbers=False),
    "row letters only": build_grid_formatter(format_row, has_numbers=False),
    "column numbers only": build_grid_formatter(None),
}
FILE_FORMATS = [
    ("map.csv", ",", "utf-8"),
    ("map.csv", ";", "cp1252"),
    ("map.txt", "\t", "utf-16"),
    ("map.csv", ",", "cp1252"),
    ("map.xml", ",", "utf-8"),
    ("map.xlsx", ",", "utf-8"),
]


@pytest.mark.parametrize("kind", FORMATTERS)
def test_random_layouts_round_trip(write_map, kind):
    generator = random.Random(kind)
    for name, separator, encoding in FILE_FORMATS:
        layout = build_layout(generator)
        path = write_map(FORMATTERS[kind](layout, generator), name, separator=separator, encoding=encoding)
        names = ["Fluid name", "Dispensed conc."] if kind == "D300e detail" else ["Compound", "Dose"]
        assert read_platemap(path).select(f"Metadata_{name}" for name in ["Well", *names]).rows() == [
            (format_well(row, column), compound, 0 if (kind, compound) == ("D300e tabular", "DMSO") else dose)
            for row, cells in enumerate(layout, 1)
            for column, (compound, dose) in enumerate(cells, 1)
        ]


def damage_rows(rows, generator):
    tokens = ["", "0", "1", "²", "A", "Aa", "nan", "1e999", "[DETAILS]", "Run ID", "Well", "Plate", "Row"]
    tokens += ["Column", "Units", "Dest Well", "Dispensed well", "Plate Map", "Barcode", "Backfill Volume"]
    rows = [list(row) for row in rows]
    for _ in range(generator.randint(1, 4)):
        index = generator.randrange(generator.choice([len(rows), min(len(rows), 4)]))
        column = generator.randint(0, len(rows[index]))
        match generator.randrange(6):
            case 0:
                rows[index] = rows[index][:column]
            case 1:
                rows.insert(index, list(generator.choice(rows)))
            case 2:
                rows = generator.choice([rows[: index + 1], rows[index:]])
            case 3:
                rows[index].insert(column, generator.choice(tokens))
            case _:
                rows[index][column : column + 1] = [generator.choice(tokens)]
    return rows


@pytest.mark.parametrize("kind", FORMATTERS)
def test_damaged_files_raise_only_input_errors(write_map, kind, iteration_count=60):
    generator = random.Random(kind)
    rows = FORMATTERS[kind](build_layout(generator, [(8, 12)]), generator)[:30]
    for iteration in range(iteration_count):
        name, separator, encoding = generator.choice(FILE_FORMATS[:-1])
        path = write_map(damage_rows(rows, generator), name, separator=separator, encoding=encoding)
        if iteration % 4 == 0:
            data = bytearray(path.read_bytes())
            start = generator.randint(0, len(data))
            data[start : start + generator.randrange(3)] = generator.randbytes(generator.randrange(3))
            path.write_bytes(data)
        with contextlib.suppress(InputError):
            assert describe_platemap(path, well_column=generator.choice([None, None, None, "Well"]))["wells"]
