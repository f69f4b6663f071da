"""Files as people save them give the clean file's rows, or a message."""

import csv
import datetime
import io

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.sources.tables import times, values
from pipeline.sources.tables.columns import AmbiguousError, TextFormat
from recmill import RecmillError
from tests.made_up import read_own

SEEDED = settings(derandomize=True, deadline=None, max_examples=40, database=None)
# 2024-02-13 14:05:00 UTC.
SECONDS = 1_707_833_100
MIDNIGHT = SECONDS - 14 * 3600 - 300


def parsed(parser, *texts, **notation):
    return parser(pl.Series("column", texts), TextFormat(**notation)).to_list()


@pytest.mark.parametrize(
    "text",
    [
        *(f"{SECONDS}{ending}" for ending in ("", ".0", ",75", "123", "123456", "123456789", "123.0")),
        *("2024-02-13T14:05:00Z", "2024-02-13 14:05", "2024-02-13 14:05:00.999 UTC", "2024-02-13T19:35:00+05:30"),
        *("2024-02-13 09:05:00-05", "2024/02/13 14:05", "13.02.2024 14:05", "13/2/2024 14:05", "13-02-2024, 14:05"),
        *("2/13/2024 2:05:00 PM", "Feb 13, 2024 2:05pm", "13 February 2024 14:05", "13-Feb-2024 14:05"),
    ],
)
def test_ways_to_write_a_time(text):
    assert parsed(times.seconds, text) == [SECONDS]


@pytest.mark.parametrize(
    "text",
    ["13/02/24", "24-02-13", "45335.587", "1.70783E+09", "20240213140500", "202402131405", "2024-02-13 25:00", "soon"],
)
def test_an_invalid_or_doubtful_time_is_not_read(text):
    assert parsed(times.seconds, text, "2024-02-13") == [None, MIDNIGHT]


@pytest.mark.parametrize(
    ("texts", "date_format", "expected"),
    [
        (["13/02/2024", "01/02/2024"], None, [MIDNIGHT, MIDNIGHT - 12 * 86400]),
        (["02/13/2024", "02/01/2024"], None, [MIDNIGHT, MIDNIGHT - 12 * 86400]),
        (["01/02/2024 14:05", "02/13/2024"], "%d/%m/%Y", [SECONDS - 12 * 86400, None]),
        (["13.02.24 14h05", str(SECONDS)], "%d.%m.%y %Hh%M", [SECONDS, SECONDS]),
        (["13/02/24"], "%d/%m/%Y", [None]),
        (["20240213", "20241345"], "%Y%m%d", [MIDNIGHT, None]),
        (["20240213"], "%s", [20240213]),
    ],
)
def test_the_column_or_the_setting_shows_the_order_of_day_and_month(texts, date_format, expected):
    assert parsed(times.seconds, *texts, date_format=date_format) == expected


@pytest.mark.parametrize(
    "cells", [["45335.58680556", "45335", str(SECONDS), "0"], [45335.58680556, 45335.0, float(SECONDS), 0.0]]
)
def test_day_numbers_are_read_once_the_setting_names_them(cells):
    assert parsed(times.seconds, *cells, date_format="excel") == [SECONDS, MIDNIGHT, SECONDS, None]


@pytest.mark.parametrize("date_format", [None, "%d/%m/%Y"])
@pytest.mark.parametrize("cells", [[45335], [0, 45335], [30_000], [str(SECONDS), "45335.0"], ["2024-02-13", "45335"]])
def test_day_numbers_are_never_taken_for_1970(cells, date_format):
    with pytest.raises(AmbiguousError) as refusal:
        parsed(times.seconds, *cells, date_format=date_format)
    assert "source.date_format=excel" in refusal.value.remedy


def test_a_counter_that_passes_through_the_day_numbers_is_no_date():
    assert parsed(times.seconds, *range(0, 60_000, 5000)) == list(range(0, 60_000, 5000))


def test_a_day_number_with_a_time_of_day_is_refused_with_the_setting(tmp_path):
    files = {"interactions.csv": "user;item;time\na;x;45335,58680556\n"}
    with pytest.raises(RecmillError, match=r"count of days.*source\.date_format=excel"):
        read_own(tmp_path, files)
    assert read_own(tmp_path, files, {"source.date_format": "excel"})[0]["raw_interactions"]["timestamp"][0] == SECONDS


@pytest.mark.parametrize(
    ("texts", "notation", "expected"),
    [
        (["4,5", "1.234", "1 234,5"], {}, [4.5, 1234, 1234.5]),
        (["4.5", "1,234", "1e3", "\u22122"], {}, [4.5, 1234, 1000, -2]),
        (["1.125"], {}, [1.125]),
        (["1,125", "4.5"], {"decimal": ","}, [1.125, None]),
        (["0,125"], {}, [0.125]),
        (["inf", "1e99", "1,2,3", "-", "4 stars"], {}, [None] * 5),
    ],
)
def test_ways_to_write_a_number(texts, notation, expected):
    assert parsed(values.number, *texts, **notation) == expected


def test_ways_to_write_a_label():
    assert parsed(values.label, "Yes", "1", "1,0", "1.00", "1E+00") == [1] * 5
    assert parsed(values.label, "F", "-1", "0,0", "-1.0", "0.000000000000000000e+00") == [0] * 5
    assert parsed(values.label, "2", "0.5", "nan", "", "maybe") == [None] * 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,time\na,x,01/01/2024\na,y,01/02/2024\n", r"line 3: time '01/02/2024'.*date_format=%d/%m/%Y"),
        ("user,item,time\na,x,13/01/2024\na,y,01/13/2024\n", r"line 3: .* whether the day or the month"),
        ("user,item,time\na,x,20240213\n", r"line 2: .* may be a date or a Unix time"),
        (
            "user;item;rating\na;x;1\na;y;1,234\n",
            r"line 3: rating '1,234' may have decimals or thousands.*source\.decimal",
        ),
        ("user,item,time\na,x,45335\n", "line 2: .* may be a spreadsheet's count of days"),
        ("user;item;rating\na;x;1.234\n", "line 2: .* decimals or thousands"),
        ("user;item;rating\na;x;4.5\na;y;3,5\n", "line 3: .* has a decimal comma, but '4.5' has a point"),
    ],
)
def test_an_ambiguous_value_stops_the_run_even_if_bad_rows_are_skipped(tmp_path, text, message):
    with pytest.raises(RecmillError, match=rf"(?s)interactions\.csv, {message}"):
        read_own(tmp_path, {"interactions.csv": text}, {"source.bad_rows": "skip"})


def test_what_is_inferred_from_one_block_holds_for_the_next():
    notation = TextFormat()
    for parser, blocks, expected in (
        (values.number, [["3"], ["4,5"], ["1,125", "2.5"]], [1.125, None]),
        (times.seconds, [["02/02/2024"], ["02/13/2024"], ["02/01/2024", "13/02/2024"]], [MIDNIGHT - 12 * 86400, None]),
    ):
        assert [parser(pl.Series(parser.__name__, block), notation).to_list() for block in blocks][-1] == expected
    with pytest.raises(AmbiguousError):
        values.number(pl.Series("another column", ["1,125"]), notation)


def test_quoting_is_a_setting(tmp_path):
    files = {"interactions.tsv": 'user\titem\n"a\tx\n"b" c\ty\n'}
    with pytest.raises(RecmillError, match=r"(?s)line 2: a quoted field.*source\.quoting"):
        read_own(tmp_path, files)
    tables, _ = read_own(tmp_path, files, {"source.quoting": "none"})
    assert tables["raw_interactions"]["user_id"].to_list() == ['"a', '"b" c']


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_the_encoding_is_a_setting(tmp_path, encoding):
    files = {"interactions.csv": "user,item\nZoë,x\n"}
    with pytest.raises(RecmillError, match=r"(?s)line \d: this is not utf-8 text.*source\.encoding"):
        read_own(tmp_path, files, encoding=encoding)
    assert (
        read_own(tmp_path, files, {"source.encoding": encoding}, encoding)[0]["raw_interactions"]["user_id"][0] == "Zoë"
    )


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (b"user,item\nZo\xeb,y\nZo\xc3\xab,x\n", {}),
        (b'user,item\n"Zo\xeb\n,",y\n"Zo\xc3\xab",x\n', {}),
        (b"Zo\xeb y\nZo\xc3\xab x\n", {"source.layout": "sequences"}),
    ],
)
def test_a_line_that_does_not_decode_can_be_skipped(tmp_path, text, settings):
    tables, manifest = read_own(tmp_path, {"interactions.csv": text}, {"source.bad_rows": "skip", **settings})
    assert tables["raw_interactions"].rows() == [("Zoë", "x", 1)]
    assert manifest["dropped"]["interactions_bad_row"] == 1


def test_a_header_that_does_not_decode_cannot_be_skipped(tmp_path):
    with pytest.raises(RecmillError, match=r"(?s)line 1: the header cannot be decoded.*source\.encoding"):
        read_own(tmp_path, {"interactions.csv": "user,item\na,x\n"}, {"source.bad_rows": "skip"}, "utf-16")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("user::item::rating\na::x::4\nb::y z::2\n", []),
        ("a::x::4\nb::y z::2\n", ["user", "item", "rating"]),
        ('Ratings, by user and item\n  user   item rating\n  a \t x 4 \n\n  b  "y z" 2\n', []),
        ('a  x  4\nb  "y z"  2\n', ["user", "item", "rating"]),
        ("The user item rating list\nuser,item,rating\na,x,4\nb,y z,2\n", []),
        ("By user item and rating\nuser\titem\trating\na\tx\t4\nb\ty z\t2\n", []),
    ],
)
def test_colons_and_blanks_separate_fields(tmp_path, text, names):
    tables, _ = read_own(tmp_path, {"interactions.txt": text}, {"columns.names": names})
    assert tables["raw_interactions"].rows() == [("a", "x", 4), ("b", "y z", 2)]


def test_blanks_do_not_split_a_single_column(tmp_path):
    files = {
        "interactions.txt": "user  item\na \t x\n",
        "items.csv": "Item title and year\nItem ID\nWool hat\nWool cap\n",
    }
    tables, _ = read_own(tmp_path, files)
    assert tables["raw_interactions"].rows() == [("a", "x", 1)]
    assert tables["raw_items"]["item_id"].to_list() == ["Wool cap", "Wool hat"]


def test_a_file_without_a_header_is_told_what_to_set(tmp_path):
    with pytest.raises(RecmillError, match=r"(?s)'1', '10', '5'.*columns\.names"):
        read_own(tmp_path, {"interactions.txt": "1::10::5\n2::20::3\n"})


def test_a_line_that_is_no_row_is_not_taken_for_a_blank_one(tmp_path):
    with pytest.raises(RecmillError, match="line 3: it has 1 field, not 3"):
        read_own(tmp_path, {"interactions.csv": "note,user,item\n,a,x\nExported by Ann\n"})


NAMES = st.text('ab ,;\t|"\né', min_size=1, max_size=5).map(str.strip).filter(bool)
ROWS = st.dictionaries(
    st.tuples(NAMES, NAMES),
    st.tuples(st.integers(-20, 20).map(lambda n: n / 4), st.integers(10**9, 2 * 10**9)),
    min_size=1,
    max_size=6,
)
SAVING = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "newline": st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "top": st.sampled_from(["", "\ufeff", "sep=;\n", "Ratings, by user\n\n,,\n"]),
        "order": st.permutations(range(5)),
        "mark": st.sampled_from(".,"),
        "time": st.sampled_from([None, "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p"]),
        "header twice": st.booleans(),
        "block": st.integers(1, 200),
    }
)


@SEEDED
@given(ROWS, SAVING)
def test_any_rows_saved_in_any_way_are_read_back(tmp_path_factory, rows, saving):
    header, lines = ["", "UserId", "item_id", "Rating", "timestamp"], []
    for number, (pair, (rating, time)) in enumerate(rows.items()):
        timestamp = (
            datetime.datetime.fromtimestamp(time, datetime.UTC).strftime(saving["time"]) if saving["time"] else time
        )
        lines.append([number, *pair, str(rating).replace(".", saving["mark"]), timestamp])
    text = saving["top"]
    for line in [header, *lines, *[header] * saving["header twice"]]:
        out = io.StringIO()
        csv.writer(out, delimiter=saving["separator"], quoting=saving["quoting"]).writerow(
            line[at] for at in saving["order"]
        )
        text += out.getvalue().removesuffix("\r\n") + saving["newline"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pipeline.sources.tables.text.BLOCK_CHARACTERS", saving["block"])
        tables, manifest = read_own(tmp_path_factory.mktemp("saved"), {"interactions.csv": text})
    assert sorted(tables["raw_interactions"].rows()) == sorted((*pair, *rest) for pair, rest in rows.items())
    assert manifest["read"]["rows_in"] == {"interactions": len(rows)}
