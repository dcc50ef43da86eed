"""Find and parse a table's timestamps, and infer their sampling interval."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.data.columns import find_column
from mltoolkit.data.roles import contains_dates
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import format_names

MAX_STEP_ERROR = 0.25  # relative; tolerates clock jitter and rounded fractional years
MIN_BUSINESS_DAY_COUNT = 10


@dataclass(frozen=True)
class Interval:
    """The sampling interval of sorted timestamps."""

    step: Any  # a number, a Timedelta or a DateOffset
    gap_indices: Array  # the timestamps that are not one step after the previous one


def find_time_column(frame: pd.DataFrame, time: str | int | None) -> str | None:
    """The column that ``time`` names, or else the only column of dates, if any."""
    if time is not None:
        return find_column(list(frame.columns), time, "time")
    names = [str(name) for name, column in frame.items() if contains_dates(column)]
    if len(names) > 1:
        raise ValueError(
            f"The columns {format_names(names)} all contain dates or times. Select one, as in time={names[0]!r}, "
            "or combine them into one column."
        )
    return next(iter(names), None)


def parse_timestamps(column: pd.Series) -> pd.Index:
    """Convert ``column`` to distinct dates or numbers. Raise ValueError if one is missing or repeated."""
    if column.isna().any():
        raise ValueError(
            f"The timestamp is missing in row {column.isna().to_numpy().argmax()} (zero-based). "
            "Fill it in, or drop that row."
        )
    times: pd.Index
    if isinstance(column.dtype, pd.PeriodDtype):
        times = pd.PeriodIndex(column).to_timestamp()
    elif column.dtype.kind in "iufMm":
        times = pd.Index(column)
    else:
        times = _parse_date_texts(column.astype(str))
    if times.has_duplicates:
        raise ValueError(
            f"The timestamp {times[times.duplicated()][0]} occurs more than once. A time series has one row per "
            "timestamp: aggregate the duplicates, or pivot several series into columns."
        )
    return times


def infer_interval(times: pd.Index) -> Interval:
    """The median step of the sorted ``times``, in months, business days or days if they follow the calendar."""
    if isinstance(times, pd.DatetimeIndex):
        local_times = times.tz_localize(None)
        if (local_times - local_times.normalize()).nunique() == 1:
            return _infer_calendar_interval(local_times)
    step, gap_indices = _find_median_step(np.asarray(times[1:] - times[:-1]))
    return Interval(step, gap_indices)


def _infer_calendar_interval(dates: pd.DatetimeIndex) -> Interval:
    month_steps = np.diff(dates.year * 12 + dates.month)
    if dates.day.nunique() == 1:
        month_count, gap_indices = _find_median_step(month_steps, max_error=0)
        return Interval(pd.DateOffset(months=int(month_count)), gap_indices)
    if dates.is_month_end.all():
        month_count, gap_indices = _find_median_step(month_steps, max_error=0)
        return Interval(pd.offsets.MonthEnd(int(month_count)), gap_indices)
    days = dates.to_numpy().astype("datetime64[D]")
    day_count, gap_indices = _find_median_step(np.diff(days).astype(int))
    if day_count == 1 and len(days) >= MIN_BUSINESS_DAY_COUNT and np.is_busday(days).all():
        _, gap_indices = _find_median_step(np.busday_count(days[:-1], days[1:]))
        return Interval(pd.offsets.BusinessDay(), gap_indices)
    return Interval(pd.DateOffset(days=int(day_count)), gap_indices)


def _find_median_step(steps: Array, max_error: float = MAX_STEP_ERROR) -> tuple[Any, Array]:
    median_step = np.sort(steps)[(len(steps) - 1) // 2]
    return median_step, 1 + np.flatnonzero(np.abs(steps / median_step - 1) > max_error)


def _parse_date_texts(texts: pd.Series) -> pd.Index:
    """Parse ISO 8601, or else one format. Of month-first and day-first dates, take those with fewer gaps."""
    iso_times = _parse_format(texts, format="ISO8601")
    if iso_times is not None:
        return iso_times
    candidates = [_parse_format(texts, dayfirst=is_day_first) for is_day_first in (False, True)]
    parsed = [times for times in candidates if times is not None]
    remedy = "Convert the column with pd.to_datetime(column, format=...)."
    if not parsed:
        raise ValueError(f"The timestamps, such as {texts.iloc[0]!r}, are not dates in one format. {remedy}")
    if len(parsed) == 1 or parsed[0].equals(parsed[1]) or parsed[0].has_duplicates:
        return parsed[0]
    gap_counts = [len(infer_interval(times.sort_values()).gap_indices) for times in parsed]
    if gap_counts[0] == gap_counts[1]:
        raise ValueError(f"The timestamps, such as {texts.iloc[1]!r}, may be month-first or day-first. {remedy}")
    return parsed[int(np.argmin(gap_counts))]


def _parse_format(texts: pd.Series, **options: Any) -> pd.Index | None:
    """None if a text does not match. Timestamps with an offset are converted to UTC."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # pandas reports which order of day and month it inferred
        try:
            return pd.DatetimeIndex(pd.to_datetime(texts, utc=True, **options)).tz_localize(None)
        except ValueError:
            return None
