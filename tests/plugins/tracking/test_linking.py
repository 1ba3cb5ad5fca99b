import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from laptrack import LapTrack

import platewise
from platewise.frames.tracks import number_tracks
from platewise_plugins.tracking.assignment import solve_assignment
from platewise_plugins.tracking.linking import link_detections


def track_cells(*cells, missing_times=(), **options):
    """Track cells, each a {time: (x, area)} dict. Return each cell's track ids, and each track's parent."""
    distant_cell = build_stationary_cell(900, range(12))  # so that every time has a detection
    rows = [
        (time, x, area, index)
        for index, cell in enumerate([*cells, distant_cell])
        for time, (x, area) in cell.items()
        if time not in missing_times
    ]
    times, x, areas, cell_indices = np.array(sorted(rows)).T
    track, parents = number_tracks(
        times, link_detections(times, np.column_stack([0 * x, x]), areas, **options)
    )
    return [sorted(set(track[cell_indices == index].tolist())) for index in range(len(cells))], parents


def build_stationary_cell(x, times, area=300):
    return dict.fromkeys(times, (x, area))


def test_recovers_reference_tracks_from_shuffled_detections(shared):
    directory, rng = shared / "timelapse/migration/full_masks/02_GT/TRA", np.random.default_rng(0)
    mothers, rows = dict(np.loadtxt(directory / "man_track.txt", int)[:, [0, 3]]), []
    for time, path in enumerate(sorted(directory.glob("*.tif"))):
        cells = platewise.Objects(tifffile.imread(path))
        table = np.c_[np.full(len(cells), time), cells.ids, cells.area, cells.touches_border, cells.centroids]
        rows.append(rng.permutation(table))
    rows = np.vstack(rows)
    expected, last_rows = np.empty(len(rows), int), {}
    for index, track in enumerate(rows[:, 1].astype(int)):
        expected[index], last_rows[track] = last_rows.get(track, last_rows.get(mothers[track], -1)), index
    actual = link_detections(rows[:, 0].astype(int), rows[:, 4:], rows[:, 2], on_border=rows[:, 3] > 0)
    correct_count = np.sum((actual == expected) & (expected >= 0))
    assert 2 * correct_count / (np.sum(actual >= 0) + np.sum(expected >= 0)) > 0.995
    detected, annotated = (
        set(np.flatnonzero(np.bincount(links[links >= 0]) > 1)) for links in (actual, expected)
    )
    assert 2 * len(detected & annotated) / (len(detected) + len(annotated)) > 0.8


def test_frame_links_match_laptrack():
    rng = np.random.default_rng(0)
    frames = list(rng.uniform(0, 300, (80, 2)) + rng.normal(0, 5, (5, 80, 2)).cumsum(axis=0))
    tracker = LapTrack(cutoff=15**2, gap_closing_cutoff=False, track_start_cost=15**2, track_end_cost=15**2)
    expected = {(80 * t + i, 80 * u + j) for (t, i), (u, j) in tracker.predict(frames).edges}
    options = {"max_distance": 15, "max_gap": 0, "divisions": False}
    links = link_detections(np.arange(400) // 80, np.vstack(frames), np.full(400, 99.0), **options)
    assert {(source, target) for target, source in enumerate(links) if source >= 0} == expected
    assert any(target - source != 80 for source, target in expected)


def test_assignment_minimizes_total_cost_and_leaves_expensive_pairs_unmatched():
    rows, columns, costs = np.array([0, 0, 1, 2]), np.array([0, 1, 0, 2]), np.array([0.1, 0.2, 0.2, 1.5])
    assert solve_assignment(rows, columns, costs, (3, 4), auxiliary_cost=1).tolist() == [1, 0, -1, -1]


@pytest.mark.parametrize(("gap", "expected_track_count"), [(1, 1), (2, 1), (3, 2)])
def test_closes_gaps_up_to_max_gap(gap, expected_track_count):
    cell = build_stationary_cell(50, range(3)) | build_stationary_cell(55, range(3 + gap, 12))
    (tracks,), parents = track_cells(cell)
    assert len(tracks) == expected_track_count and (parents < 0).all()


def test_missing_frames_are_not_gaps_and_increase_max_distance():
    cell = build_stationary_cell(50, range(3)) | build_stationary_cell(85, range(8, 12))
    (tracks,), _ = track_cells(cell, missing_times=range(3, 8))
    assert len(tracks) == 1


def test_division_ends_mother_track_and_sets_parent():
    daughters = [build_stationary_cell(x, range(5, 12), 150) for x in (42, 59)]
    cells = build_stationary_cell(50, range(5)), *daughters
    ((mother,), (first,), (second,)), parents = track_cells(*cells)
    assert len({mother, first, second}) == 3 and parents[first] == parents[second] == mother
    assert (track_cells(*cells, divisions=False)[1] < 0).all()


def test_split_in_one_frame_is_not_a_division():
    cell = build_stationary_cell(50, range(12)) | build_stationary_cell(45, [5], 150)
    (tracks, _), parents = track_cells(cell, build_stationary_cell(56, [5], 150))
    assert len(tracks) == 1 and (parents < 0).all()


def test_separation_of_merged_cells_is_not_a_division():
    separate_times = [*range(3), *range(7, 12)]
    cell = build_stationary_cell(42, separate_times) | build_stationary_cell(49, range(3, 7), 560)
    _, parents = track_cells(cell, build_stationary_cell(58, separate_times))
    assert (parents < 0).all()


@given(st.integers(0, 10**6), st.integers(0, 150))
def test_links_form_valid_lineages_independent_of_input_order(seed, count):
    rng = np.random.default_rng(seed)
    times, areas = rng.integers(0, 8, count), rng.uniform(50, 99, count)
    positions, order = rng.integers(0, 8, (count, 2)) * 6.0, rng.permutation(count)
    links = link_detections(times, positions, areas)
    shuffled_links = link_detections(times[order], positions[order], areas[order])
    np.testing.assert_array_equal(np.where(shuffled_links < 0, -1, order[shuffled_links]), links[order])
    track, _ = number_tracks(times, links)
    assert len(set(zip(track, times, strict=True))) == count
    assert np.bincount(links[links >= 0]).max(initial=0) <= 2
