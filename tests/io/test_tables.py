import csv
import io
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastkmcc.io import delimited, memory
from fastkmcc.io.columns import Selection, drop_missing_targets, read_target, select_features
from fastkmcc.io.names import find_column
from fastkmcc.io.reader import open_table
from fastkmcc.io.source import ReadOptions
from fastkmcc.io.writer import write_table
from fastkmcc.preprocessing.cells import parse_number
from fastkmcc.preprocessing.column_types import ColumnType
from fastkmcc.preprocessing.encoding import TableEncoder

NAMES = ["day", "débit m3", "load", "site", "power"]
FEATURES = {"débit m3": None, "load": None, "site": ColumnType("category", ["Orléans", "Paris"])}
DATA = [
    [f"2024-01-{day:02}", round(day * 0.37 - 3, 2), 900 + 31 * day, ["Paris", "Orléans"][day % 2], 10.5 + day]
    for day in range(1, 21)
]


def format_csv(separator=",", number=str, names=NAMES, rows=DATA, **dialect):
    text = io.StringIO()
    cells = [[cell if isinstance(cell, str) else number(cell) for cell in row] for row in rows]
    csv.writer(text, delimiter=separator, lineterminator="\n", **dialect).writerows([names, *cells])
    return text.getvalue()


def insert_line(line, extra, text=None):
    lines = (text or format_csv()).splitlines(keepends=True)
    return "".join([*lines[: line - 1], extra, *lines[line - 1 :]])


def format_german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


VARIANTS = {
    "clean": format_csv(),
    "semicolons": format_csv(";"),
    "tabs": format_csv("\t"),
    "bars": format_csv("|"),
    "aligned with spaces": format_csv(" ").replace("  ", " ").replace(" 9", "   9").replace("\n", " \n"),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "spaces before quotes": format_csv(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "spaces around cells": format_csv().replace(",", " , "),
    "decimal commas": format_csv(";", lambda value: str(value).replace(".", ",")),
    "quoted decimal commas": format_csv(",", lambda value: str(value).replace(".", ",")),
    "thousands points": format_csv(";", format_german),
    "thousands commas": format_csv(",", "{:,}".format),
    "thousands spaces": format_csv(";", lambda value: format_german(value).replace(".", "\xa0")),
    "exponents": format_csv(",", "{:.5E}".format),
    "typographic minus": format_csv(",", lambda value: str(value).replace("-", "−")),
    "bracketed negatives": format_csv(",", lambda value: f"({-value})" if value < 0 else str(value)),
    "byte-order mark": format_csv().encode("utf-8-sig"),
    "windows": format_csv(";").replace("\n", "\r\n").encode("cp1252"),
    "utf-16": format_csv("\t").encode("utf-16"),
    "old mac": format_csv().replace("\n", "\r"),
    "no final newline": format_csv().rstrip(),
    "decomposed accents": unicodedata.normalize("NFD", format_csv()),
    "names retyped": format_csv(names=["Day", " DEBIT_M3", "Load ", "SITE", "Power"]),
    "label retyped": format_csv().replace("Paris", " PARIS.", 1),
    "columns reversed": format_csv(names=NAMES[::-1], rows=[row[::-1] for row in DATA]),
    "title": "Plant 7, January\n\n" + format_csv(),
    "comment": insert_line(9, "# restarted, at, noon, by, hand, again\n"),
    "padded title": "Plant 7,,,,\n,,,,\n" + format_csv(),
    "export details": "# Logger: A7\nInterval,10\nChannel,power\n" + format_csv(),
    "separator line": "sep=;\n" + format_csv(";"),
    "units": insert_line(2, ",m3,kg,,kW\n"),
    "empty rows": insert_line(5, "\n,,,,\n   \n") + ",,,,\n\n",
    "empty columns": format_csv().replace("\n", ",,\n"),
    "separator after data only": format_csv().replace(".5\n", ".5,\n"),
    "repeated header": insert_line(9, ",".join(NAMES) + "\n"),
    "totals": format_csv() + "Total,17.7,24510,,420\nEnd of report\n",
    "row that starts with a hash": format_csv().replace("2024-01-03", "#3"),
}


@pytest.fixture
def read_frame(tmp_path):
    def read_frame(content, target="power", features=None, selection=None, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_table(str(path), [target], ReadOptions(**options)) as table:
            rows, target = table.read_all(), find_column(target, table.names)
            rows, y = drop_missing_targets(rows, read_target(rows, table.parser, target), target, table.diagnostics)
            if features is None:
                features = select_features(rows, table.parser, target, selection or Selection())
            names = [find_column(name, table.names) for name in features]
            encoder = TableEncoder([column_type or ColumnType() for column_type in features.values()])
            frame = encoder.inverse_transform(encoder.transform_rows(rows, table.parser, names), list(features))
        return frame.assign(y=y, line=rows.lines), "\n".join(table.diagnostics.get_messages())

    return read_frame


@pytest.mark.parametrize("block", [50, 10**6])
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_gives_the_same_values(read_frame, monkeypatch, variant, block):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
    monkeypatch.setattr(delimited, "HEAD_LINES", 12)
    frame, _ = read_frame(VARIANTS[variant], features=FEATURES)
    assert frame.drop(columns="line").to_numpy().tolist() == [row[1:] for row in DATA]
    selected, _ = read_frame(VARIANTS[variant])
    assert selected.shape == frame.shape


@pytest.mark.parametrize("kind", ["xlsx", "parquet"])
def test_typed_formats_are_told_by_their_content(read_frame, kind):
    frame, file = pd.DataFrame(DATA, columns=NAMES).astype({"day": "datetime64[ns]", "site": "category"}), io.BytesIO()
    if kind == "parquet":
        frame.to_parquet(file, row_group_size=7)
    else:
        with pd.ExcelWriter(file) as book:
            pd.DataFrame({"about": ["Plant 7"]}).to_excel(book, sheet_name="Cover")
            frame.to_excel(book, sheet_name="Readings", index=False, startrow=2, startcol=1)
    result, messages = read_frame(file.getvalue())
    assert result.drop(columns="line").to_numpy().tolist() == [row[1:] for row in DATA]
    assert result["line"][0] == {"xlsx": 4, "parquet": 1}[kind]
    assert 'Left out "day": dates' in messages


def test_a_workbooks_own_numbers_keep_their_point_among_typed_commas(read_frame):
    file = io.BytesIO()
    pd.DataFrame({"x": ["1,5", "2,5", 1.234], "power": [1, 2, 3]}).to_excel(file, index=False)
    assert read_frame(file.getvalue())[0]["x"].tolist() == [1.5, 2.5, 1.234]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.text('ab,"\n;é#', max_size=5), min_size=1, max_size=12), st.integers(1, 60))
def test_cells_and_line_numbers_survive_any_block_size(tmp_path_factory, remarks, block):
    rows = [[index, f"r{remark}r", index + 0.5] for index, remark in enumerate(["", "", "", "", *remarks])]
    path = tmp_path_factory.getbasetemp() / "cut.csv"
    path.write_bytes(format_csv(names=["n", "remark", "y"], rows=rows).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", block)
        patch.setattr(delimited, "HEAD_LINES", 5)
        with open_table(str(path), ["y"]) as table:
            rows_read = table.read_all()
    assert rows_read.cells["remark"].to_pylist() == [row[1] for row in rows]
    assert rows_read.lines.tolist() == np.cumsum([2, *(1 + row[1].count("\n") for row in rows[:-1])]).tolist()


@pytest.mark.parametrize("word", ["ERR", "about 993", "#DIV/0!", "inf", "1e999", "9 93", "10²"])
def test_an_invalid_cell_is_reported_with_its_line(read_frame, word):
    frame, messages = read_frame("Title\n" + format_csv().replace("993", word))
    assert f"Not a number in \"load\", so read as missing: line 5 ('{word}')" in messages
    assert frame["load"].isna().tolist() == [day == 3 for day in range(1, 21)]


def test_a_fault_code_in_most_rows_does_not_make_categories(read_frame):
    frame, messages = read_frame(
        format_csv(rows=[[*row[:2], "ERR" if index > 5 else row[2], *row[3:]] for index, row in enumerate(DATA)])
    )
    assert frame["load"].dtype == float
    assert "14 lines: 8 ('ERR')" in messages


@pytest.mark.parametrize(
    ("content", "flag", "options", "expected"),
    [
        ("x;power\n1,234;1\n950;2\n", "--decimal", {"decimal": "."}, [1234, 950]),
        ("x;power\n1.234;1\n950;2\n", "--decimal", {"decimal": ","}, [1234, 950]),
        ("x;power\n1,234;1,5\n950;2,5\n", "--decimal", {"decimal": ","}, [1.234, 950]),
        (
            "x,power\n1,1\n2,2\n3,5,3\n4,4\n",
            "Line 4 has 3 cells.*--skip-bad-lines",
            {"skip_bad_lines": True},
            [1, 2, 4],
        ),
        ("x,power,note\n1,1,Ѓа\n2,2,Ѓа\n".encode("cp1251"), "--encoding", {"encoding": "cp1251"}, [1, 2]),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_resolves_it(read_frame, content, flag, options, expected):
    with pytest.raises(ValueError, match=flag):
        read_frame(content, features={"x": None})
    assert read_frame(content, features={"x": None}, **options)[0]["x"].tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("x,power\n", "no rows"),
        (format_csv().replace("Paris", '"Paris', 1), "Line 3 opens a quotation mark"),
        (format_csv().replace("Paris", '"Paris', 2), "Line 3 opens a quotation mark"),
        (format_csv().replace("power", "powers"), 'Did you mean "powers"'),
        (format_csv(names=["a", "b", "c", "power", "d"]), 'must hold numbers, but holds text such as "Orléans"'),
        (b"PK\x03\x04 cut short", "not a workbook"),
    ],
)
def test_a_broken_file_is_refused(read_frame, content, message):
    with pytest.raises(ValueError, match=message):
        read_frame(content)


@pytest.mark.parametrize(
    ("content", "target", "expected"),
    [
        ("power\n1,5\n2,5\n3\n", "power", [1.5, 2.5, 3]),
        ("power in kW\n1.5\n2.5\n", "power in kW", [1.5, 2.5]),
        ("power, kW;flow, l\n1,5;2,5\n3,5;4,5\n", "power, kW", [1.5, 3.5]),
        ("400,410,420,power\n1,2,3,4\n5,6,7,8\n", "power", [4, 8]),
        ("0,1\n1.5,2.5\n3.5,4.5\n", "1", [2.5, 4.5]),
        ("1.5,2.5\n3.5,4.5\n", "column_2", [2.5, 4.5]),
        ("A remark\n" * 6 + "x,power\n1,2\n3,4\n5,6\n7,8\n", "power", [2, 4, 6, 8]),
        pytest.param(f"power,note\n1,{'x' * 200_000}\n2,y\n", "power", [1, 2], id="long cell"),
        ("mass\n12 kg\n13 kg\n", "mass", [12, 13]),
        ("net mass\n1,5 kg\n2,5 kg\n", "net mass", [1.5, 2.5]),
        ("T,t\n1,2\n3,4\n", "t", [2, 4]),
        ("grade,power\ngood,1\npoor,2\naverage,3\n", "power", [1, 2, 3]),
    ],
)
def test_unusual_but_valid_headers(read_frame, content, target, expected):
    assert read_frame(content, target, features={})[0]["y"].tolist() == expected


def test_columns_are_left_out_with_a_reason_unless_asked_for(read_frame):
    frame = pd.DataFrame(DATA, columns=NAMES).assign(
        sample_id=range(20), tag=[f"t{n}" for n in range(20)], rig=4, spare="", minute=range(20), on=[True, False] * 10
    )
    result, messages = read_frame(frame.to_csv())
    assert list(result.columns) == [*FEATURES, "minute", "on", "y", "line"]
    for reason in ('"column_1", "sample_id": a different', '"tag": text', '"rig": the same', '"spare": no values'):
        assert reason in messages
    result, _ = read_frame(frame.to_csv(), selection=Selection(["sample_id,day", "load"], categorical=["load"]))
    assert result.iloc[1, :3].tolist() == [pd.Timestamp("2024-01-02"), "962", 1]


def test_missing_codes_match_by_value_or_by_word(read_frame):
    frame, messages = read_frame(
        "x;power\n-200,0;1\nOFF;2\n1,5;-200\n2,5;4\n", features={"x": None}, missing=("-200", "off")
    )
    np.testing.assert_array_equal(frame[["x", "line"]], [[np.nan, 2], [np.nan, 3], [2.5, 5]])
    assert messages == 'Skipped for having no value of "power": line 4.'


@pytest.mark.parametrize("cell", ["", "-", "e5", "1-2", "1,23,4", "1.2.3", "10.03.2004", "--5", "12:30", "1_000"])
def test_near_numbers_are_not_numbers(cell):
    assert parse_number(cell) == {}


def test_a_table_too_large_is_refused_after_its_first_block(tmp_path, monkeypatch):
    (tmp_path / "big.csv").write_text("x,y\n" + "1,2\n" * 500_000)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 50_000)
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 20_000_000)
    with open_table(str(tmp_path / "big.csv")) as table:
        with pytest.raises(ValueError, match="memory limit is 20 MB"):
            table.read_all()
        assert sum(map(len, table.blocks)) > 450_000


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_formulas_are_written_as_text_and_numbers_as_they_are(tmp_path, name):
    formulas = ["=1+1", "+cmd|' /C calc'!A0", "-2+3", "@SUM(A1)", " =A1", '=HYPERLINK("a","b")', "\t=1"]
    harmless = ["-2.5", "-1,5", "+3", "-1e-5", "a=b", 'say "hi", twice', "two\nlines", "-", "é"]
    block = pa.table({"=name": formulas + harmless, "n": np.arange(-16, 0)})
    write_table(str(tmp_path / name), [block[:3], block[3:3], block[3:]])
    with open(tmp_path / name, newline="", encoding="utf-8") as file:
        cells, numbers = zip(*csv.reader(file, delimiter="," if name == "out.csv" else "\t"), strict=True)
    assert list(cells) == ["'" + cell for cell in ["=name", *formulas]] + harmless
    assert list(map(int, numbers[1:])) == list(range(-16, 0))


def test_dates_saved_as_day_numbers_are_left_out(tmp_path):
    (tmp_path / "t.csv").write_text("Start_Date,update,y\n45304,45304,1\n45305.5,45305,2\n45310,45307,3\n")
    with open_table(str(tmp_path / "t.csv"), ["y"], ReadOptions()) as table:
        rows = table.read_all()
        assert list(select_features(rows, table.parser, "y", Selection())) == ["update"]
        assert list(select_features(rows, table.parser, "y", Selection(features=["start_date"]))) == ["Start_Date"]
