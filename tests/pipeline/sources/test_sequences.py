"""Lines of the form "user item item ..."."""

import pytest

from recmill import RecmillError
from tests import made_up
from tests.made_up import read_own

SETTINGS = {"task": "next-item", "source.layout": "sequences"}


def pairs(tmp_path, text, settings=None):
    tables, _ = read_own(tmp_path, {"interactions.txt": text}, SETTINGS | (settings or {}))
    return tables["raw_interactions"].sort("position").select("user_id", "item_id").rows()


@pytest.mark.parametrize(
    "text",
    [
        "ann 9 007 9\nbo NA\n",
        "\ufeffann 9 007 9\r\nbo NA",
        "\n  ann\t9  007\t9 \t\n\n \nbo\tNA \n",
        "cy\nann 9\ndi \nann 007 9\nbo NA\n",
        "# Exported: today\nuser_id item_ids\nann 9 007 9\nbo NA\n",
        "cy,,,\nann,9,007,9\nbo,NA,,\n",
        '"ann"; "9"; "007"; "9"\n"bo"; "NA"\n',
    ],
)
def test_each_item_is_a_row_in_the_order_of_the_file(tmp_path, text):
    assert pairs(tmp_path, text) == [("ann", "9"), ("ann", "007"), ("ann", "9"), ("bo", "NA")]


def test_ids_keep_the_characters_that_do_not_separate(tmp_path):
    assert pairs(tmp_path / "a", "a|1 x,y z w\n") == [("a|1", "x,y"), ("a|1", "z"), ("a|1", "w")]
    assert pairs(tmp_path / "b", "ann,wool hat,silk tie\n") == [("ann", "wool hat"), ("ann", "silk tie")]


def test_a_history_may_be_longer_than_a_line_of_a_table_and_than_a_block(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.sources.tables.text.BLOCK_CHARACTERS", 2)
    items = [str(item) for item in range(30_000, 0, -1)]
    assert pairs(tmp_path, f"cy\nann {' '.join(items)}\nbo 1\n") == [*(("ann", item) for item in items), ("bo", "1")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nann\t1,2,3\n", "line 2: '1,2,3' would be read as one item"),
        ("ann,1 2 3\n", "line 1: '1 2 3' would be read as one item"),
        ("ann [1, 2, 3]\n", "would be read as one item"),
        ("ann|1|2\n", "holds no rows that can be read.\n.* with blanks between them"),
        ("ann 1\n\nbo 2 9.78031E+12\n", "line 3: item_id '9.78031E.12' is not an id"),
    ],
)
def test_lines_that_would_be_misread_are_refused(tmp_path, text, message):
    with pytest.raises(RecmillError, match=message):
        pairs(tmp_path, text)


def test_without_the_setting_the_error_suggests_it(tmp_path):
    with pytest.raises(RecmillError, match=r"--set source\.layout=sequences"):
        read_own(tmp_path, {"interactions.txt": "1 2 3\n2 4\n"})


def test_a_recipe_for_a_publishers_release_reads_sequences_beside_its_own_items(tmp_path):
    files = made_up.CSV | {"lists.txt": "1 3 1\n"}
    result = made_up.prepare(tmp_path, files, SETTINGS | {"source.interactions": "lists.txt"})
    assert made_up.with_ids(result)["title"].to_list() == ["Third", "Café, The (1999)"]
