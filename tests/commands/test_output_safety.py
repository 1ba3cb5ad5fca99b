"""`screen`, `export` and the model commands keep users' files and earlier outputs when they fail."""

import errno
import itertools
import os
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
import xgboost

import platewise
from platewise import SettingError
from platewise._utils.output_manifests import MANIFEST_NAME
from platewise.models import Model, Trained
from platewise.profiles import ScreenResults, simulate_profiles
from platewise.recipes.registry import Plugin, Registry
from platewise.report import Page
from platewise.report.ownership import is_generated_page

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_screen(compounds="ab", *, out="out", report=False, **options):
    table = simulate_profiles(["DMSO"] * 16 + [*compounds] * 4, features=20)
    return platewise.screen(
        table, out=out, negative="Compound=DMSO", treatment="Compound", report=report, **options
    )


def read_files(directory="."):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@contextmanager
def limit_file_size(byte_count):
    """Simulate a full disk. Python ignores SIGXFSZ, so a write fails with EFBIG."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_recognizes_generated_pages_even_if_truncated():
    content = Page("Title").write(Path("page.html")).read_bytes()
    for length in (0, 40, 1000, len(content)):
        Path("page.html").write_bytes(content[:length])
        assert is_generated_page(Path("page.html"))
    Path("page.html").write_text('<!DOCTYPE html>\n<html lang="en">\n<head>\n<title>Notes</title>')
    assert not is_generated_page(Path("page.html"))


@pytest.mark.parametrize(
    "name", ["report.html", "hits.parquet", "movers.parquet", "fit.safetensors", "screen.json"]
)
def test_screen_rejects_user_file(name):
    Path("out").mkdir()
    Path("out", name).write_text("user data")
    with pytest.raises(SettingError, match=f"{name} would be replaced.*another --out"):
        run_screen(report=name == "report.html")
    assert read_files() == {Path("out", name): b"user data"}


def test_screen_without_report_deletes_only_its_own_report():
    report = run_screen(report=True).report
    run_screen()
    assert not report.exists()
    report.write_text("user data")
    run_screen()
    assert report.read_text() == "user data"


def test_screen_replaces_damaged_files_but_not_edited_tables():
    hits = run_screen().hits()
    for name in ("hits.parquet", "screen.json", "fit.safetensors"):
        os.truncate(Path("out", name), 20)
    assert len(run_screen("abc").hits()) == 3
    hits.with_columns(Note=pl.lit("confirmed")).write_parquet("out/hits.parquet")
    with pytest.raises(SettingError, match=r"hits\.parquet .* has changed"):
        run_screen()


@pytest.mark.parametrize("deleted", [[MANIFEST_NAME], [MANIFEST_NAME, "screen.json"]])
def test_screen_replaces_screen_without_manifest(deleted):
    run_screen()
    for name in deleted:
        Path("out", name).unlink()
    assert len(run_screen("abc").hits()) == 3


@pytest.mark.parametrize("byte_count", [0, 1000, 30_000])
def test_full_disk_preserves_old_screen(byte_count):
    run_screen(report=True)
    before = read_files()
    with (
        pytest.raises(SettingError, match=r"Cannot write \S*out/\w+\.\w+: File too large"),
        limit_file_size(byte_count),
    ):
        run_screen("abc", report=True)
    assert read_files() == before


def test_screen_is_consistent_after_kill_at_each_rename(monkeypatch):
    class Killed(BaseException):
        pass

    def copy_and_kill(source, target):
        if next(counter) == kill_index:
            shutil.copytree("out", f"killed{kill_index}")  # the state without any cleanup
            raise Killed
        return replace(source, target)

    replace, sizes = Path.replace, set()
    run_screen(out="old", positive="Compound=a")
    for kill_index in itertools.count():
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("old", "out")
        counter = itertools.count()
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", copy_and_kill)
            try:
                run_screen("abc")
                break
            except Killed:
                pass
        results = ScreenResults(f"killed{kill_index}")
        sizes.add(size := results.record["counts"]["treatments"])
        assert (
            len(results.hits()) == len(results.treatments()) == (len(results.normalized()) - 16) / 4 == size
        )
        assert {path.stem for path in results.folder.glob("*.parquet")} == set(results.tables)
        if kill_index % 5 == 0:
            run_screen("abcd", out=results.folder)
            assert [path.name for path in results.folder.glob(".*")] == [MANIFEST_NAME]
    assert sizes == {2, 3}


@pytest.mark.parametrize(("to", "suffix"), [("csv", ".csv"), ("anndata", ".h5ad")])
def test_export_replaces_only_its_unchanged_files(to, suffix):
    run_screen()
    path = Path("out/treatments").with_suffix(suffix)
    path.write_text("user data")
    before = read_files()
    with pytest.raises(SettingError, match=f"{path.name} would be replaced.*--overwrite"):
        platewise.export("out", to=to)
    assert read_files() == before
    platewise.export("out", to=to, overwrite=True)
    first = path.read_bytes()
    run_screen("abc")
    platewise.export("out", to=to)
    assert path.read_bytes() != first
    path.write_bytes(path.read_bytes() + b"note")
    run_screen("abcd")
    with pytest.raises(SettingError, match="has changed since"):
        platewise.export("out", to=to)


@pytest.mark.parametrize("to", ["csv", "anndata"])
def test_export_replaces_export_without_manifest(to):
    run_screen()
    platewise.export("out", to=to, out="exported")
    for compounds in ("ab", "abc"):
        Path("exported", MANIFEST_NAME).unlink()
        run_screen(compounds)
        assert platewise.export("out", to=to, out="exported")


@pytest.mark.parametrize(
    ("is_outdated", "old", "new"),
    [(False, b"DMSO", b"water"), (True, b"\n", b",Note\n"), (True, b"\n", b"\r\n")],
)
def test_export_rejects_edited_export_without_manifest(is_outdated, old, new):
    run_screen()
    platewise.export("out", to="csv", out="exported")
    Path("exported", MANIFEST_NAME).unlink()
    path = Path("exported/well_scores.csv")
    path.write_bytes(path.read_bytes().replace(old, new))
    if is_outdated:
        run_screen("abc")
    with pytest.raises(SettingError, match=r"well_scores\.csv would be replaced"):
        platewise.export("out", to="csv", out="exported")


@pytest.mark.parametrize(("to", "byte_count"), [("csv", 6000), ("anndata", 0), ("anndata", 6000)])
def test_full_disk_gives_exit_code_2_and_preserves_old_export(cli, to, byte_count):
    run_screen()
    platewise.export("out", to=to)
    run_screen("abc")
    before = read_files()
    with limit_file_size(byte_count):
        stderr = cli("export", "out", "--to", to, expected_code=2).stderr
    assert "File too large" in stderr
    assert "Traceback" not in stderr
    assert read_files() == before


@pytest.mark.parametrize(
    "write",
    [
        lambda path: pl.DataFrame({"a": range(5000)}).write_parquet(path),
        lambda path: pl.LazyFrame({"a": range(5000)}).sink_parquet(path),
        lambda path: safetensors.numpy.save_file({"a": np.arange(5000)}, path),
        lambda path: np.arange(50000).tofile(path),
    ],
    ids=["polars", "polars-streaming", "safetensors", "numpy"],
)
def test_atomic_path_translates_each_library_error(write):
    with (
        pytest.raises(SettingError, match=r"Cannot write result: .*Free disk space") as caught,
        limit_file_size(100),
        platewise.atomic_path(Path("result")) as temporary_path,
    ):
        write(temporary_path)
    assert isinstance(caught.value, OSError)
    assert not read_files()


class Counter(Model):
    name = "counter"

    def train(self, inputs):
        return Trained(files={"input.txt": inputs.paths[0].encode()}, arrays={"a": np.zeros(1000)})

    def apply(self, trained, inputs, out, settings):
        table = pl.DataFrame({"Metadata_Well": "A01", "Count": range(int(inputs.paths[0]))})
        path = platewise.write_table(table[:1].with_columns(Total=len(table)), out)
        table.write_csv(path.with_suffix(".all.csv"))
        return path

    def explain(self, trained, inputs, page, settings):
        page.text(inputs.paths[0])


@pytest.fixture
def counter_model(monkeypatch):
    monkeypatch.setattr(
        Registry, "from_entry_points", lambda: Registry([Plugin("counter", "test", "1", (Counter,))])
    )
    return platewise.train("counter", "1", out="model").folder


@pytest.mark.parametrize(("out", "result"), [("a.csv", "a.csv"), ("new", "new/table.parquet")])
def test_apply_replaces_only_its_own_files(counter_model, out, result):
    for count in "12":
        assert platewise.apply(counter_model, count, out=out) == Path(result)
    for manifest in list(Path().rglob(MANIFEST_NAME)):
        manifest.unlink()
    second_path = platewise.apply(counter_model, "3", out=out).with_suffix(".all.csv")
    assert len(pl.read_csv(second_path)) == 3
    second_path.write_text("Metadata_Well,Count\nA01,7\n")
    before = read_files()
    with pytest.raises(SettingError, match=r"all\.csv would be replaced"):
        platewise.apply(counter_model, "4", out=out)
    assert read_files() == before


def test_apply_and_explain_reject_user_files(counter_model):
    for name in ("a.csv", "explain.html"):
        Path(name).write_text("Metadata_Well,Compound\n")
    before = read_files()
    for command, out in ((platewise.apply, "a.csv"), (platewise.explain, ".")):
        with pytest.raises(SettingError, match="would be replaced"):
            command(counter_model, "1", out=out)
    assert read_files() == before


def test_concurrent_applies_share_a_directory(counter_model):
    for count in "12":
        with ThreadPoolExecutor(4) as pool:
            paths = pool.map(
                lambda name, n=count: platewise.apply(counter_model, n, out=f"{name}.csv"), "aabc"
            )
            assert [pl.read_csv(path)["Total"][0] for path in paths] == [int(count)] * 4


def test_full_disk_preserves_old_model_outputs(counter_model):
    platewise.apply(counter_model, "1", out="a.csv")
    platewise.explain(counter_model, "1", out="pages")
    before = read_files()
    for command, model, out in (
        (platewise.train, "counter", "model"),
        (platewise.apply, counter_model, "a.csv"),
        (platewise.explain, counter_model, "pages"),
    ):
        with pytest.raises(SettingError, match=r"Cannot write .*: File too large"), limit_file_size(300):
            command(model, "500", out=out)
        assert read_files() == before


def test_train_translates_error_of_any_library(counter_model, monkeypatch):
    def raise_error(self, inputs):
        raise xgboost.core.XGBoostError(f"Opening the cache failed: {os.strerror(errno.ENOSPC)}")

    monkeypatch.setattr(Counter, "train", raise_error)
    with pytest.raises(SettingError, match="Cannot write model: No space left"):
        platewise.train("counter", "1", out="model")
