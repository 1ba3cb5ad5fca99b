"""Random sequences of runs, re-imaging, archiving, damage and kills never break the three durability rules.

1. Results that cannot be recomputed are never destroyed, and others are replaced only by complete ones.
2. Stored fits and files are verified, so a complete run equals a run into an empty directory.
3. Whatever is skipped or fails shows in the summary, in `status` and in the record that the report shows.
"""

import itertools
import os
import shutil
from contextlib import suppress

import polars as pl
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import platewise
from platewise import PlateResults, SettingError

WELLS = ("A01", "A02", "A03", "A04")
WELL = st.sampled_from(WELLS)
SELECTION = st.none() | st.lists(WELL, min_size=1, max_size=2, unique=True)
WELL_FILES = ("cells/{well}.parquet", "commits/{well}.npz", "labels.zarr/A/{column}/0/0/0/0/0/0/0")
PLATE_FILES = ("wells.parquet", "sites.parquet", "run.json", "../output.json", "fits/segmenter.bright.npz")


class Killed(BaseException):
    pass


class NightlyRuns(RuleBasedStateMachine):
    def __init__(self, workspace, directory):
        super().__init__()
        self.workspace = workspace
        workspace.directory, workspace.out = directory, directory / "out"
        self.plate = workspace.write_plate(wells=WELLS, sites=1)
        self.results = workspace.out / "plate"
        self.archived_wells = set()
        self.cell_tables = {}
        """The last intact cell table of each well."""
        self.damaged_wells = set()
        self.pause = 0.0

    def run_plate(self, wells, overwrite):
        options = {"wells": wells, "overwrite": overwrite, "settings": {"mean.pause": self.pause}}
        return self.workspace.run_plates(self.plate, **options)

    @initialize(wells=SELECTION)
    def run_first(self, wells):
        self.run(wells, overwrite=False)

    @rule(wells=SELECTION, overwrite=st.booleans())
    def run(self, wells, overwrite):
        try:
            summary = self.run_plate(wells, overwrite)
        except SettingError as error:
            assert "--out" in str(error)
            assert wells or self.archived_wells or not overwrite
            assert platewise.status(self.workspace.out)["failed_plates"]
            return
        requested = set(wells or WELLS)
        assert summary.complete == (not requested & self.archived_wells)
        (state,) = platewise.status(self.workspace.out)["plates"]
        assert {
            well for well in requested if state["wells"][well] != "done"
        } == requested & self.archived_wells
        assert requested & self.archived_wells <= {failure["well"] for failure in state["failures"]}
        self.damaged_wells -= requested - self.archived_wells
        profiles = PlateResults(self.results).wells().drop_nulls("Cells_Mean_DNA")
        assert self.cell_tables.keys() - self.damaged_wells <= set(profiles["Metadata_Well"])
        if summary.complete and not wells:
            fresh = self.workspace.directory / "fresh"
            shutil.rmtree(fresh, ignore_errors=True)
            self.workspace.run_plates(self.plate, out=fresh, settings={"mean.pause": self.pause})
            self.workspace.assert_same_results(self.workspace.out, fresh)

    @rule(wells=SELECTION, overwrite=st.booleans(), rename_count=st.integers(0, 45))
    def kill_run(self, wells, overwrite, rename_count):
        """Keep the files as they are before some rename, as after SIGKILL, without any clean-up."""
        snapshot, replace, renames = self.workspace.directory / "snapshot", os.replace, itertools.count()

        def replace_or_kill(*paths):
            if next(renames) == rename_count:
                shutil.copytree(self.workspace.out, snapshot)
                raise Killed
            replace(*paths)

        with pytest.MonkeyPatch.context() as patch, suppress(Killed, SettingError):
            patch.setattr(os, "replace", replace_or_kill)
            self.run_plate(wells, overwrite)
        if snapshot.exists():
            shutil.rmtree(self.workspace.out)
            snapshot.rename(self.workspace.out)

    @rule()
    def change_settings(self):
        self.pause = 1e-6 - self.pause

    @rule(well=WELL, max_value=st.sampled_from([42000, 50000, 60000]))
    def reimage_well(self, well, max_value):
        if well not in self.archived_wells:
            self.workspace.write_site(self.plate, well, 1, max_value=max_value)

    @rule(well=st.sampled_from(WELLS[1:]), name=st.sampled_from(["", "0/0/0"]))
    def archive_well(self, well, name):
        """Move a well's directory or its chunks away. A01 stays, so that the plate can be opened."""
        if well not in self.archived_wells:
            shutil.copytree(self.plate.path / "A" / well[1:], self.workspace.directory / well)
            shutil.rmtree(self.plate.path / "A" / well[1:] / name)
            self.archived_wells.add(well)

    @rule()
    def restore_wells(self):
        for well in self.archived_wells:
            shutil.copytree(
                self.workspace.directory / well, self.plate.path / "A" / well[1:], dirs_exist_ok=True
            )
            shutil.rmtree(self.workspace.directory / well)
        self.archived_wells.clear()

    @rule(well=WELL, pattern=st.sampled_from(WELL_FILES + PLATE_FILES), is_deleted=st.booleans())
    def damage_file(self, well, pattern, is_deleted):
        if (path := self.results / pattern.format(well=well, column=well[1:])).exists():
            path.unlink() if is_deleted else path.write_bytes(path.read_bytes()[:20])
            if pattern in WELL_FILES:
                self.damaged_wells.add(well)
            if pattern.startswith("cells"):
                self.cell_tables.pop(well, None)

    @invariant()
    def assert_no_cell_table_is_lost(self):
        for well in WELLS:
            try:
                table = pl.read_parquet((self.results / f"cells/{well}.parquet").read_bytes())
            except OSError, pl.exceptions.PolarsError:
                table = pl.DataFrame()
            if len(table):
                self.cell_tables[well] = table
            else:
                assert well not in self.cell_tables or list(
                    self.workspace.out.glob(f".replaced/*/cells/{well}.*")
                )


def test_random_sequences_keep_the_durability_rules(workspace, in_process, tmp_path_factory):
    run_state_machine_as_test(
        lambda: NightlyRuns(workspace, tmp_path_factory.mktemp("sequence")),
        settings=settings(
            max_examples=int(os.environ.get("PLATEWISE_SEQUENCES", 25)),
            stateful_step_count=15,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
