"""Motion statistics, with time in frames.

A statistic has ``track_count + 1`` rows: one for each track, and then one for all tracks. The last row is
computed from the pooled sums, which avoids the bias of the estimates from short tracks.
"""

import numpy as np

from .points import TrackPoints, divide_or_nan

LYAPUNOV_PAIR_COUNT = 16
"""Each track is paired with this many tracks that follow it in length. Up to 17 tracks give all pairs."""
MIN_SHARED_POINTS = 3


def compute_speed(points: TrackPoints) -> np.ndarray:
    """Return the mean length of the one-frame steps."""
    starts, steps = points.compute_displacements()
    return points.average_by_track(starts, np.linalg.norm(steps, axis=1))


def compute_persistence(points: TrackPoints) -> np.ndarray:
    """Return the mean cosine between consecutive steps: 1 if straight, 0 if random, -1 if oscillating."""
    return points.average_by_track(*points.compute_turn_cosines())


def estimate_centers(points: TrackPoints, track_sites: np.ndarray) -> np.ndarray:
    """Return, for each track, the mean start point of its site's tracks, such as the center of a spheroid."""
    tracks, first_rows = np.unique(points.track, return_index=True)
    site_ids, site_indices = np.unique(track_sites, return_inverse=True)
    sums = np.zeros((len(site_ids), points.coordinates.shape[1]))
    np.add.at(sums, site_indices[tracks], points.coordinates[first_rows])
    counts = np.bincount(site_indices[tracks], minlength=len(site_ids))
    return divide_or_nan(sums, counts[:, None])[site_indices]


def compute_radial_steps(points: TrackPoints, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that start a step, and each step's component away from the center of its track."""
    starts, steps = points.compute_displacements()
    outward = points.coordinates[starts] - centers[points.track[starts]]
    radial = divide_or_nan((steps * outward).sum(axis=1), np.linalg.norm(outward, axis=1))
    return starts[~np.isnan(radial)], radial[~np.isnan(radial)]


def choose_lag_count(frame_count: int, max_lag: int) -> int:
    """Return a quarter of the duration, clipped to [2, `max_lag`]. Longer lags have too few point pairs."""
    return int(np.clip((frame_count - 1) // 4, 2, max_lag))


def compute_msd(points: TrackPoints, lag_count: int) -> np.ndarray:
    """Return the mean square displacement (MSD) at the lags 1 to `lag_count`, with a column for each lag.

    The pooled row includes only tracks that have every lag, and gives each the same weight at all lags.
    Otherwise slow cells, which stay in the field longest, would bias the long lags downward.
    """
    curves = np.empty((points.track_count + 1, lag_count))
    for lag in range(1, lag_count + 1):
        starts, steps = points.compute_displacements(lag)
        curves[:, lag - 1] = points.average_by_track(starts, np.square(steps).sum(axis=1))
    complete = np.flatnonzero(~np.isnan(curves[:-1]).any(axis=1))
    weights = points.sum_by_track(starts)[complete]
    curves[-1] = divide_or_nan((weights[:, None] * curves[complete]).sum(axis=0), weights.sum())
    return curves


def compute_msd_exponent(points: TrackPoints, lag_count: int) -> np.ndarray:
    """Return the slope of log MSD against log lag: below 1 if confined, 1 if Brownian, 2 if ballistic."""
    curves = compute_msd(points, lag_count)
    log_lags = np.log(np.arange(1, lag_count + 1))
    log_lags -= log_lags.mean()
    log_curves = np.log(np.where(curves > 0, curves, np.nan))
    slopes: np.ndarray = (log_curves * log_lags).sum(axis=1) / np.square(log_lags).sum()
    return slopes


def compute_lyapunov_exponent(points: TrackPoints) -> np.ndarray:
    """Return the least-squares slope of the log distance between two tracks against their age in frames.

    A track's slope is fitted to all of its pairs jointly, with a separate intercept for each pair.
    """
    lengths = np.bincount(points.track, minlength=points.track_count)
    start_times = np.append(points.time, 0)[np.cumsum(lengths) - lengths]
    ages = points.time - start_times[points.track]
    order = np.argsort(lengths, kind="stable")
    moments = np.zeros((2, points.track_count))
    for shift in range(1, min(LYAPUNOV_PAIR_COUNT + 1, points.track_count)):
        paired = np.full(points.track_count, -1)
        paired[order[:-shift]] = order[shift:]
        rows, paired_rows = points.find_rows(paired[points.track], start_times[paired[points.track]] + ages)
        squared_distances = np.square(points.coordinates[rows] - points.coordinates[paired_rows]).sum(axis=1)
        rows, y = rows[squared_distances > 0], np.log(squared_distances[squared_distances > 0]) / 2
        x = ages[rows]
        n, sx, sy, sxx, sxy = (points.sum_by_track(rows, values)[:-1] for values in (None, x, y, x**2, x * y))
        valid = np.flatnonzero(n >= MIN_SHARED_POINTS)
        centered = np.array([sxy - divide_or_nan(sx * sy, n), sxx - divide_or_nan(sx * sx, n)])[:, valid]
        moments[:, valid] += centered
        moments[:, paired[valid]] += centered
    return divide_or_nan(*np.column_stack([moments, moments.sum(axis=1)]))


def compute_transition_rates(points: TrackPoints) -> np.ndarray:
    """Return a (tracks + 1, source, target) array of state changes per frame spent in the source state.

    The coordinates are one-hot states. A point without a state continues the previous state, so a change
    through `IN_TRANSITION` counts once.
    """
    state_count = points.coordinates.shape[1]
    classified = np.flatnonzero(points.coordinates.sum(axis=1) == 1)
    pairs = np.flatnonzero(np.diff(points.track[classified]) == 0)
    starts, ends = classified[pairs], classified[pairs + 1]
    sources, targets = points.coordinates[starts].argmax(axis=1), points.coordinates[ends].argmax(axis=1)
    durations = points.time[ends] - points.time[starts]
    rates = np.empty((points.track_count + 1, state_count, state_count))
    for source in range(state_count):
        is_source = sources == source
        frame_counts = points.sum_by_track(starts[is_source], durations[is_source])
        for target in range(state_count):
            change_counts = points.sum_by_track(starts[is_source & (targets == target) & (source != target)])
            rates[:, source, target] = divide_or_nan(change_counts, frame_counts)
    return rates
