import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastkmcc.preprocessing.timestamps import make_datetime_index, parse_timestamps

TIMES = [dt.datetime(2024, 1, 5, 3, 4), dt.datetime(2024, 1, 31, 18, 30), dt.datetime(1999, 12, 13, 0, 0)]
SECONDS = [time.replace(tzinfo=dt.UTC).timestamp() for time in TIMES]


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%S.000000000",
        "%Y/%m/%d %H:%M:%S",
        "%Y%m%dT%H%M%S",
        "%Y-%m-%d_%H-%M-%S",
        "%d/%m/%Y %H:%M",
        "%d/%m/%Y %H.%M.%S",
        "%d.%m.%y, %H:%M:%S,000",
        "%m/%d/%Y %I:%M %p",
        "%m-%d-%y %I:%M:%S\u202f%p",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        " %Y-%m-%d %H:%M:%SZ ",
    ],
)
def test_text_formats_give_the_same_seconds(date_format):
    cells = [time.strftime(date_format) for time in TIMES]
    np.testing.assert_array_equal(parse_timestamps([*cells, "", None, "NA"]).seconds, [*SECONDS, *[np.nan] * 3])


@pytest.mark.parametrize(
    "convert",
    [
        list,
        pd.DatetimeIndex,
        pl.Series,
        pa.array,
        lambda times: pa.chunked_array([times[:1], times[1:]]),
        lambda times: np.array(times, "datetime64[m]"),
        lambda times: pd.Series(times).dt.as_unit("ns"),
        lambda times: pd.Series(times).dt.as_unit("ms").dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda times: pd.Series(times).dt.to_period("min"),
        lambda times: pd.Series(times, dtype="category"),
    ],
)
def test_typed_columns_give_the_same_seconds(convert):
    assert parse_timestamps(convert(TIMES)).seconds.tolist() == SECONDS


@pytest.mark.parametrize("cell", ["9999-12-31", "31/12/9999", dt.date(9999, 12, 31), "9999-12-31T00:00:00.000000000Z"])
def test_dates_outside_the_nanosecond_range(cell):
    assert parse_timestamps([cell]).seconds[0] == 253_402_214_400
    assert parse_timestamps([cell], time_zone="Europe/Oslo").local_seconds[0] == 253_402_214_400


@pytest.mark.parametrize("cell", ["2024-03", "03/2024", "Mar 2024", "Mar-24", "01.03.2024", 20240301, "20240301"])
def test_months_and_compact_dates(cell):
    assert make_datetime_index(parse_timestamps([cell]).seconds)[0] == pd.Timestamp("2024-03-01")


@pytest.mark.parametrize("values", [[1714348800, 3], ["1714348800", "3.0"]])
def test_numbers_are_unchanged(values):
    timestamps = parse_timestamps(values)
    assert (timestamps.seconds.tolist(), timestamps.is_datetime) == ([1714348800, 3], False)


def test_an_ambiguous_order_is_an_error_until_it_is_given():
    cells = ["01/01/2024", "02/01/2024"]
    with pytest.raises(ValueError, match=r'"02/01/2024" in "day", row 1, .*--date-order'):
        parse_timestamps(cells, "day")
    assert np.diff(parse_timestamps(cells, date_order="dmy").seconds) == 86_400
    assert np.diff(parse_timestamps(cells, date_order="mdy").seconds) == 31 * 86_400


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["13/01/2024", "14/01/2024", "01/15/2024"], "row 2, is not in the column's dmy order"),
        (["24/01/01", "24/01/20"], "dmy or ymd"),
        (["2024-01-01", "soon"], '"soon" in "timestamps", row 1'),
        (["2024-01-01", "2024-13-01"], "row 1"),
        (["2024-01-01", "Jan 5"], "row 1"),
        ([1.0, np.inf], "row 1"),
        (["2024-01-01 00:00+01:00", "2024-07-01 00:00+02:00", "2024-08-01"], "row 2.*--time-zone"),
        ([[1, 2]], "one-dimensional"),
    ],
)
def test_invalid_cells_are_named(cells, message):
    with pytest.raises(ValueError, match=message):
        parse_timestamps(cells)


@pytest.mark.parametrize("suffix", [" CEST", "+02", " +0200", " UTC+2", "+02:00[Europe/Oslo]"])
def test_offset_spellings(suffix):
    assert parse_timestamps([f"1970-01-01T02:00:00{suffix}"]).seconds == 0


def test_a_time_without_a_zone_takes_that_of_its_column():
    timestamps = parse_timestamps(["2024-01-03T00:00-03:30", "2024-01-03 00:00"])
    assert timestamps.time_zone == "-03:30"
    assert timestamps.seconds.tolist() == [pd.Timestamp("2024-01-03 03:30Z").timestamp()] * 2
    summer = parse_timestamps(["2024-07-01 12:00"], time_zone="Europe/Oslo")
    assert make_datetime_index(summer.seconds, summer.time_zone)[0] == pd.Timestamp("2024-07-01 10:00Z")
