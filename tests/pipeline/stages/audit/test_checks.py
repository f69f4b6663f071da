"""Each check finds an injected defect in a folder whose manifest has been made to agree with its files."""

import json
import shutil

import polars as pl
import pytest

import recmill
from pipeline.stages.audit.builder import audit_folder
from pipeline.store.artifact import read_manifest, write_manifest
from tests.made_up import csv_text, prepare_own

ROWS = [
    (f"u{user}", f"i{item}", 1 + (user + item) % 5, 100 + 7 * item + user) for user in range(6) for item in range(12)
]
FILES = {
    "interactions.csv": csv_text("user,item,rating,time", ROWS),
    "tags.csv": csv_text("user,item,tag,time", [(user, item, f"{user} {item}", time) for user, item, _, time in ROWS]),
}
# The item i9 has neither a title nor a tag.
TEXTS = {
    "interactions.csv": FILES["interactions.csv"],
    "tags.csv": csv_text("user,item,tag", [(user, item, user) for user, item, *_ in ROWS if item < "i5"]),
    "items.csv": csv_text("item,title", [(f"i{item}", f"film {item}") for item in range(12) if item != 9]),
}
SETTINGS = {"labels.enabled": True, "word2vec.enabled": True, "word2vec.vectors": "train", "word2vec.dimension": 2}
VARIANTS = {
    "plain": {},
    "unrated": {"negatives.pool": "unrated"},
    "paper": {"negatives.avoid_held_out": True},
    "log": {"source.repeats": "keep"},
    "ratings": {"labels.enabled": False},
    **{kind: {"split.kind": kind} for kind in ("time", "user-time", "cold-items")},
}
# All of these are in one second.
FINE_TIMES = {
    "interactions.csv": csv_text("user,item,rating,time", [(*row[:3], f"1700000000.{row[3]}") for row in ROWS])
}
IS_TEST, IS_TRAIN, IS_POSITIVE = pl.col("split") == "test", pl.col("split") == "train", pl.col("label") == 1


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("audited")
    folders = {name: prepare_own(root, FILES, SETTINGS | settings).path for name, settings in VARIANTS.items()}
    settings = {"tfidf.enabled": True, "tfidf.dimension": 2, "text.columns": "title,tags"}
    folders["texts"] = prepare_own(root / "texts", TEXTS, settings).path
    return folders | {"fine": prepare_own(root / "fine", FINE_TIMES, {"split.kind": "user-time"}).path}


def change_first(where=True, **changes):
    """Return a function that changes the first row where the condition holds."""

    def corrupt(rows, _):
        is_it = pl.int_range(pl.len()) == pl.arg_where(pl.repeat(True, pl.len()) & where).first()
        return rows.with_columns(
            pl.when(is_it)
            .then(value if isinstance(value, pl.Expr) else pl.lit(value, rows.schema[name]))
            .otherwise(name)
            .alias(name)
            for name, value in changes.items()
        )

    return corrupt


def append_copy(where, **changes):
    return lambda rows, _: pl.concat([rows, change_first(row_id=9999, **changes)(rows.filter(where).head(1), _)])


def tag_of_test_pair(tags, folder):
    row = pl.read_parquet(folder / "interactions.parquet").filter(IS_TEST).row(0, named=True)
    user, item = (
        pl.read_parquet(folder / f"{side}s.parquet")[f"{side}_id"][row[f"{side}_idx"]] for side in ("user", "item")
    )
    return change_first(user_id=user, item_id=item)(tags, folder)


DRAWN = {"label": 0, "sampled": True}
VECTORS, TFIDF = "embeddings/word2vec", "embeddings/tfidf"
IS_WITHOUT_TEXT = pl.col("item_idx") == 9
# The variant, the table, the defect, the check that must find it, and what it must say.
DEFECTS = [
    *(
        (
            variant,
            "interactions",
            append_copy(where & IS_POSITIVE, split=to, **DRAWN),
            "sampled_negatives",
            "a positive",
        )
        for variant, where, to in (
            ("plain", IS_TRAIN, "train"),
            ("plain", IS_TRAIN, "test"),
            ("plain", IS_TEST, "test"),
            ("paper", IS_TEST, "train"),
        )
    ),
    ("log", "interactions", append_copy(~IS_POSITIVE, sampled=False), "sampled_negatives", "is a logged negative"),
    ("plain", "interactions", append_copy(~IS_POSITIVE), "disjoint_splits", "sampled twice"),
    ("fine", "interactions", change_first(IS_TRAIN, nanosecond=999_000_000), "split_protocol", "later than a held-out"),
    ("plain", "interactions", change_first(pl.col("sampled"), label=1), "sampled_negatives", "is a positive"),
    ("unrated", "interactions", change_first(label=0, sampled=True), "sampled_negatives", "was rated"),
    ("plain", "interactions", append_copy(IS_TEST & IS_POSITIVE, split="train"), "disjoint_splits", "in two splits"),
    ("paper", "interactions", append_copy(IS_TEST & ~IS_POSITIVE, split="train"), "disjoint_splits", "sampled twice"),
    ("log", "interactions", append_copy(IS_TEST & IS_POSITIVE, split="train"), "disjoint_splits", "identical rows"),
    ("ratings", "interactions", append_copy(IS_TRAIN), "disjoint_splits", "interaction occurs twice"),
    ("log", "interactions", change_first(row_id=1), "disjoint_splits", "row_id occurs twice"),
    ("plain", "interactions", change_first(split="dev"), "disjoint_splits", "in no split"),
    ("plain", "interactions", change_first(split=None), "disjoint_splits", "in no split"),
    ("cold-items", "interactions", change_first(IS_TEST, split="train"), "split_protocol", "cold item is trained on"),
    ("time", "interactions", change_first(IS_TRAIN, timestamp=999), "split_protocol", "later than a held-out"),
    ("user-time", "interactions", change_first(IS_TRAIN, timestamp=999), "split_protocol", "later than a held-out"),
    ("plain", "profile_tags", tag_of_test_pair, "profile_tags", "held-out pair's tag"),
    ("time", "profile_tags", change_first(timestamp=999), "profile_tags", "from the held-out time"),
    ("user-time", "profile_tags", change_first(timestamp=None), "profile_tags", "from the held-out time"),
    ("plain", f"{VECTORS}/tags", change_first(tag="overrated"), "profile_tags", "embedded a tag"),
    ("plain", f"{VECTORS}/users", change_first(n_tags=99), "profile_tags", "has other tags"),
    ("plain", "interactions", change_first(IS_TEST, repeat=2), "oversampling", "held-out row is oversampled"),
    ("plain", "interactions", change_first(IS_TRAIN, repeat=0), "oversampling", "repeat below 1"),
    ("plain", "interactions", change_first(item_idx=12), "indexes", "without its row in items.parquet: item_idx 12"),
    ("plain", "interactions", change_first(user_idx=None), "indexes", "without its row in users.parquet"),
    ("plain", "seen", change_first(user_idx=-1), "indexes", "seen.parquet has an index without"),
    ("plain", "users", lambda rows, _: rows[1:], "indexes", "users.parquet skips an index"),
    ("plain", "items", change_first(item_id="i5"), "indexes", "repeats an id"),
    ("plain", "item_attributes", lambda rows, _: rows[1:], "indexes", "one row in item_attributes"),
    ("plain", f"{VECTORS}/items", lambda rows, _: rows[:-1], "indexes", f"one row in {VECTORS}/items"),
    ("plain", f"{VECTORS}/tags", change_first(vector=[0, float("nan")]), "finite_values", "tags.parquet has a vector"),
    (
        "plain",
        f"{VECTORS}/users",
        change_first(vector=[float("inf"), 0]),
        "finite_values",
        "users.parquet has a vector",
    ),
    ("plain", f"{VECTORS}/items", change_first(vector=[None, 0]), "finite_values", "items.parquet has a vector"),
    ("plain", "user_attributes", change_first(weight=float("nan")), "finite_values", "weight is not finite"),
    ("ratings", "interactions", change_first(rating=float("nan")), "finite_values", "rating is not finite"),
    ("plain", "interactions", change_first(label=2), "finite_values", "label is not 0 or 1"),
    ("ratings", "interactions", lambda rows, _: rows[1:], "row_counts", "72 rows of interactions came in, but 71"),
    ("plain", "interactions", lambda rows, _: rows.filter(IS_POSITIVE), "row_counts", "but 0 rows are marked"),
    ("plain", "profile_tags", lambda rows, _: rows[1:], "row_counts", "72 rows of tags came in"),
    ("plain", "interactions", lambda rows, _: rows.drop("repeat"), "oversampling", "could not be checked"),
    ("texts", "profile_tags", tag_of_test_pair, "profile_tags", "held-out pair's tag is"),
    ("texts", "item_texts", change_first(n_tags=99), "item_texts", "text has other tags"),
    ("texts", "item_texts", lambda rows, _: rows[1:], "indexes", "one row in item_texts"),
    ("texts", f"{TFIDF}/items", lambda rows, _: rows[:-1], "indexes", f"one row in {TFIDF}/items"),
    ("texts", f"{TFIDF}/items", lambda rows, _: rows.reverse(), "item_vectors", "not in the order"),
    ("texts", f"{TFIDF}/items", change_first(vector=[0, 0]), "item_vectors", "whether a vector is zero"),
    ("texts", f"{TFIDF}/items", change_first(IS_WITHOUT_TEXT, vector=[1, 0], n_tags=1), "item_vectors", "without text"),
    ("texts", f"{TFIDF}/items", change_first(vector=[float("nan"), 1]), "finite_values", "tfidf/items.parquet has"),
    ("texts", f"{TFIDF}/terms", change_first(vector=[float("nan"), 1]), "finite_values", "terms.parquet has a vector"),
    ("texts", f"{TFIDF}/terms", change_first(term="film"), "item_terms", "repeats a term"),
    ("texts", f"{TFIDF}/item_terms", lambda rows, _: rows.reverse(), "item_terms", "not sorted"),
    ("texts", f"{TFIDF}/item_terms", change_first(term_idx=-1), "item_terms", "has a term that"),
    ("texts", f"{TFIDF}/item_terms", change_first(item_idx=9), "item_terms", "term of an item without"),
    ("texts", f"{TFIDF}/item_terms", change_first(weight=float("nan")), "item_terms", "unit length"),
]


@pytest.mark.parametrize("variant", [*VARIANTS, "texts"])
def test_an_untouched_folder_passes_as_it_did_in_its_run(folders, variant):
    report = audit_folder(folders[variant], {})
    assert report["passed"]
    assert report["checks"].pop("files_unchanged") == []
    assert report == read_manifest(folders[variant])["audit"]


@pytest.mark.parametrize(
    ("variant", "name", "corrupt", "check", "message"), DEFECTS, ids=[defect[-1] for defect in DEFECTS]
)
def test_an_injected_defect_is_found(folders, tmp_path, monkeypatch, variant, name, corrupt, check, message):
    folder = shutil.copytree(folders[variant], tmp_path / "copy")
    manifest, file = read_manifest(folder), folder / f"{name}.parquet"
    corrupt(pl.read_parquet(file), folder).write_parquet(file)
    (folder / "manifest.json").unlink()
    write_manifest(folder, manifest)
    report = audit_folder(folder, {})
    assert not report["passed"]
    assert report["checks"]["files_unchanged"] == []
    assert message in "\n".join(report["checks"][check])
    if name == "interactions":
        monkeypatch.setenv("RECMILL_PARTITION_ROWS", "30")
        assert audit_folder(folder, {}) == report


def test_a_miscounted_drop_is_found(folders, tmp_path):
    folder = shutil.copytree(folders["plain"], tmp_path / "copy")
    manifest = read_manifest(folder)
    manifest["dropped"]["filter"]["rating_not_above_threshold"] -= 1
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert audit_folder(folder, {})["checks"]["row_counts"]


@pytest.mark.parametrize("spoil", [lambda file: file.unlink(), lambda file: file.write_bytes(b"PAR1")])
def test_a_missing_or_damaged_file_fails_and_the_other_checks_still_run(folders, tmp_path, spoil):
    folder = shutil.copytree(folders["plain"], tmp_path / "copy")
    spoil(folder / "seen.parquet")
    assert {name for name, failures in audit_folder(folder, {})["checks"].items() if failures} == {
        "files_unchanged",
        "indexes",
    }


def test_a_faulty_stage_fails_the_run_and_nothing_is_published(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.stages.oversample.builder.TRAIN", "test")
    with pytest.raises(recmill.RecmillError, match="The audit failed: a held-out row is oversampled"):
        prepare_own(tmp_path, FILES, {"oversample.enabled": True})
    assert not (tmp_path / "data/processed/dataset").exists()


def test_a_pair_in_two_of_the_sources_own_splits_fails_the_run(tmp_path):
    files = {"interactions.csv": "user,item,rating,split\na,x,4,train\na,x,4,test\n"}
    with pytest.raises(recmill.RecmillError, match=r"in two splits \(fix the split column.*user_id 'a', item_id 'x'"):
        prepare_own(tmp_path, files)
    warnings = read_manifest(prepare_own(tmp_path, files, {"source.repeats": "keep"}).path)["audit"]["warnings"]
    assert "identical rows into two splits (1 distinct" in warnings[0]


def test_a_log_may_have_a_pair_in_two_of_its_own_splits_at_different_times(tmp_path):
    log = "user,item,label,time,split\na,x,0,1700000000.1,train\na,x,0,1700000000.2,test\n"
    assert read_manifest(prepare_own(tmp_path, {"interactions.csv": log}).path)["audit"]["passed"]
