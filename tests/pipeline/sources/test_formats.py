"""JSON, workbooks, Arrow and RecBole's files give the rows that a clean CSV file gives."""

import gzip
import io
import json
from datetime import date, datetime

import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import feather

from flows.runtime.item_filters import item_ids
from pipeline.sources.tables import json_records, limits, sheets
from recmill import RecmillError
from tests.made_up import read_own, write_folder, write_zip

HEADER = ["user_id", "item_id", "rating"]
ROWS = [("a", "12", 4.5), ("a", "007", 1), ("b", "12", 5)]
FRAME = pl.DataFrame(ROWS, HEADER, orient="row")
RECORDS = FRAME.to_dicts()
LINES = FRAME.write_ndjson()


def workbook(**tables):
    """A text that begins with # becomes an error cell, and a date or a number a cell of that type."""
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True, "default_date_format": "dd.mm.yyyy"}) as book:
        for name, rows in tables.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                for index, cell in enumerate(row):
                    if isinstance(cell, str) and cell.startswith("#"):
                        sheet.write_formula(number, index, "=1/0", None, cell)
                    else:
                        sheet.write(number, index, cell)
    return content.getvalue()


def with_two_columns_of_one_name():
    content, notes = io.BytesIO(), pa.array(["x"] * len(ROWS))
    feather.write_feather(FRAME.to_arrow().append_column("note", notes).append_column("note", notes), content)
    return content.getvalue()


def read_file(tmp_path, name, content, settings=None):
    return read_own(tmp_path, {name: content}, {"source.path": tmp_path / "source" / name, **(settings or {})})


FORMS = {
    "log.jsonl": LINES,
    "log.ndjson.gz": gzip.compress(LINES.encode()),
    "windows.json": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "array.json": json.dumps(RECORDS),
    "indented.json": json.dumps(RECORDS, indent=1),
    "jq.json": "".join(json.dumps(record, indent=1) for record in RECORDS),
    "python.json": "".join(f"{record}\n" for record in RECORDS),
    "nested.jsonl": "".join(json.dumps({"style": {"a": [1]}, **r, "helpful": [[0], 1]}) + "\n" for r in RECORDS),
    "nested.parquet": FRAME.select(style=pl.struct(pl.all()), vector=[0.5], wait=pl.duration(days=1)).hstack(FRAME),
    "notes.xlsx": workbook(First=[["Ratings of May"], ["by user"]], Second=[HEADER, *ROWS]),
    "twice.arrow": with_two_columns_of_one_name(),
    "log.feather": FRAME.write_ipc(None).getvalue(),
    "log.arrow": FRAME.write_ipc_stream(None).getvalue(),
    "log.dat": FRAME.write_csv(separator="\t"),
    "log.inter": "user_id:token\titem_id:token\trating:float\n" + FRAME.write_csv(separator="\t", include_header=False),
    "log.xlsx": workbook(Sheet1=[HEADER, ("a", 12, 4.5), ("a", "007", 1), ("b", 12, 5)], Sheet2=[]),
    "titled.xlsx": workbook(
        Export=[[], ["Ratings of May"], [], *([None, *row] for row in [HEADER, *ROWS, (), HEADER])]
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_format_gives_the_same_rows(tmp_path, name):
    assert read_file(tmp_path, name, FORMS[name])[0]["raw_interactions"].rows() == ROWS


@pytest.mark.parametrize("name", ["log.ndjson.gz", "log.xlsx", "log.inter", "log.feather"])
def test_the_formats_are_read_in_a_zip_from_an_address_and_as_a_filter(tmp_path, host, name):
    zipped = write_zip(tmp_path / "a.zip", {name: FORMS[name]})
    host.files[f"/{name}"] = FORMS[name] if isinstance(FORMS[name], bytes) else FORMS[name].encode()
    for source in (zipped, f"{host.url}/{name}"):
        assert read_own(tmp_path, {}, {"source.path": source})[0]["raw_interactions"].rows() == ROWS
    assert set(item_ids(write_folder(tmp_path, {name: FORMS[name]}) / name)) == {"007", "12"}


@pytest.mark.parametrize("name", ["log.jsonl", "log.xlsx"])
def test_the_decimal_mark_of_text_does_not_apply_to_numbers(tmp_path, name):
    assert read_file(tmp_path, name, FORMS[name], {"source.decimal": ","})[0]["raw_interactions"].rows() == ROWS


def test_json_keeps_every_digit_and_a_key_that_comes_late(tmp_path, monkeypatch):
    monkeypatch.setattr(json_records, "BLOCK_RECORDS", 1)
    text = '{"user": 123456789012345678901, "item": "x\\ud83d"}\n{"user": "b", "item": 7, "time": 1700000000}\n'
    assert read_file(tmp_path, "log.json", text)[0]["raw_interactions"].drop("label").rows() == [
        ("b", "7", 1_700_000_000),
        ("123456789012345678901", "x?", None),
    ]


def test_a_broken_line_of_json_is_reported_or_counted(tmp_path):
    text = '{"user_id": "c", "ite\n' + LINES + "[1]\n"
    with pytest.raises(RecmillError, match=r"log\.jsonl, line 1: it is not a whole JSON object"):
        read_file(tmp_path, "log.jsonl", text)
    tables, manifest = read_file(tmp_path, "log.jsonl", text, {"source.bad_rows": "skip"})
    assert (tables["raw_interactions"].rows(), manifest["dropped"]["interactions_bad_row"]) == (ROWS, 2)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.json", json.dumps(RECORDS)[:-5], "is truncated, or is not JSON"),
        ("log.json", json.dumps({"data": RECORDS}), "one JSON object of nested values"),
        ("log.json", json.dumps(ROWS), "holds no JSON objects"),
        ("log.json", "[" * 100_000, "is not JSON"),
        ("log.jsonl", '{"user": {"id": 1}, "item": 1}', "the column 'user' holds nested values"),
        ("log.jsonl", LINES.replace("4.5", '"good"'), "line 1: rating 'good' is not a number"),
        ("log.xlsx", "user_id,item_id\n", "is not a workbook"),
        ("log.xlsx", FORMS["log.xlsx"][:-40], "is truncated"),
        ("log.xlsx", workbook(A=[]), "it is empty"),
        ("log.xlsx", workbook(A=[[], HEADER, ROWS[0], ("a", "x", "#DIV/0!")]), "sheet 'A', row 4: rating '#DIV/0!'"),
        ("log.xlsx", workbook(A=[HEADER, (4111222233334440, "x", 1)]), "a spreadsheet has rounded it"),
        ("log.xlsx", workbook(May=[HEADER], June=[HEADER]), r"(?s)sheets 'May', 'June'.*interactions=log\.xlsx#May"),
        ("log.feather", "ARROW1", "damaged or not Arrow"),
        ("log.pkl", b"\x80\x04", r"log\.pkl is not named as a table that recmill reads"),
        ("log", "user,item\n", r"end its name in one of \.csv"),
        ("log.zip", "<html>", "not a zip archive"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_refusal_names_the_true_cause(tmp_path, name, content, message):
    with pytest.raises(RecmillError, match=message):
        read_file(tmp_path, name, content)


def test_a_workbook_needs_its_extra_and_is_within_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 100)
    with pytest.raises(RecmillError, match="unpacks to more than the limit"):
        read_file(tmp_path, "log.xlsx", FORMS["log.xlsx"])
    monkeypatch.setattr(sheets, "find_spec", lambda name: None)
    with pytest.raises(RecmillError, match=r"Install recmill\[xlsx\]"):
        read_file(tmp_path, "log.xlsx", FORMS["log.xlsx"])


def test_date_cells_need_no_format_and_long_ids_in_text_cells_stay(tmp_path):
    rows = [("4111222233334441", "x", date(2024, 2, 1)), ("4111222233334450", "x", datetime(2024, 2, 1, 0, 1, 5))]
    content = workbook(A=[("user", "item", "date"), *rows])
    read = read_file(tmp_path, "log.xlsx", content, {"source.date_format": "%m/%d/%Y"})[0]["raw_interactions"]
    assert read.select("user_id", "timestamp").rows() == [(rows[0][0], 1_706_745_600), (rows[1][0], 1_706_745_665)]


def test_the_sheets_of_a_workbook_are_its_tables(tmp_path):
    items, users = [("id", "title", "price"), (12, "Hat", 2.5)], [("id", "city"), ("a", "Ulm")]
    content = workbook(Notes=[["Hello"]], Products=items, Orders=[HEADER, *ROWS], users=users)
    tables = read_file(tmp_path, "shop.xlsx", content)[0]
    assert tables["raw_interactions"].rows() == ROWS
    assert tables["item_fields"].rows() == [("12", "price", "", 2.5)]
    assert tables["user_fields"].rows() == [("a", "city", "Ulm", 1)]
    assert set(item_ids(tmp_path / "source/shop.xlsx#orders")) == {"007", "12"}


@pytest.mark.parametrize("source", ["source", "source/shop.xlsx"])
def test_a_setting_selects_sheets(tmp_path, source):
    files = {"shop.xlsx": workbook(Y2023=[HEADER, ROWS[0]], Y2024=[HEADER, *ROWS[1:]], items=[("id",), (12,)])}

    def read(sheet):
        return read_own(
            tmp_path, files, {"source.path": tmp_path / source, "source.interactions": f"shop.xlsx#{sheet}"}
        )

    for sheet, expected in (("Y2023", ROWS[:1]), ("Y2024", ROWS[1:]), ("Y*", ROWS)):
        tables = read(sheet)[0]
        assert (tables["raw_interactions"].rows(), tables["raw_items"]["item_id"].to_list()) == (expected, ["12"])
    with pytest.raises(RecmillError, match=r"(?s)has no sheet 'Y2025'.*'Y2023', 'Y2024'"):
        read("Y2025")
