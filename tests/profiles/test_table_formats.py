"""Round trips and fuzzing of every table reader."""

import json

import numpy as np
import pytest

from platewise import InputError
from platewise.profiles import describe_table, read_profiles
from platewise.profiles.inputs import raw_table, row_store

from .table_formats import FEATURES, KEYS, WRITERS, reduce_cells, simulate_cells

FUZZ_TOKENS = [
    b"",
    b"\0",
    b'"',
    b"\t",
    b",",
    b";",
    b"\n",
    b"\r",
    b"\xff",
    b"-1",
    b"1e999",
    b"ATF\t1\n",
    b"*",
    b"^.*$",
]


def mutate_bytes(data, rng):
    for _ in range(rng.integers(1, 4)):
        start = int(len(data) * rng.random() ** 2)
        stop = start + [0, 1, 8, 200, len(data)][rng.choice(5, p=[0.3, 0.3, 0.2, 0.15, 0.05])]
        data = data[:start] + FUZZ_TOKENS[rng.integers(len(FUZZ_TOKENS))] + data[stop:]
    return data


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("write", "level"), WRITERS)
def test_random_layout_round_trips(tmp_path, monkeypatch, write, level, seed):
    rng = np.random.default_rng([seed, WRITERS.index((write, level))])
    if seed % 2:  # several batches, and a temporary file
        monkeypatch.setattr(raw_table, "BATCH_VALUES", 400)
        monkeypatch.setattr(row_store, "BATCH_VALUES", 40)
        monkeypatch.setattr(row_store, "MAX_MEMORY_BYTES", 64)
    rows = reduce_cells(simulate_cells(rng), level)
    wells = read_profiles(write(tmp_path, rows, rng))

    groups = rows.groupby(KEYS)
    keys = wells.metadata.select("Metadata_Plate", "Metadata_Well").rows()
    assert sorted(keys) == sorted(groups.groups)
    assert all(name in feature for name, feature in zip(FEATURES, wells.features, strict=True))
    np.testing.assert_allclose(wells.values, groups[FEATURES].median().loc[keys], rtol=1e-12)
    if level == "cell":
        assert wells.cell_counts().tolist() == groups.size().loc[keys].tolist()


@pytest.mark.parametrize("write", dict(WRITERS))
def test_fuzzed_file_is_read_or_raises_input_error(tmp_path, write, iteration_count=10, seed=0):
    """For a longer run, call this with other seeds and more iterations."""
    rng = np.random.default_rng(seed)
    level = rng.choice([level for writer, level in WRITERS if writer is write])
    cells = simulate_cells(rng)
    source = write(tmp_path, reduce_cells(cells[cells["image"] < 4], level), rng)
    files = {path: path.read_bytes() for path in sorted(tmp_path.rglob("*")) if path.is_file()}
    for _ in range(iteration_count):
        path = list(files)[rng.integers(len(files))]
        data = mutate_bytes(files[path], rng)
        if path.suffix in (".db", ".parquet"):  # a shift would invalidate the entire file
            data = bytearray(files[path])
            for index in rng.choice(np.flatnonzero(np.frombuffer(data, "u1")), 2):
                data[index] = rng.integers(256)
        path.write_bytes(data)
        try:
            json.dumps(describe_table(source))
        except InputError as error:
            assert str(tmp_path) in str(error)
        path.write_bytes(files[path])
