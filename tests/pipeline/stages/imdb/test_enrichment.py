import gzip

import pytest

from recmill import RecmillError
from tests import made_up
from tests.made_up import manifest, table
from tests.pipeline.stages.imdb.movies import enrich, film

# A MovieLens title, IMDb's look-alikes, and the position among them of the right one.
CASES = [
    ("Long Ferry, The (1995)", [("The Long Ferry", 1995)], 0),
    ("Quiet Hill, The: Part II (1990)", [("The Quiet Hill 2", 1990)], 0),
    ("Hiver bleu, L' (1980)", [("Blue Winter", 1980, "movie", "L'hiver bleu")], 0),
    ("Anger (Colère, La) (1995)", [("La colere", 1995)], 0),
    ("Nine Kites (a.k.a. Kite9) (1995)", [("Kite9", 1995)], 0),
    ("Salt & Smoke (2001)", [("Salt and Smoke", 2001)], 0),
    ("Twelve Bells (1995)", [("12 Bells", 1995)], 0),
    ("Wren (Or the Long Fall) (2014)", [("Wren or (The Long Fall)", 2014)], 0),
    ("Late Post (1995)", [("Late Post", 1996)], 0),
    ("Remade (1995)", [("Remade", 1996), ("Remade", 1995), ("Remade", 1960)], 1),
    ("Shorted (1995)", [("Shorted", 1995, "short"), ("Shorted", 1994)], 1),
    ("Televised (1995)", [("Televised", 1995, "tvMovie")], 0),
    ("Both (Beide) (1995)", [("Both", 1995), ("Both", 1995, "movie", "Beide")], 1),
    ("Quoted (1995)", [('"Open road', "\\N"), ("Quoted", 1995)], 1),
    ("Resaved,\xa0The\xa0(1995)", [("The Resaved", "1995.0", "Movie ")], 0),
    ("Far Off (1995)", [("Far Off", 1997)], "unmatched"),
    ("Serial (1995)", [("Serial", 1995, "tvSeries"), ("Serial", 1995, "tvEpisode")], "unmatched"),
    ("Tin Story 2 (1999)", [("Tin Story", 1999)], "unmatched"),
    ("Undated", [("Undated", 1995)], "unmatched"),
    ("... (1995)", [("!!!", 1995)], "unmatched"),
    ("Twins Apart (1995)", [("Twins Apart", 1995), ("Twins Apart", 1995)], "ambiguous"),
    ("Between (1995)", [("Between", 1994), ("Between", 1996)], "ambiguous"),
    ("Dread (1996)", [("Dread", 1996)], 0),
    ("Dread, The (1995)", [], "ambiguous"),
]


@pytest.fixture(scope="module")
def matched(tmp_path_factory):
    basics = [film(10 * n + m, *row) for n, (_, rows, _) in enumerate(CASES) for m, row in enumerate(rows)]
    return enrich(tmp_path_factory.mktemp("match"), [title for title, _, _ in CASES], basics=basics)


@pytest.mark.parametrize("number", range(len(CASES)), ids=[title for title, _, _ in CASES])
def test_title_matching(matched, number):
    right = CASES[number][2]
    expected = (None, right) if isinstance(right, str) else (f"tt{10 * number + right:07}", "title")
    assert table(matched, "items").select("imdb_id", "imdb_match").row(number) == expected


def test_coverage_is_in_the_manifest(matched):
    coverage = manifest(matched)["imdb"]
    assert coverage["by_match"] == {"title": 16, "unmatched": 5, "ambiguous": 3}
    assert coverage["coverage"] == pytest.approx(16 / 24)


def test_a_link_beats_a_title(tmp_path):
    result = enrich(tmp_path, ["A (1990)", "B (1990)"], "0,7\n1,\n", basics=[film(1, "A", 1990), film(2, "B", 1990)])
    assert table(result, "items").select("imdb_id", "imdb_match").rows() == [
        ("tt0000007", "links"),
        ("tt0000002", "title"),
    ]


def test_a_year_that_is_no_number_is_refused(tmp_path):
    with pytest.raises(RecmillError, match="startYear '1,990' is not a whole number"):
        enrich(tmp_path, ["A (1990)"], basics=[film(1, "A", "1,990")])


def test_credits(tmp_path):
    roles = [(10, "nm7", "actor"), (1, "nm3", "actress"), (2, "nm3", "actress"), (3, "nm1", "director")]
    roles += [(4, "nm9", "writer"), (5, "nm4", "self"), (6, "nm5", "actor")]
    result = enrich(
        tmp_path,
        ["A (1990)"],
        "0,1\n",
        crew=[("tt0000001", "nm1,nm2"), ("tt0000002", "nm8")],
        principals=[("tt0000001", *role) for role in roles],
        names=[("nm1", "Ann Ash"), ("nm3", 'Bo "Bee" Birch'), ("nm4", "Cy Cole"), ("nm5", "Cy Cole")],
    )
    values = table(result, "item_attributes")
    assert sorted(values.filter(field="director")["value"]) == ["Ann Ash", "nm2"]
    assert sorted(values.filter(field="cast")["value"]) == ['Bo "Bee" Birch', "Cy Cole (nm4)", "Cy Cole (nm5)"]


@pytest.mark.parametrize(
    "resave", [lambda text: text, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n"]
)
def test_unpacked_files_are_read_too(tmp_path, resave):
    folder = made_up.write_imdb(tmp_path / "imdb", [film(1, "A", 1990)], [("tt0000001", "nm1")], names=[("nm1", "Ann")])
    for file in list(folder.iterdir()):
        file.with_suffix("").write_bytes(resave(gzip.decompress(file.read_bytes())))
        file.unlink()
    result = enrich(tmp_path, ["A (1990)"], folder=folder)
    assert table(result, "item_attributes").filter(field="director")["value"].to_list() == ["Ann"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.unlink(), r"has no title\.crew\.tsv\.gz"),
        (lambda file: file.write_bytes(file.read_bytes()[:-200]), r"title\.crew\.tsv\.gz is truncated"),
        (lambda file: file.write_bytes(b""), r"title\.crew\.tsv\.gz is truncated"),
        (lambda file: file.write_bytes(gzip.compress(b"a,b\n1,2\n")), "has no column tconst"),
    ],
)
def test_a_spoiled_file_is_refused(tmp_path, spoil, message):
    folder = made_up.write_imdb(tmp_path / "imdb", crew=[(f"tt{n:07}", f"nm{n}") for n in range(2000)])
    spoil(folder / "title.crew.tsv.gz")
    with pytest.raises(RecmillError, match=message):
        enrich(tmp_path, ["A (1990)"], "0,1\n", folder=folder)
