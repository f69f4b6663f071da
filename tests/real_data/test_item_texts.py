"""Published sentence encoders give the vectors that sentence-transformers gives, and real columns make the texts."""

import numpy as np
import polars as pl
import pytest

import recmill
from pipeline.stages.embeddings.new_texts import embed_texts
from pipeline.store.artifact import open_artifact
from tests import made_up
from tests.made_up import manifest, table
from tests.real_data.archives import member

pytestmark = pytest.mark.real_data

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def prepare_titles(root, titles, settings):
    ids = range(len(titles))
    files = {
        "interactions.parquet": pl.DataFrame({"user_id": 1, "item_id": ids, "split": "train"}),
        "items.parquet": pl.DataFrame({"item_id": ids, "title": titles}),
    }
    return made_up.prepare_own(root, files, {"task": "ranking", "text.enabled": True} | settings)


@pytest.fixture(scope="module")
def titles(data):
    """Some real titles, one in other scripts, and last a text that is longer than any of the models reads."""
    titles = pl.read_parquet(member(data / "citeulike-cold.zip", "citeulike-cold/items.parquet"))["title"]
    return [*titles.gather_every(1_000), "Amélie à 東京 😀", ". ".join(titles.head(80))]


@pytest.mark.parametrize(
    ("model", "max_tokens"),
    [(MINILM, 256), ("intfloat/e5-small-v2", 512), ("sentence-transformers/all-mpnet-base-v2", 384)],
)
def test_a_published_encoder_equals_sentence_transformers(titles, tmp_path, model, max_tokens):
    from sentence_transformers import SentenceTransformer

    result = prepare_titles(tmp_path, titles, {"text.model": model})
    report, texts = manifest(result)["encoders"]["text"], table(result, "item_texts")["text"].to_list()
    assert (report["pooling"], report["max_tokens"], report["texts_at_max_tokens"]) == ("mean", max_tokens, 1)
    oracle = SentenceTransformer(model, revision=report["fingerprint"], device="cpu")
    vectors = table(result, "embeddings/text/items")["vector"].to_numpy()
    # In one batch, the library would pad every title to the length of the long text.
    np.testing.assert_allclose(vectors, oracle.encode_document(texts, batch_size=2), atol=1e-5, rtol=0)
    query = embed_texts(open_artifact(result.path), "text", ["protein folding"], as_queries=True)
    np.testing.assert_allclose(query, oracle.encode_query(["protein folding"]), atol=1e-5, rtol=0)


def test_bfloat16_hardly_turns_the_default_encoders_vectors(titles, tmp_path):
    results = (prepare_titles(tmp_path, titles, {"text.precision": name}) for name in ("float32", "bfloat16"))
    exact, rounded = (table(result, "embeddings/text/items")["vector"].to_numpy() for result in results)
    assert 0.999 <= (exact * rounded).sum(axis=1).min() < 1


def test_minilm_as_bert_model_is_warned_of(tmp_path):
    files = made_up.CSV | {"tags.csv": "userId,movieId,tag,timestamp\n1,1,funny,1\n"}
    result = made_up.prepare(tmp_path, files, {"bert.enabled": True, "bert.model": MINILM})
    assert "bert.model was trained for mean pooling" in "".join(manifest(result)["audit"]["warnings"])


def test_genres_imdbs_people_and_tags_become_text(data, tmp_path):
    settings = {"bert.enabled": False, "word2vec.enabled": False, "tfidf.enabled": True, "tfidf.dimension": 8}
    settings |= {"text.columns": "title,genres,director,cast,tags"}
    sources = {"source": data / "ml-latest-small.zip", "imdb": data / "imdb"}
    result = recmill.prepare("ml-latest-small", settings=settings, data_dir=tmp_path, **sources)
    text = table(result, "item_texts").join(table(result, "items"), on="item_idx").filter(item_id="1")["text"].item()
    title, genres, director, rest = text.split(". ", 3)
    assert (title, director) == ("Toy Story (1995)", "John Lasseter")
    assert genres == "Adventure, Animation, Children, Comedy, Fantasy"
    assert "Tom Hanks" in rest
    assert "pixar" in rest
