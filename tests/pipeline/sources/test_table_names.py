"""A user's tables are found under the names that shops and published datasets give them."""

import pytest

from pipeline.sources.tables.discovery import find_files
from recmill import RecmillError
from tests.made_up import write_folder


def found(tmp_path, names, **table_paths):
    files = find_files(write_folder(tmp_path, dict.fromkeys(names.split(), "a\nb\n")), "custom", table_paths)
    return {table: " ".join(part.member for part in parts) for table, parts in files.parts.items()}


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ("category_tree.csv item_properties_part1.csv", {"interactions": "events.csv"}),
        (
            "sample_submission.csv images/010/1.jpg",
            {"interactions": "transactions_train.csv", "items": "articles.csv", "users": "customers.csv"},
        ),
        (
            "readme.txt user_friends.dat user_taggedartists.dat",
            {"interactions": "user_artists.dat", "items": "artists.dat", "tags": "tags.dat"},
        ),
        ("book_tags.csv to_read.csv", {"interactions": "ratings.csv", "items": "books.csv"}),
        ("", {"interactions": "rating.csv", "items": "anime.csv"}),
        ("README.txt", {"interactions": "steam-200k.csv"}),
        (
            "y_set_tip.json y_set_checkin.json",
            {"interactions": "y_set_review.json", "items": "y_set_business.json", "users": "y_set_user.json"},
        ),
        ("", {"interactions": "reviews_Video_Games_5.json.gz", "items": "meta_Video_Games.json.gz"}),
        ("", {"interactions": "All_Beauty.jsonl", "items": "meta_All_Beauty.jsonl"}),
        ("", {"interactions": "train.csv", "valid": "val.csv", "test": "test.csv"}),
        ("docs/notes.txt", {"interactions": "data/orders.csv", "items": "data/products.csv"}),
        ("", {"interactions": "events/a.csv events/b.csv", "items": "products.parquet"}),
        ("", {"interactions": "events/2024-01.csv events/2024-02.csv"}),
        ("_SUCCESS recipe.toml", {"interactions": "day=1/a.parquet day=2/a.parquet"}),
        ("", {"interactions": "interactions/year=1/month=2/day=3/hour=4/shop=5/a.csv"}),
        ("a.kg", {"interactions": "ratings.inter", "items": "ratings.item", "users": "ratings.user"}),
        ("items.parquet r/a.inter", {"interactions": "r/a.train.inter", "test": "r/a.test.inter", "items": "r/a.item"}),
        # The standard names, and the formats that were read first, win as they always did.
        ("events.csv products.csv items.xlsx items.json", {"interactions": "ratings.csv", "items": "items.csv"}),
        ("events.csv", {"interactions": "deep/er/interactions.csv"}),
        ("train.csv test.csv old_items.csv banned_users.csv books.csv games.csv", {"interactions": "ratings.csv"}),
    ],
)
def test_the_tables_are_found_by_their_names(tmp_path, others, expected):
    assert found(tmp_path, " ".join([others, *expected.values()])) == expected


def test_a_file_that_the_recipe_names_is_no_other_table(tmp_path):
    assert found(tmp_path, "books.csv", interactions="books.csv") == {"interactions": "books.csv"}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a.csv b.csv", "do not say which of these it is: a.csv, b.csv"),
        ("items.csv", "no table called interactions"),
        ("log.avro", "nothing that is CSV.*it holds log.avro"),
        ("a.inter b.inter", "several of RecBole's files"),
        ("events.json events.jsonl", "has both"),
    ],
)
def test_names_that_do_not_tell_are_refused(tmp_path, names, message):
    with pytest.raises(RecmillError, match=message):
        found(tmp_path, names)
