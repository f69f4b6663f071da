import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from pipeline.stages.embeddings.tfidf import fit_tfidf

RNG = np.random.default_rng(0)
TEXTS = [" ".join(f"w{word}" for word in RNG.zipf(1.5, 8) % 60) for _ in range(90)]


def test_weights_equal_scikit_learns_in_blocks_of_any_size(monkeypatch):
    monkeypatch.setattr("pipeline.stages.embeddings.tfidf._TEXTS_PER_BLOCK", 40)
    oracle = TfidfVectorizer(sublinear_tf=True).fit(TEXTS)
    tfidf, weights = fit_tfidf([*TEXTS, None, ""], 5)
    assert tfidf.terms.to_list() == oracle.get_feature_names_out().tolist()
    np.testing.assert_allclose(weights.toarray(), oracle.transform([*TEXTS, "", ""]).toarray(), atol=1e-6)
    new = ["W1 w1 unknown w2", "unknown"]
    np.testing.assert_allclose(tfidf.weigh(new).toarray(), oracle.transform(new).toarray(), atol=1e-6)
    singular_values = np.linalg.svd(weights.toarray(), compute_uv=False)[:5]
    np.testing.assert_allclose(np.linalg.norm(tfidf.project(weights), axis=0), singular_values, rtol=1e-3)


def test_a_tiny_catalogue_keeps_all_its_cosines():
    tfidf, weights = fit_tfidf(["red wine", "red wine", "rose", "red rose"])
    vectors = tfidf.project(weights)
    assert vectors.shape == (4, 3)
    np.testing.assert_allclose(vectors @ vectors.T, (weights @ weights.T).toarray(), atol=1e-5)


def test_rounding_does_not_choose_among_equal_singular_values():
    # Another order of the texts changes only the order of the sums.
    texts = [f"only{number} here{number}" for number in range(30)] + TEXTS
    np.testing.assert_allclose(fit_tfidf(texts)[0].components, fit_tfidf(texts[::-1])[0].components, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("東京都iPhone", ["iphone", "京", "京都", "東", "東京", "都"]),
        ("Cafe\u0301, CAFÉ_\uff12", ["2", "café"]),
        ("हिन्दी Фильм", ["фильм", "हिन्दी"]),
        ("?! 🙂", []),
    ],
)
def test_terms_in_any_script(text, terms):
    tfidf, weights = fit_tfidf([text])
    assert tfidf.terms.to_list() == terms
    assert tfidf.project(weights).any() == bool(terms)


def test_the_vocabulary_keeps_the_terms_of_the_most_texts(monkeypatch):
    monkeypatch.setattr("pipeline.stages.embeddings.tfidf.MAX_TERMS", 2)
    assert fit_tfidf(["a a a a z", "z y", "z y b"])[0].terms.to_list() == ["y", "z"]
