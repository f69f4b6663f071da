import pytest

from recmill import RecmillError
from tests.made_up import (
    CSV,
    csv_text,
    manifest,
    prepare,
    prepare_own,
    ratings_csv,
    stage_table,
    table,
    tags_csv,
    with_ids,
)

PAIRS = [(user, movie) for user in range(1, 5) for movie in range(1, 11)]
FILES = CSV | {
    "ratings.csv": ratings_csv([(user, movie, 5 if (user + movie) % 2 else 1) for user, movie in PAIRS]),
    # User 9 rates nothing, and movie 99 is rated by nobody.
    "tags.csv": tags_csv([(user, movie, f"u{user}m{movie}") for user, movie in [*PAIRS, (9, 1), (1, 99), (9, 99)]]),
}
SETTINGS = {"split.valid": 0.2, "split.test": 0.2, "word2vec.enabled": True, "word2vec.vectors": "train"}


@pytest.mark.parametrize("labels", [False, True])
def test_no_tag_of_a_held_out_pair_reaches_a_profile_or_the_trained_vectors(tmp_path, labels):
    result = prepare(tmp_path, FILES, SETTINGS | {"labels.enabled": labels})
    rows = with_ids(result).select("user_id", "item_id", "split").rows()
    held_out = {f"u{user}m{movie}" for user, movie, split in rows if split != "train"}
    expected = {f"u{user}m{movie}" for user, movie in PAIRS} - held_out | {"u9m1", "u1m99"}
    # One pair may be drawn as a negative for both held-out splits.
    assert sum(split != "train" for _, _, split in rows) == 16
    assert set(table(result, "profile_tags")["tag"]) == expected
    assert set(table(result, "embeddings/word2vec/tags")["tag"]) == expected
    assert set(stage_table(result, "word-vectors", "words")["word"]) == expected
    dropped = {"tag_of_no_kept_user_or_item": 1, "tag_of_held_out_pair": len(held_out)}
    assert manifest(result)["dropped"]["profiles"] == dropped


def test_every_rated_pair_can_be_left_out(tmp_path):
    result = prepare(tmp_path, FILES, SETTINGS | {"profiles.exclude": "rated"})
    assert stage_table(result, "profiles", "user_profiles").rows() == [(0, "u1m99")]
    assert stage_table(result, "profiles", "item_profiles").rows() == [(0, "u9m1")]


def test_a_source_without_usable_tags_is_an_error(tmp_path):
    with pytest.raises(RecmillError, match="tags can go into a profile"):
        prepare(tmp_path, FILES | {"tags.csv": tags_csv([])}, SETTINGS)


@pytest.mark.parametrize(
    ("kind", "kept"),
    [
        ("time", {"a15", "a35", "b15", "b35", "c15", "c35"}),
        ("user-time", {"a15", "b15", "b35", "b55", "c15", "c35", "c55", "c75"}),
        ("leave-last-out", {"a15", "b15", "b35", "b55", "c15", "c35", "c55", "c75"}),
    ],
)
def test_a_split_by_time_keeps_later_tags_out(tmp_path, kind, kept):
    # User a rates at 10 to 40, b at 50 to 80, and c only tags. Half of the rows are held out.
    rows = [(user, f"i{n}", 3, first + 10 * n) for user, first in (("a", 10), ("b", 50)) for n in range(4)]
    tags = [
        (user, "unrated" if user != "c" else "i0", f"{user}{time}", time) for user in "abc" for time in (15, 35, 55, 75)
    ]
    files = {
        "interactions.csv": csv_text("user,item,rating,time", rows),
        "tags.csv": csv_text("user,item,tag,time", [*tags, ("a", "i0", "undated", ""), ("a", "i0", "zero", 0)]),
    }
    result = prepare_own(tmp_path, files, SETTINGS | {"split.kind": kind, "split.valid": 0.25, "split.test": 0.25})
    assert set(table(result, "profile_tags")["tag"]) == kept
    dropped = manifest(result)["dropped"]["profiles"]
    assert (dropped["tag_without_time"], dropped["tag_too_late"]) == (2, 12 - len(kept))
