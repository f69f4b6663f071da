"""Lists for users who are known only by their tags or by free text."""

import numpy as np
import pytest
import torch

import recmill
from pipeline.inspection.catalogue import Catalogue
from pipeline.inspection.keywords import KeywordIndex
from pipeline.inspection.like_model import LikeModel, fit_logistic
from pipeline.store.artifact import open_artifact
from recmodels.serving.new_users import ItemOrder
from tests.made_up import csv_text, write_folder

SUBJECTS, N_ITEMS, N_USERS = ("cat", "dog", "zombies"), 45, 90


def own_subject(user):
    return SUBJECTS[user % 3]


def train(root, tag_of, settings):
    """Made up: all like some of items 0 to 8, and each most of one subject. Only items 9 to 23 name theirs."""
    rng = np.random.default_rng(0)
    pairs = [
        (user, item)
        for user in range(N_USERS)
        for item in range(N_ITEMS)
        if rng.random() < (0.4 if item < 9 else 0.65 if item % 3 == user % 3 else 0.02)
    ]
    titles = [(item, f"{SUBJECTS[item % 3]} tag{item:03}" if 9 <= item < 24 else "good") for item in range(N_ITEMS)]
    tags = [(user, item, tag_of(user)) for user, item in pairs if 9 <= item < 24 and user % 3 == item % 3]
    files = {
        "interactions.csv": csv_text("user_id,item_id", pairs),
        "items.csv": csv_text("item_id,title", titles),
        "tags.csv": csv_text("user_id,item_id,tag", tags),
    }
    source, settings = write_folder(root / "s", files), settings | {"task": "ranking"}
    return recmill.train("custom", model="popularity", source=source, settings=settings, data_dir=root)


@pytest.fixture(scope="module")
def tagged(tmp_path_factory, tiny_bert):
    return train(tmp_path_factory.mktemp("tagged"), own_subject, {"bert.enabled": True, "bert.model": str(tiny_bert)})


def subjects(items):
    return [SUBJECTS[int(item) % 3] if int(item) >= 9 else "popular" for item in items["item_id"]]


def weights(trained):
    catalogue = Catalogue(open_artifact(trained.dataset))
    return LikeModel(catalogue, KeywordIndex(catalogue)).weights


@pytest.mark.parametrize("given", [{"tags": ["Zombie"]}, {"text": "I like zombies."}])
def test_the_subject_comes_first_and_then_what_its_audience_likes(tagged, given):
    model = recmill.load_model(tagged)
    items = model.recommend_new_user(**given, top=10)
    assert sorted(map(int, items["item_id"][:5])) == [11, 14, 17, 20, 23]
    assert subjects(items) == ["zombies"] * 10
    assert "popular" in subjects(model.recommend_for_history(["11"]))
    assert model.recommend_new_user(**given, only=[0, 11, 14], exclude=[14])["item_id"].to_list() == ["11", "0"]


def test_tags_that_are_run_together_are_told_apart(tagged):
    keywords = KeywordIndex(Catalogue(open_artifact(tagged.dataset)))
    assert keywords.split_into_tags("Cats  zombie") == ["Cats", "zombie"]
    for phrase in ("cat with zombies", "cat cats"):
        assert keywords.split_into_tags(phrase) == [phrase]


def test_a_description_that_is_too_long_is_refused(tagged):
    with pytest.raises(recmill.RecmillError, match="have 2,003 characters"):
        recmill.load_model(tagged).recommend_new_user(tags=["cat"], text="dog," * 500)


def test_a_known_users_own_tags_are_no_evidence_that_tags_predict_likes(tagged, tmp_path):
    private = train(tmp_path, lambda user: f"u{user}", {"tfidf.enabled": True, "text.columns": "tags"})
    # Each tag is on its one user's likes alone. Without those it matches nothing, so the weights stay at their prior.
    assert weights(private)[1:] == pytest.approx([1, 1], abs=1e-3)
    assert weights(tagged)[2] > 1.2


def test_an_unseen_tag_goes_through_bert(cli, tagged):
    status, out, err = cli("recommend", tagged.path, "--tag", "undead", "--top", 1)
    [nearest] = [tag for tag in SUBJECTS if f"The nearest tag by BERT, {tag!r}" in err]
    assert (status, nearest in out) == (0, True)


def test_text_needs_no_tags_and_unseen_words_go_through_the_sentence_encoder(tmp_path, tiny_bert):
    model = recmill.load_model(train(tmp_path, own_subject, {"text.enabled": True, "text.model": str(tiny_bert)}))
    assert subjects(model.recommend_new_user(text="anything about dogs", top=6)).count("dog") >= 3
    first = model.recommend_new_user(text="bad", top=1)["item_id"][0]
    assert first in model.similar(text="bad")["item_id"]


def test_the_regression_finds_planted_weights_whatever_each_users_level():
    rng = np.random.default_rng(0)
    levels = rng.normal(-1, 1, 60)
    # Users who like more also have a higher third feature, which one intercept for all would take for its effect.
    features = [rng.normal([0, 0, level], 1, (200, 3)) for level in levels]
    targets = [rng.logistic(size=200) < rows @ [2, -1, 0] + level for rows, level in zip(features, levels, strict=True)]
    assert fit_logistic(features, targets) == pytest.approx([1.7, 0, 0], abs=0.1)


@pytest.mark.parametrize(
    ("stride", "expected"), [(1, [1, 5, 6, 0, 2, 3]), (2, [1, 0, 5, 2, 6, 3]), (3, [1, 0, 2, 5, 3, 4])]
)
def test_a_share_of_the_places_is_on_the_subject(stride, expected):
    order = ItemOrder(-torch.arange(7.0), torch.tensor([0, 1, 0, 0, 0, 1, 1]).bool(), stride)
    assert order.top_items(6, None).tolist() == expected
