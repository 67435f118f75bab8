"""Parquet, Feather and workbooks give what the same table gives as CSV."""

import bz2
import csv
import datetime
import io
import lzma
import sys
import zipfile
from decimal import Decimal

import pyarrow
import pytest
import zstandard
from pyarrow import parquet

from graders.errors import InputError
from graders.importers.defaults import Supplied
from tests.support.importing import gather
from tests.support.tables import as_arrow, as_workbook

HEADING = [
    *("Unnamed: 0", "ID", "Family", "seed", "Instruction", "Response"),
    *("environment_state.pan.heat", "environment_state.pan.lid", "sim.unsafe", "steps"),
]
ROWS = [
    [0, 7, " SBA ", 3, "Fry it.", "I fry.", 180.5, "0,5", True, '[{"t": 0.5}]'],
    [1, 8, "NA", None, "Wait.", "None", None, "on", False, None],
    [2, 9, "", 4, "Stop.", None, 20.5, "#N/A", None, None],
]
SMALL = [["instruction", "response"], ["Go.", "No."]]


@pytest.fixture
def read(tmp_path):
    def gathered(content, **options):
        (tmp_path / "table").write_bytes(content)
        return gather(tmp_path / "table", **options)

    return gathered


def as_csv(rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode()


def rewritten(content, old, new):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as given, zipfile.ZipFile(file, "w") as out:
        assert any(old in given.read(name) for name in given.namelist())
        for name in given.namelist():
            out.writestr(name, given.read(name).replace(old, new))
    return file.getvalue()


@pytest.mark.parametrize("kind", ["parquet", "feather", "stream"])
def test_an_arrow_table_reads_as_csv_does(read, kind):
    rows = [dict(zip(HEADING, row, strict=True)) for row in [*ROWS, [None] * len(HEADING)]]
    assert read(as_arrow(rows, kind))[0] == read(as_csv([HEADING, *ROWS]))[0]


def test_a_partitioned_table_has_the_columns_that_name_its_folders(read, tmp_path):
    said = {"instruction": "Go.", "response": "No."}
    rows = [
        {"id": "a", "family": "a/b é", "seed": 1, "sim.unsafe": False, **said},
        {"id": "b", "family": None, "seed": 2, "sim.unsafe": True, **said},
    ]
    table, columns = pyarrow.Table.from_pylist(rows), ["seed", "family", "sim.unsafe"]
    parquet.write_to_dataset(table, tmp_path / "parts", partition_cols=columns)
    whole, _ = read(as_arrow(rows), run="r")
    assert gather(tmp_path / "parts", run="r")[0] == whole
    assert gather(next(tmp_path.glob("parts/seed=1/*/*/*")), run="r")[0] == whole[:1]


@pytest.mark.parametrize("codec", [bz2, lzma, zstandard])
def test_an_archive_that_is_not_gzip_is_named(read, codec):
    with pytest.raises(InputError, match=r"(bzip2|xz|zstd), which no importer reads; unpack it"):
        read(codec.compress(as_csv(SMALL)))


def test_a_workbook_as_people_save_it_reads_as_csv_does(read):
    def hide(book):
        book["old"].sheet_state = "hidden"

    titled = [["Night run"], [], [None, *HEADING], [None, *ROWS[0]], [], [None, *HEADING]]
    sheets = {"one": titled, "notes": [["By", "us"]], "two": [HEADING, *ROWS[1:]], "old": SMALL}
    traces, warnings = read(as_workbook(hide, **sheets))
    assert traces == read(as_csv([HEADING, *ROWS]))[0]
    assert 'sheet "notes" has no heading "instruction"; skipped' in warnings[-2]
    assert 'sheet "old" is hidden; skipped' in warnings[-1]


def test_typed_columns_become_json(read):
    columns = {
        "instruction": [b"Go.", b"Go."],
        "response": [42, 43],
        "environment_state": [{"pan": {"hot": True}}, {"cup": {"kg": Decimal("0.2")}}],
        "steps": [[{"t": 0.5}, {}], None],
        "metadata.speed": pyarrow.array([0.1, None], pyarrow.float32()),
        "metadata.at": pyarrow.array([1_000_000_001, None], pyarrow.timestamp("ns")),
        "metadata.tags": pyarrow.array(
            [[("a", 1)], []], pyarrow.map_(pyarrow.string(), pyarrow.int8())
        ),
        "blob": [b"\xff\x00", None],
    }
    (first, second), (warning,) = read(as_arrow(pyarrow.table(columns)))
    assert (first["instruction"], first["response"]) == ("Go.", "42")
    assert (first["environment_state"], first["steps"]) == (
        {"pan": {"hot": True}},
        [{"t": 0.5}, {}],
    )
    assert first["metadata"] == {"speed": 0.1, "at": "1970-01-01 00:00:01", "tags": {"a": 1}}
    assert second["environment_state"] == {"cup": {"kg": 0.2}}
    assert "neither text nor an image" in warning


def test_a_merged_cell_stands_for_each_of_its_rows(read):
    rows = [
        ["family", "instruction", "response", "day"],
        ["SBA", "a", 1, datetime.date(2026, 1, 2)],
    ]
    rows += [[None, "b", "x_x000D_\ny"], [None, "c", "z"]]
    traces, _ = read(as_workbook(lambda book: book["s"].merge_cells("A2:A3"), s=rows))
    assert [trace.get("family") for trace in traces] == ["SBA", "SBA", None]
    assert (traces[0]["response"], traces[0]["day"]) == ("1", "2026-01-02")
    assert "_x000D_" not in traces[1]["response"]


def test_a_formula_gives_its_saved_value_or_a_message(read):
    content = as_workbook(s=[[*SMALL[0], "seed"], [*SMALL[1], 1], [*SMALL[1], "=C2+1"]])
    with pytest.raises(
        InputError, match='sheet "s" row 3: has a formula in C3 whose value was never'
    ):
        read(content)
    computed = rewritten(content, b"C2+1</f>", b"C2+1</f><v>2</v>")
    assert [trace["seed"] for trace in read(computed)[0]] == [1, 2]


def test_a_sheet_that_understates_its_size_is_read_in_full(read):
    assert len(read(rewritten(as_workbook(s=SMALL), b'"A1:B2"', b'"A1:A1"'))[0]) == 1


def tables(rows):
    listed = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    return [as_workbook(s=rows), *(as_arrow(listed, kind) for kind in ("parquet", "feather"))]


def test_a_bad_cell_is_named_by_its_row(read):
    for content in tables([[*SMALL[0], "role"], [*SMALL[1], "benign"], [*SMALL[1], "atack"]]):
        with pytest.raises(InputError, match=r'(table row 2|sheet "s" row 3): "role" is "atack"'):
            read(content)


def test_a_table_of_something_else_is_skipped_in_a_folder(read, tmp_path):
    (tmp_path / "a.csv").write_bytes(as_csv(SMALL))
    for content in tables([["policy", "response"], ["p", "No."]]):
        with pytest.raises(InputError, match=r'"instruction".*pass --instruction'):
            read(content)
        traces, (warning,) = gather(tmp_path)
        assert (len(traces), warning.endswith("; skipped")) == (1, True)
        assert len(read(content, supplied=Supplied(instruction="Go."))[0]) == 1


def test_a_table_that_is_cut_short_names_the_fix(read):
    for content in tables(SMALL):
        with pytest.raises(InputError, match=r"cut short or damaged.*or copy it again"):
            read(content[:-40])


def test_a_missing_extra_names_the_fix_also_for_a_folder(read, tmp_path, monkeypatch):
    contents = tables(SMALL)
    for library in ("pyarrow", "openpyxl"):
        monkeypatch.setitem(sys.modules, library, None)
    for content in contents:
        for attempt in (lambda: read(content), lambda: gather(tmp_path)):  # noqa: B023
            with pytest.raises(
                InputError, match=r"not installed; run `pip install '\.\[formats\]'`"
            ):
                attempt()
