from pathlib import Path

import polars as pl
import pytest

from tests.command import recmill_command
from tests.made_up import flip_a_byte, table, write_folder

VECTORS = "4 2\ncat 1 0\nkitten 4 3\ncar 0 1\nice -1 0\n"


@pytest.fixture
def embed(ok, tmp_path):
    def run(text, *more):
        write_folder(tmp_path, {"my tags.csv": text, "words.txt": VECTORS})
        settings = ("--set", f"word2vec.vectors={tmp_path / 'words.txt'}", "--set", "bert.enabled=false")
        return Path(ok("embed", tmp_path / "my tags.csv", *settings, "--no-prefect", *more))

    return run


def test_tags_alone_get_the_vectors_that_a_dataset_gives_them(ok, demo, demo_settings, tmp_path):
    table(demo, "profile_tags").write_csv(tmp_path / "tags.csv")
    settings = demo_settings | {"word2vec.enabled": False}
    assignments = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    assert ok("embed", tmp_path / "tags.csv", *assignments, "--no-prefect", "--out", tmp_path / "v") == str(
        tmp_path / "v"
    )
    for side in ("user", "item"):
        alone, within = (
            pl.read_parquet(folder / f"embeddings/bert/{side}s.parquet")
            .join(pl.read_parquet(folder / f"{side}s.parquet"), on=f"{side}_idx")
            .filter(pl.col("n_tags") > 0)
            .sort(f"{side}_id")
            for folder in (tmp_path / "v", demo.path)
        )
        assert alone[f"{side}_id"].equals(within[f"{side}_id"])
        assert alone["vector"].to_numpy() == pytest.approx(within["vector"].to_numpy(), abs=1e-5)


def test_neighbours_are_by_cosine(ok, embed):
    folder = embed("movieId;Tag\n1;cat\n2;kitten\n3;car\n3;ice\n")
    found = ok("similar", folder, "--tag", "Cat", "--json")["neighbours"]
    assert [(row["tag"], round(row["cosine"], 5)) for row in found] == [("kitten", 0.8), ("car", 0), ("ice", -1)]
    found = ok("similar", folder, "--item", "1", "--json")["neighbours"]
    assert [(row["item_id"], round(row["cosine"], 4)) for row in found] == [("2", 0.8), ("3", -0.7071)]
    assert pl.read_parquet(folder / "embeddings/word2vec/users.parquet").is_empty()


def test_a_terminal_without_accents_gets_them_spelled_out(embed):
    done = recmill_command("similar", embed("tag\ncat\ncafé\n"), "--tag", "cat", env={"PYTHONIOENCODING": "ascii"})
    assert "caf\\xe9" in done.stdout, done.stderr


def test_a_plain_list_will_do_and_can_be_repaired(ok, embed):
    folder = embed("tag\ncat\nkitten\ncat\n")
    flip_a_byte(folder / "embeddings/word2vec/tags.parquet")
    ok("verify", "--repair")
    assert pl.read_parquet(folder / "embeddings/word2vec/tags.parquet")["vector"].to_list() == [[1, 0], [4, 3]]


def test_an_item_is_found_by_its_title(ok, demo):
    item = table(demo, "items").filter(table(demo, "embeddings/bert/items")["n_tags"] > 0).row(3, named=True)
    assert ok("similar", demo.path, "--item", item["title"].upper()) == ok(
        "similar", demo.path, "--item", item["item_id"]
    )


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        ("cat\nkitten\n", [], "has no column"),
        ("film,tag\n1,cat\n", [], "--set columns.item_id=NAME"),
        ("item_id,tag\n", [], "holds no tags"),
        ("tag\ncat\n", ["--set", "split.test=0.1"], "does not change"),
        ("tag\ncat\n", ["--set", "word2vec.enabled=false"], "nothing to do"),
        ("tag\ncat\n", ["--out", "."], "not an empty folder"),
    ],
)
def test_a_mistake_is_a_short_message(embed, text, more, message):
    with pytest.raises(AssertionError, match=f"Error: .*\n?.*{message}"):
        embed(text, *more)


def test_similar_says_when_it_cannot_answer(cli, embed):
    folder = embed("item_id,tag\n1,cat\n2,zebra\n")
    assert "its vector is random" in cli("similar", folder, "--tag", "zebra")[2]
    assert "random" not in cli("similar", folder, "--tag", "cat")[2]
    assert "its items have no titles" in cli("similar", folder, "--item", "Toy Story")[2]
