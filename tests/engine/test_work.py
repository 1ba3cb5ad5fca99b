"""`plan_work` is a pure function, so these tests need no plate."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from platewise.engine.work import PlateInventory, plan_work


def build_commit(basis="current", input_hash="same", failure_kind=None):
    return {
        "basis": basis,
        "input": input_hash,
        "files": {},
        "failures": [{"kind": failure_kind}] if failure_kind else [],
    }


@pytest.mark.parametrize(
    ("commit", "input_hash", "overwrite", "is_measured"),
    [
        (build_commit(), "same", False, False),
        (build_commit(), "same", True, True),
        (build_commit(), "changed", False, True),
        (build_commit(), None, False, False),
        (build_commit(basis="outdated"), "same", False, True),
        (build_commit(failure_kind="failed"), "same", False, True),
        (build_commit(failure_kind="incomplete"), "same", False, False),
    ],
)
def test_well_is_measured_only_if_its_commit_is_invalid(commit, input_hash, overwrite, is_measured):
    inventory = PlateInventory({"A01": commit}, {"A01": input_hash}, ["A01"])
    work = plan_work(inventory, basis="current", overwrite=overwrite)
    assert work.wells_to_measure == ["A01"] * is_measured
    assert work.replaces_plate == (commit["basis"] == "outdated")


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"requested_wells": ["A01"], "lost_sources": {"A01": "no chunks"}}, "without source"),
        ({"requested_wells": [], "damaged_wells": ["A01"]}, "outdated"),
    ],
)
def test_well_that_cannot_be_measured_again_is_retained_and_reported(options, kind):
    inventory = PlateInventory({"A01": build_commit()}, {"A01": "same"}, **options)
    work = plan_work(inventory, basis="current", overwrite=True)
    assert work.wells_to_measure == []
    assert [failure["kind"] for failure in work.failures] == [kind]


WELLS = st.sampled_from(["A01", "A02", "A03"])
COMMITS = st.builds(
    build_commit,
    st.sampled_from(["current", "outdated"]),
    st.sampled_from(["a", "b"]),
    st.sampled_from([None, "failed", "incomplete"]),
)


@given(st.dictionaries(WELLS, st.tuples(st.none() | COMMITS, st.sampled_from(["a", "b"]))), st.booleans())
def test_completed_plan_leaves_no_work(wells, overwrite):
    commits = {well: commit for well, (commit, _) in wells.items() if commit}
    input_hashes = {well: input_hash for well, (_, input_hash) in wells.items()}
    inventory = PlateInventory(commits, input_hashes, list(wells))
    work = plan_work(inventory, basis="current", overwrite=overwrite)
    commits |= {well: build_commit(input_hash=input_hashes[well]) for well in work.wells_to_measure}
    work = plan_work(replace(inventory, commits=commits), basis="current", overwrite=False)
    assert not work.wells_to_measure
    assert not work.replaces_plate
