"""Containers, encodings, workbooks and Parquet layouts."""

import bz2
import datetime as dt
import gzip
import io
import lzma
import tarfile
import uuid
import zipfile
from compression import zstd

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastkmcc.io import json_lines
from fastkmcc.io.columns import find_timestamp_columns, read_times
from fastkmcc.io.reader import open_table
from fastkmcc.io.source import ReadOptions
from fastkmcc.io.writer import write_table

CSV = b"x,y\n1,2\n3,4\n"


def read_cells(path, **options):
    with open_table(str(path), ["y"], ReadOptions(**options)) as table:
        return table.read_all().cells


def read_numbers(path, **options):
    with open_table(str(path), ["y"], ReadOptions(**options)) as table:
        rows = table.read_all()
        return {name: table.parser.parse_numbers(rows, name).tolist() for name in table.names}


def make_zip(content, names=("data/t.csv", "README.txt", "__MACOSX/data/._t.csv")):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return file.getvalue()


def make_tar(content):
    file, member = io.BytesIO(), tarfile.TarInfo("t.csv")
    member.size = len(content)
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress, make_zip, make_tar])
@pytest.mark.parametrize("file_format", ["csv", "jsonl", "parquet"])
def test_compressed_files_are_read(tmp_path, compress, file_format):
    content = {
        "csv": CSV,
        "jsonl": b'{"x": 1, "y": 2}\n\n{"y": 4.0, "x": "3"}',
        "parquet": pd.read_csv(io.BytesIO(CSV)).to_parquet(),
    }
    (tmp_path / "t").write_bytes(compress(content[file_format]))
    assert read_numbers(tmp_path / "t") == {"x": [1, 3], "y": [2, 4]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(CSV)[:-9], "truncated or damaged"),
        (lzma.compress(CSV)[:30], "truncated or damaged"),
        (make_zip(CSV, ["a.csv", "b.csv"]), 'it has 2 files, "a.csv", "b.csv"'),
        (b'{"y": 1}\n{"y": \n', "Line 2 is not a JSON object"),
        (b'[{"y": 1}]', "one object per line"),
        (b"PAR1 truncated", "not a valid Parquet file"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, content, message):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_cells(tmp_path / "t")


def test_json_values_of_mixed_types_survive_block_boundaries(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "BLOCK_CHARACTERS", 1)
    (tmp_path / "t").write_text('{"x": null, "y": 1.234}\n{"x": "<0.5"}\n{"x": [1], "y": true}\n')
    assert read_cells(tmp_path / "t").to_pydict() == {"x": ["", "<0.5", "[1]"], "y": ["1.234", "", "true"]}


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Δp", "utf-8"), ("温度", "utf-8"), ("é", "utf-8-sig"), ("°C", "cp1252"), ("m³", "cp1252"), ("Δp", "utf-16")],
)
def test_the_encoding_does_not_depend_on_the_numbers(tmp_path, name, encoding):
    rng = np.random.default_rng(0)
    for row_count in range(5, 200, 5):
        frame = pd.DataFrame(rng.normal(size=(row_count, 3)).round(3), columns=[name, "flow", "y"])
        frame.to_csv(tmp_path / "t", index=False, encoding=encoding)
        assert read_cells(tmp_path / "t").column_names[0] == name


def test_a_quoted_empty_cell_in_a_single_column_is_missing(tmp_path):
    pd.DataFrame({"y": [1, None, 3, None]}).to_csv(tmp_path / "t", index=False)
    np.testing.assert_array_equal(read_numbers(tmp_path / "t")["y"], [1, np.nan, 3, np.nan])


def test_separate_date_and_time_columns_are_combined(tmp_path):
    (tmp_path / "t").write_text("Date;Time;y\n13/01/1970;18.00.00;1\n14/01/1970;00.30.00;2\n")
    with open_table(str(tmp_path / "t")) as table:
        assert (read_times(table.read_all(), table.parser, "Date").seconds / 3600).tolist() == [306, 312.5]


def test_a_workbook_gives_the_first_visible_sheet_with_percentages_and_durations(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["y"])
    workbook.active.sheet_state = "hidden"
    sheet = workbook.create_sheet("Visible")
    sheet.append(["share", "wait", "literal", "y"])
    for share, hours in [(0.07, 1.5), (0.285, 36)]:
        sheet.append([share, dt.timedelta(hours=hours), 5, 1.234])
        for cell, number_format in zip(sheet[sheet.max_row], ["0.0%", "[h]:mm", '0"%"'], strict=False):
            cell.number_format = number_format
    workbook.active = 1
    workbook.save(tmp_path / "t.xlsx")
    expected = {"share": [7, 28.5], "wait": [5400, 129_600], "literal": [5, 5], "y": [1.234, 1.234]}
    assert read_numbers(tmp_path / "t.xlsx") == read_numbers(tmp_path / "t.xlsx", decimal=",") == expected


@pytest.mark.parametrize("pattern", ["part.{}.parquet", "part.{}", "month={}/data.parquet"])
def test_parquet_parts_are_read_in_numeric_order(tmp_path, pattern):
    for number in range(12):
        (path := tmp_path / pattern.format(number)).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"y": [number]}), path)
    (tmp_path / "_SUCCESS").touch()
    assert all(column == list(range(12)) for column in read_cells(tmp_path).to_pydict().values())


def test_symlinked_partitions_keep_their_rows_and_their_text(tmp_path):
    (tmp_path / "table" / "site=007").mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "table" / "site=8").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "cycle").symlink_to(tmp_path / "table")
    for directory in ("table/site=007", "elsewhere"):
        pq.write_table(pa.table({"y": [1]}), tmp_path / directory / "0.parquet")
    assert read_cells(tmp_path / "table")["site"].to_pylist() == ["007", "8"]


def test_parquet_parts_may_differ_in_text_types_and_repeat_names(tmp_path):
    labels = [pa.array(["a"]), pa.array(["b"]).dictionary_encode(), pa.array(["c"], pa.string_view())]
    for number, label in enumerate(labels):
        columns = [label, pa.array([b"raw"], pa.binary_view()), [1], [2.5]]
        pq.write_table(pa.table(columns, names=["label", "bytes", "y", "y"]), tmp_path / f"{number}.parquet")
    expected = {"label": ["a", "b", "c"], "bytes": [b"raw"] * 3, "y": [1] * 3, "y_2": [2.5] * 3}
    assert read_cells(tmp_path).to_pydict() == expected


def test_typed_cells_pass_through_unchanged(tmp_path):
    frame = pd.DataFrame({"wait": pd.to_timedelta(["1h"]), "y": [1.0]}, index=pd.to_datetime(["9999-12-31"]))
    table = pa.table(frame).append_column("key", pa.array([uuid.UUID(int=1).bytes], pa.uuid()))
    pq.write_table(table, tmp_path / "t", use_deprecated_int96_timestamps=True)
    for name in ("out.parquet", "out.csv"):
        write_table(str(tmp_path / name), [read_cells(tmp_path / "t")])
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet")[["wait", "y"]], frame)
    assert pq.read_table(tmp_path / "out.parquet")["key"].to_pylist() == [uuid.UUID(int=1)]
    row = (tmp_path / "out.csv").read_text().splitlines()[1]
    assert row == f"0 days 01:00:00,1,9999-12-31 00:00:00.000000,{uuid.UUID(int=1)}"


def test_xlsx_and_compressed_output(tmp_path):
    block = pa.table({"=a": ["=1+1", "007", "1.5"], "y": [0.5, None, np.inf]})
    for name in ("out.xlsx", "out.tsv.gz"):
        write_table(str(tmp_path / name), [block[:1], block[1:]])
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(sheet.values) == [("=a", "y"), ("=1+1", 0.5), ("007", None), (1.5, "inf")]
    assert sheet["A1"].data_type == sheet["A2"].data_type == "s"
    assert gzip.decompress((tmp_path / "out.tsv.gz").read_bytes()) == b"'=a\ty\n'=1+1\t0.5\n007\t\n1.5\tinf\n"


@pytest.mark.parametrize("cell", ["<0.5", "3A", "4+"])
def test_a_first_cell_that_is_not_a_number_is_not_a_units_row(tmp_path, cell):
    (tmp_path / "t").write_text(f"y\n{cell}\n1\n2\n3\n")
    assert read_cells(tmp_path / "t")["y"].to_pylist() == [cell, "1", "2", "3"]


def test_live_output_is_readable_after_each_block(tmp_path):
    path, block, contents = tmp_path / "out.csv", pa.table({"y": [1]}), []

    def generate_blocks():
        for length in (0, 1):
            yield block[:length]
            contents.append(path.read_text())

    write_table(str(path), generate_blocks(), is_live=True)
    assert contents == ["y\n", "y\n1\n"]


def test_day_numbers_under_a_date_name_are_times(tmp_path):
    (tmp_path / "t").write_text("date,count,y\n25570,25570,1\n25571.5,25571,2\n")
    with open_table(str(tmp_path / "t")) as table:
        rows = table.read_all()
        assert find_timestamp_columns(rows, table.parser) == ["date"]
        assert read_times(rows, table.parser, "date").seconds.tolist() == [86_400, 216_000]
