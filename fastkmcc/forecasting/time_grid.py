"""The regular grid of a series' timestamps: its frequency, the position of each row, and the future times."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.preprocessing.timestamps import MIXED_OFFSETS, Timestamps, make_datetime_index
from fastkmcc.serialization.schema import Bounds

_HOUR, _DAY = 3600.0, 86_400.0
_EVERY_DAY = "1111111"
_MAX_GRID_LENGTH, _MAX_STEPS_PER_ROW = 1_000_000, 20  # A grid longer than both allow is a wrong timestamp.


@dataclass(frozen=True)
class TimeGrid:
    """Times ``step`` apart, in a coordinate that depends on ``unit``. The series ends at ``last``.

    ``"number"`` is the plain value, ``"second"`` is elapsed time, ``"day"`` counts the days of ``weekmask`` on the wall
    clock, and ``"month"`` counts calendar months. ``step`` is 0 while there has been only one timestamp.
    """

    unit: Literal["number", "second", "day", "month"]
    step: Annotated[float, Bounds(0)]
    last: float
    time_zone: str | None = None
    time_of_day: Annotated[float, Bounds(0, _DAY)] = 0.0
    day_of_month: Annotated[int, Bounds(1, 31)] = 1  # A shorter month uses its last day.
    weekmask: str = _EVERY_DAY

    def advance(self, count: int) -> TimeGrid:
        return dataclasses.replace(self, last=self.last + count * self.step)

    def get_calendar_lengths(self) -> list[int]:
        """Return the season lengths that the frequency suggests."""
        if self.unit == "number" or not self.step:
            return []
        days_per_week = self.weekmask.count("1")
        periods = {"second": (_HOUR, _DAY, 7 * _DAY), "day": (days_per_week, 52 * days_per_week), "month": (12,)}
        lengths = [period / self.step for period in periods[self.unit]]
        if self.unit == "second" and self.step > 300:
            lengths = lengths[1:]
        return [round(length) for length in lengths if 2 <= length < 2**31 and abs(length - round(length)) < 1e-6]

    def compute_coordinates(self, times: Timestamps) -> FloatArray:
        if self.unit in ("number", "second"):
            return times.seconds
        days = _get_days(times.local_seconds + _DAY / 2 - self.time_of_day)
        if self.unit == "month":
            return _get_days(times.local_seconds).astype("datetime64[M]").astype(np.float64)
        return np.busday_count(self._get_first_day(), days, weekmask=self.weekmask).astype(np.float64)

    def compute_seconds(self, coordinates: FloatArray) -> FloatArray:
        """Return the times of ``coordinates``, as ``Timestamps.seconds``."""
        if self.unit in ("number", "second"):
            return coordinates
        counts = np.rint(coordinates).astype(np.int64)
        if self.unit == "month":
            starts, ends = ((counts + offset).astype("datetime64[M]").astype("datetime64[D]") for offset in (0, 1))
            days = np.minimum(starts + np.timedelta64(self.day_of_month - 1, "D"), ends - np.timedelta64(1, "D"))
        else:
            days = np.busday_offset(self._get_first_day(), counts, weekmask=self.weekmask)
        local_seconds = days.astype(np.float64) * _DAY + self.time_of_day
        if self.time_zone is None:
            return local_seconds
        is_summer = np.ones(len(counts), bool)
        zoned = make_datetime_index(local_seconds).tz_localize(self.time_zone, is_summer, "shift_forward")
        return zoned.as_unit("us").asi8 / 1e6

    def _get_first_day(self) -> np.datetime64:
        return np.busday_offset("1970-01-01", 0, "forward", self.weekmask)


class Alignment(NamedTuple):
    """Where rows lie on a grid. Several rows can share a position, and a position without a row is a gap."""

    grid: TimeGrid
    positions: IntArray
    coordinates: FloatArray  # Of each position.

    def place_values(self, values: FloatArray) -> FloatArray:
        """Return the mean of the values at each position, or NaN."""
        is_present, length = ~np.isnan(values), len(self.coordinates)
        positions = self.positions[is_present]
        counts = np.bincount(positions, minlength=length)
        return np.where(counts > 0, np.bincount(positions, values[is_present] / counts[positions], length), np.nan)

    def get_first_rows(self) -> IntArray:
        """Return the first row at each position, or −1."""
        rows = np.full(len(self.coordinates), -1)
        rows[self.positions[::-1]] = np.arange(len(self.positions))[::-1]
        return rows


def align_rows(times: Timestamps, values: FloatArray, previous: TimeGrid | None = None) -> Alignment:
    """Put rows, in any order, on their own grid, or on the positions that follow the ``previous`` one."""
    if np.isnan(times.seconds).any():
        raise ValueError(f"The timestamp at row {np.isnan(times.seconds).argmax()} is missing. Drop or fill that row.")
    if previous is not None and not previous.step:
        seconds = previous.compute_seconds(np.array([previous.last]))
        local = seconds + (times.local_seconds - times.seconds)[0]
        joined = dataclasses.replace(
            times, seconds=np.append(seconds, times.seconds), local_seconds=np.append(local, times.local_seconds)
        )
        grid = _infer_grid(joined)
        previous = dataclasses.replace(grid, last=float(grid.compute_coordinates(joined)[0]))
    grid = previous or _infer_grid(times)
    coordinates = elapsed = grid.compute_coordinates(times)
    if grid.unit == "second" and times.time_zone is None:
        elapsed = _unwrap_clock_changes(coordinates, grid.step)
    order = np.argsort(elapsed, kind="stable")
    # Each interval is rounded by itself, so that a drifting clock makes no false gaps.
    intervals = np.diff(elapsed[order], prepend=grid.last if previous else elapsed[order[0]] - grid.step) / (
        grid.step or 1
    )
    if previous and intervals[0] < 0.5:
        last, first = (_format_time(grid, value) for value in (grid.last, coordinates[order[0]]))
        raise ValueError(f"series must continue after {last}, but it has a row at {first}. Call fit to start again.")
    intervals[0] = max(intervals[0], 1)
    is_regular = np.mean(np.abs(intervals - np.rint(intervals)) < 0.25) >= 0.9
    offsets = np.rint(intervals).cumsum() if is_regular else np.rint(intervals.cumsum())
    if offsets[-1] > max(_MAX_GRID_LENGTH, _MAX_STEPS_PER_ROW * len(order)):
        index = int(intervals.argmax())
        raise ValueError(
            f"The timestamps span {offsets[-1]:,.0f} steps but have only {len(order):,} rows: {intervals[index]:,.0f} "
            f"steps are absent before {_format_time(grid, coordinates[order[index]])}. Correct or drop the stray rows."
        )
    positions = np.empty(len(order), np.intp)
    positions[order] = offsets - 1
    _check_single_series(grid, coordinates[order], elapsed[order], values[order])

    # A position takes the time of the last row at or before it, so a row keeps its own timestamp.
    every = np.arange(int(offsets[-1]))
    anchors = np.maximum(np.searchsorted(offsets - 1, every, "right") - 1, 0)
    grid_coordinates = coordinates[order][anchors] + grid.step * (every - (offsets[anchors] - 1))
    if not is_regular:
        grid_coordinates = grid_coordinates[0] + grid.step * every
    return Alignment(dataclasses.replace(grid, last=float(grid_coordinates[-1])), positions, grid_coordinates)


def _get_days(local_seconds: FloatArray) -> np.ndarray:
    return (local_seconds // _DAY).astype(np.int64).astype("datetime64[D]")


def _infer_grid(times: Timestamps) -> TimeGrid:
    seconds = np.unique(times.seconds)
    step = _infer_step(seconds)
    if not times.is_datetime:
        return TimeGrid("number", step, 0.0)
    local = np.unique(times.local_seconds)
    days, time_of_day = _get_days(local), float(np.median(local % _DAY))
    is_daily = step >= 0.95 * _DAY and np.mean(np.abs(local % _DAY - time_of_day) <= 2 * _HOUR) >= 0.9
    if not is_daily or (times.time_zone and np.ptp(seconds % _DAY) == 0 < np.ptp(local % _DAY)):
        return TimeGrid("second", step, 0.0, times.time_zone)
    time_zone = times.time_zone
    if time_zone == MIXED_OFFSETS:  # The offsets of future days are unknown, so the dates are the wall clock's.
        time_zone = None
    months = days.astype("datetime64[M]")
    from_start = (days - months).astype(int)
    from_end = ((months + np.timedelta64(1, "M")) - days).astype(int)
    if step >= 27 * _DAY and len(np.unique(months)) == len(days) and min(np.ptp(from_start), np.ptp(from_end)) <= 4:
        day = 31 if (from_end == 1).mean() > 0.6 else int(np.bincount(from_start).argmax()) + 1
        return TimeGrid("month", _infer_step(months.astype(np.float64)), 0.0, time_zone, time_of_day, day)
    step, weekmask = max(round(_infer_step(np.unique(days).astype(np.float64))), 1), _EVERY_DAY
    if step == 1 and np.ptp(days).astype(int) >= 14 and len(days) >= 10:
        weekmask = "".join(str(int(count > 0)) for count in np.bincount((days.astype(int) + 3) % 7, minlength=7))
    return TimeGrid("day", float(step), 0.0, time_zone, time_of_day, weekmask=weekmask)


def _infer_step(coordinates: FloatArray) -> float:
    """Return the short interval that the others are multiples of, or else the median interval, or 0."""
    intervals = np.sort(np.diff(coordinates))
    if not len(intervals):
        return 0.0
    shortest = np.median(intervals[intervals <= 1.4 * intervals[len(intervals) // 20]])
    multiples = intervals / shortest
    step = float(shortest if np.mean(np.abs(multiples - np.rint(multiples)) < 0.25) >= 0.9 else np.median(intervals))
    # Undo jitter and floating-point error: prefer a round number that the intervals cannot be told from.
    tolerance = np.median(np.abs(intervals - step * np.rint(intervals / step))) + 2 * np.spacing(
        np.abs(coordinates).max()
    )
    roundings = [round(step / unit) * unit for unit in (_HOUR, 60.0)] + [round(step, digits) for digits in range(10)]
    return next((rounded for rounded in roundings if rounded > 0 and abs(rounded - step) <= tolerance), step)


def _unwrap_clock_changes(seconds: FloatArray, step: float) -> FloatArray:
    """Return elapsed time for wall-clock times, in file order or its reverse, that repeat an hour at night."""
    direction = 1 if seconds[-1] >= seconds[0] else -1
    ordered = seconds[::direction]
    jumps = np.diff(ordered) - step
    is_night = (ordered[1:] + _HOUR) % _DAY <= 5 * _HOUR
    is_set_back = (np.abs(jumps + _HOUR) < step / 2) & is_night
    if not 0 < step <= _HOUR or not 0 < is_set_back.sum() <= 1 + np.ptp(seconds) / (360 * _DAY):
        return seconds
    days = _get_days(ordered[1:])
    is_change_day = (days.astype(int) % 7 == 3) & np.isin(days.astype("datetime64[M]").astype(int) % 12, (2, 3, 8, 9))
    is_set_forward = (np.abs(jumps - _HOUR) < step / 2) & is_night & is_change_day  # A Sunday in spring.
    unwrapped = ordered + _HOUR * np.append(0, (is_set_back.astype(int) - is_set_forward).cumsum())
    return unwrapped[::direction] if (np.diff(unwrapped) >= 0).mean() > 0.99 else seconds


def _check_single_series(grid: TimeGrid, coordinates: FloatArray, elapsed: FloatArray, values: FloatArray) -> None:
    """Raise if many timestamps, which are sorted, repeat with other values."""
    is_conflict = (np.diff(elapsed) == 0) & (np.abs(np.diff(values)) > 0)
    if is_conflict.sum() > max(0.1 * len(values), 1):
        raise ValueError(
            f"{is_conflict.sum():,} rows repeat a timestamp with another value, first at "
            f"{_format_time(grid, coordinates[is_conflict.argmax()])}. If the rows hold several series, pass the "
            "column that labels them as --by; in Python, fit each group separately."
        )


def _format_time(grid: TimeGrid, coordinate: float) -> str:
    seconds = grid.compute_seconds(np.array([coordinate]))
    return f"{seconds[0]:.15g}" if grid.unit == "number" else str(make_datetime_index(seconds, grid.time_zone)[0])
