import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastkmcc.preprocessing.encoding import UNSEEN_CODE, TableEncoder
from fastkmcc.serialization.migrations.table_metadata import migrate_categories
from fastkmcc.serialization.schema import dump_state, load_state

pytestmark = pytest.mark.filterwarnings("error")
NAN = np.nan


def encode_column(training_cells, cells=None):
    """Return the encoding of ``cells`` by an encoder that was fitted on ``training_cells``, saved and loaded."""
    encoder = load_state(TableEncoder, dump_state(TableEncoder.fit(pd.DataFrame({"a": training_cells}))))
    return encoder.transform(pd.DataFrame({"a": training_cells if cells is None else cells}))[:, 0]


def test_a_float_array_is_not_copied():
    X = np.array([[1.0, NAN]])
    assert TableEncoder.fit(X).transform(X) is X


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table, lambda data: pd.DataFrame(data).values])
def test_frame_libraries_agree(convert):
    data = {
        "count": [1, None, 3],
        "site": ["b", "a", None],
        "day": [dt.date(1970, 1, 2), None, dt.date(1970, 1, 3)],
        "wait": [dt.timedelta(hours=30), None, dt.timedelta(seconds=1.5)],
        "clock": [dt.time(1, 30), dt.time(0), None],
        "on": [True, None, False],
        "price": [Decimal("1.234"), Decimal("2.500"), None],
        "blank": [None] * 3,
    }
    expected = [
        [1, 1, 86_400, 108_000, 5400, 1, 1.234, NAN],
        [NAN, 0, NAN, NAN, 0, NAN, 2.5, NAN],
        [3, NAN, 172_800, 1.5, NAN, 0, NAN, NAN],
    ]
    encoder = TableEncoder.fit(convert(data))
    np.testing.assert_array_equal(encoder.transform(convert(data)), expected)
    np.testing.assert_array_equal(encoder.transform(encoder.inverse_transform(np.array(expected))), expected)
    assert np.flatnonzero(encoder.categorical_mask).tolist() == [1]
    assert np.flatnonzero(encoder.timestamp_mask).tolist() == [2]
    assert encoder.transform(convert(data)[:0]).shape == (0, 8)


def test_every_label_has_a_code_by_falling_frequency():
    labels = [f"sensor {index:05}" for index in range(20_000)]
    codes = encode_column([*labels, labels[-1]], [labels[-1], labels[0], labels[-2], "other", " "])
    np.testing.assert_array_equal(codes, [0, 1, 19_999, UNSEEN_CODE, NAN])


@pytest.mark.parametrize(
    ("labels", "cells", "expected"),
    [
        (["01", "02"], [2, 1], [1, 0]),
        ([1, 2], ["02", "1.0"], [1, 0]),
        ([False, True], [1.0, 0.0], [1, 0]),
        ([0, 1], [True, False], [1, 0]),
        ([0.1, 0.2], np.float32([0.2, 0.1]), [1, 0]),
        ([0.1, 0.2], np.float32([0.2, 0.1]).astype(float), [1, 0]),
        (["no", "yes"], ["Yes", " NO"], [1, 0]),
        (["CO", "Co"], ["Co", "co"], [1, UNSEEN_CODE]),
        (["001", "01"], [1], [UNSEEN_CODE]),
        (["2024-01-01", "2024-01-02"], pd.to_datetime(["2024-01-02"]), [1]),
        (list(pd.interval_range(0, 2)), ["(1, 2]"], [1]),
    ],
)
def test_a_label_of_another_type_matches_if_only_one_does(labels, cells, expected):
    assert encode_column(pd.Categorical(labels), cells).tolist() == expected


@pytest.mark.parametrize(
    "labels",
    [
        ["Co", "CO", "mA", "MA"],
        ["01", "1", "02", "001"],
        ["1", "2", "3A", "3B"],
        ["1", "2", "3", "3A"],
        ["1", "1A", "2A", "3A"],
        ["1", "2", "3", "4+"],
        ["1:10", "1:20", "1:40", "1:160"],
        ["2009-10", "2010-11", "2011-12", "2012-13", "2013-14", "2008-09", "2014-15"],
        ["1st", "2nd", "3rd"],
        ["1.1", "1.2", "1.9", "1.10"],
        ["1.2.3", "1.2.4", "2.0.0"],
    ],
)
def test_frequent_labels_stay_distinct(labels):
    assert sorted(TableEncoder.fit([[label] for label in labels * 20]).labels[0]) == sorted(labels)


def test_a_rare_spelling_joins_the_frequent_one():
    assert TableEncoder.fit([["Paris"]] * 9 + [[" PARIS."], ["Lyon"]]).labels == [["Paris", "Lyon"]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12 kg", "12.5kg", "1 KG"], [12, 12.5, 1]),
        (["1,5 m³/h", "1.200,5 m³/h"], [1.5, 1200.5]),
        (["-3 °C", "20°C"], [-3, 20]),
        (["1 day", "2 days"], [1, 2]),
        (["12%", "$5", "EUR 7", "n/a"], [12, 5, 7, NAN]),
        (["1", "1.0", "2", "2.0"] * 9, [1, 1, 2, 2] * 9),
        (
            ["36:15", "0:00:01.5", "1 day, 2:00:00", "PT5M", "1h 30min", "1:00 PM"],
            [130500, 1.5, 93600, 300, 5400, 46800],
        ),
        (["18.00.00", "9.45.10"], [64_800, 35_110]),
        (["5 min", "2 h", "1 d"], [300, 7200, 86_400]),
        (["TRUE", "false", ""], [1, 0, NAN]),
        (["1970-01-02", "1970-01-01 00:01"], [86_400, 60]),
    ],
)
def test_text_is_parsed(cells, expected):
    np.testing.assert_array_equal(encode_column(cells), expected)


@pytest.mark.parametrize(
    ("cells", "invalid"),
    [(["1.5", "2.5", "3"], "<0.5"), (["1 kg", "2 kg", "3 kg"], "4 lb"), (["2024-01-01", "2024-01-02"], "unknown")],
)
def test_an_invalid_cell_is_missing_and_named(cells, invalid):
    for training_cells in (cells, [invalid, *cells]):
        with pytest.warns(UserWarning, match=rf"in \"a\", so read as missing: row 0 \('{invalid}'\)"):
            assert np.isnan(encode_column(training_cells, [invalid, *cells])).tolist() == [True] + [False] * len(cells)


def test_a_bare_number_among_quantities_is_reported():
    with pytest.warns(UserWarning, match=r"No unit in \"a\", so read as \"k\": row 2 \('900'\)"):
        encode_column(["1.2k", "3k", "900"])
    assert encode_column(["1 kg", "3 kg"], ["2"]) == 2


def test_dates_that_cannot_be_parsed_are_reported():
    with pytest.warns(UserWarning, match="Not a timestamp.*IST"):
        encode_column([f"2024-01-0{day} 10:00 IST" for day in range(1, 9)])


def test_formats_are_remembered():
    assert encode_column(["1.818,5", "2.254,5"], ["1.500"]) == 1500
    assert encode_column(["1,5", "2,5"], ["1.500"]) == 1.5
    assert encode_column(["13/01/1970"], ["02/01/1970"]) == 86_400
    assert encode_column(["2024-01-01T00:00+09:00"], ["1970-01-01 09:00"]) == 0
    with pytest.raises(ValueError, match=r'"1,500" in "a", row 0, can mean 1500 or 1.5'):
        encode_column(["1.5", "2.5"], ["1,500"])


@pytest.mark.parametrize(("number", "unit"), [(1_704_153_600_000, "milliseconds"), (45_293, "days")])
def test_times_given_as_numbers_are_converted_and_reported(number, unit):
    with pytest.warns(UserWarning, match=f"as times in {unit}"):
        assert encode_column(["2024-01-01"], [number]) == 1_704_153_600
    with pytest.warns(UserWarning, match=f"as times in {unit}"):
        assert encode_column([number, None, "NA"], ["2024-01-02"]) == number


def test_infinity_and_masks():
    with pytest.raises(ValueError, match='infinity at row 1, column "b"'):
        TableEncoder.fit([["a", 1]]).transform(pd.DataFrame({"a": ["a", "a"], "b": [1, np.inf]}))
    masked = np.ma.masked_equal([[1, -9]], -9)
    np.testing.assert_array_equal(TableEncoder.fit(masked).transform(masked), [[1, NAN]])


def test_format_1_number_columns_accept_dates():
    encoder = load_state(TableEncoder, migrate_categories([None, None, [" b", "a"]]))
    X = pd.DataFrame({"t": pd.to_datetime(["1970-01-02 01:00+01:00"]), "d": pd.to_timedelta(["1h"]), "c": [" b"]})
    assert encoder.transform(X).tolist() == [[86_400, 3600, 0]]


def test_dates_for_a_duration_column_are_refused_unless_all_are_missing():
    with pytest.raises(ValueError, match='"2024-01-01" in "a", row 1, is a timestamp'):
        encode_column(["1:30"], ["", "2024-01-01"])
    assert np.isnan(encode_column(["1:30"], [pd.NaT]))
