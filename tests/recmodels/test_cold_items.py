"""`content` and `hybrid` on synthetic data in which each user keeps to a topic that the items' content gives away."""

import math

import pytest
import torch

from recmodels.data.dataset import Features
from recmodels.errors import ModelError
from recmodels.models.cold_start import cold_item_weight
from recmodels.models.content.item_content import ItemContent
from recmodels.models.content.model import Content, ContentSettings
from recmodels.models.content.popularity import fit_popularity, predict_popularity
from recmodels.models.hybrid.lists.holdout import Holdout
from recmodels.models.hybrid.lists.model import ListHybrid
from recmodels.models.hybrid.lists.ranker import Examples, LiftRanker
from recmodels.models.hybrid.lists.settings import ListHybridSettings
from recmodels.models.hybrid.lists.warm_neighbours import WarmNeighbours
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.recommender import FitContext
from recmodels.tasks import TASKS
from tests.recmodels.test_list_hybrid import CPU, features_of, histories_of, pairs_in, random_log, rows_of

N_USERS, N_WARM, N_ITEMS, N_TOPICS, LENGTH = 240, 160, 200, 4, 8


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def catalogue(n_items=N_ITEMS, sources=("vectors", "words")):
    item, tensors = torch.arange(n_items), {}
    if "vectors" in sources:
        noise = torch.randn(2 * N_ITEMS, 8, generator=torch.Generator().manual_seed(0))[:n_items]
        tensors["item_vectors.text"] = 3 + torch.eye(8)[item % N_TOPICS] + 0.1 * noise
    if "words" in sources:
        tensors |= {"item_term_owner": item, "item_term": item % N_TOPICS, "item_term_weight": torch.ones(n_items)}
    return Features(TASKS["ranking"], N_USERS, n_items, N_USERS * LENGTH, 1.0, 1.0, 1.0, tensors)


def events():
    user = torch.arange(N_USERS).repeat_interleave(LENGTH)
    draws = torch.rand(N_USERS, N_WARM // N_TOPICS, generator=torch.Generator().manual_seed(0))
    return rows_of(user, draws.argsort()[:, :LENGTH].flatten() * N_TOPICS + user % N_TOPICS)


def trained(model):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model.fit(events(), None, FitContext(0, CPU))
    return model


def is_on_topic(scores, first_item):
    """Tell whether each user's five best items, from `first_item` on, all have the user's topic."""
    best = scores[:, first_item:].topk(5).indices + first_item
    return bool((best % N_TOPICS == torch.arange(len(scores))[:, None] % N_TOPICS).all())


@pytest.fixture(scope="module", params=["content", "hybrid"])
def model(request):
    if request.param == "content":
        return trained(Content(catalogue(), ContentSettings(dimension=8)))
    return trained(ListHybrid(catalogue(), ListHybridSettings(queries=400, candidates=30, hidden=16, epochs=2)))


@pytest.mark.parametrize("source", ["vectors", "words"])
def test_either_vectors_or_words_are_enough_to_rank_cold_items(source):
    model = trained(Content(catalogue(sources=[source]), ContentSettings(dimension=8)))
    assert is_on_topic(model.score_items(model.training_histories), N_WARM)


def test_cold_items_score_like_warm_ones_of_the_same_topic(model):
    scores = model.score_items(model.training_histories)
    assert is_on_topic(scores, N_WARM)
    item = torch.arange(N_ITEMS)
    is_liked = (item % N_TOPICS == torch.arange(N_USERS)[:, None] % N_TOPICS) & ~model.training_histories.to_dense(200)
    warm, cold = (scores[is_liked & part].median() for part in (item < N_WARM, item >= N_WARM))
    assert abs(warm - cold) < math.log(2)
    assert cold > scores[:, :N_WARM][~is_liked[:, :N_WARM]].median() + 2


def test_added_items_are_recommended_and_change_no_other_warm_score(model):
    histories = model.training_histories
    before, extended = model.score_items(histories), model.with_new_items(catalogue(N_ITEMS + 20))
    after = extended.score_items(histories)
    assert is_on_topic(after, N_ITEMS)
    torch.testing.assert_close(after[:, :N_WARM], before[:, :N_WARM], atol=1e-4, rtol=1e-4)
    assert torch.equal(model.score_items(histories), before)


def test_a_history_of_added_items_alone_gets_items_of_their_topic(model):
    sessions = histories_of(*([N_ITEMS + topic, N_ITEMS + N_TOPICS + topic] for topic in range(N_TOPICS)))
    scores = model.with_new_items(catalogue(N_ITEMS + 20)).score_items(sessions)
    assert is_on_topic(scores[:, :N_WARM], 0)


def test_a_loaded_model_scores_and_adds_items_alike(model, tmp_path):
    model.save(tmp_path)
    loaded = type(model)(model.features, model.settings)
    loaded.load(tmp_path, CPU)
    expected, found = (
        one.with_new_items(catalogue(N_ITEMS + 4)).score_items(model.training_histories) for one in (model, loaded)
    )
    assert torch.equal(found, expected)


def test_without_content_there_is_no_content_model_and_no_added_item():
    bare = catalogue(sources=[])
    with pytest.raises(ModelError, match=r"text\.enabled=true"):
        trained(Content(bare, ContentSettings()))
    with pytest.raises(ModelError, match="cannot add new ones"):
        trained(ListHybrid(bare, ListHybridSettings(queries=1))).with_new_items(catalogue(N_ITEMS + 1, []))


def test_popularity_is_predicted_from_content():
    content, by_topic = ItemContent.fit(catalogue(), CPU), torch.tensor([1.0, 4.0, 16.0, 64.0])
    degree = by_topic.repeat(N_ITEMS // N_TOPICS) * (torch.arange(N_ITEMS) < N_WARM)
    predicted = predict_popularity(content, fit_popularity(content, degree))[N_WARM:].exp().view(-1, N_TOPICS)
    torch.testing.assert_close(predicted.mean(dim=0), by_topic, rtol=0.3, atol=0)


def test_a_cold_item_is_judged_by_its_nearest_warm_items():
    vectors, degree = torch.eye(2)[[0, 0, 1, 0, 1]], torch.tensor([2.0, 8.0, 10.0, 0.0, 0.0])
    neighbours = WarmNeighbours.find(vectors, torch.tensor([3, 4]), degree)
    assert neighbours.log_popularity.exp().tolist() == pytest.approx([4, 10])
    # The history is item 0 alone, which has half the weight among the neighbours of item 3.
    shares = SparseMatrix(torch.tensor([0]), torch.tensor([0]), torch.ones(1), (1, 5))
    lifts = neighbours.log_lift(shares, torch.tensor([[0, 1]])).exp()
    assert lifts.flatten().tolist() == pytest.approx([(20 / 2 + 3) / (5 + 3), 3 / (10 + 3)])


def test_the_lift_ranker_corrects_its_first_feature_to_the_true_lift():
    features = torch.randn(1500, 20, 2)
    log_lift = features[..., 0] + (features[..., 1] > 0) - 1.5
    chance, is_unseen = torch.full((1500,), 0.2), torch.ones(1500, 20, dtype=torch.bool)
    ranker = LiftRanker(2, 16, 2)
    ranker.fit(Examples(features, is_unseen, torch.poisson(0.2 * log_lift.exp()), torch.arange(1500), chance), 4)
    assert (ranker(features, is_unseen) - log_lift).abs().mean() < 0.25


def test_cold_items_weigh_as_much_as_the_validation_rows_chose_them():
    train = rows_of(torch.arange(10), torch.arange(10))

    def weight(*items):
        return cold_item_weight(train, rows_of(torch.zeros(len(items), dtype=torch.long), torch.tensor(items)), 19)

    # Nine items are cold, and one average item is counted among them.
    assert weight(*range(10)) == pytest.approx(0.1)
    assert weight(*range(10), *[12] * 19) == pytest.approx(2)
    assert weight(12, 13) == cold_item_weight(train, None, 19) == 1


@pytest.mark.parametrize("kind", ["random", "next", "latest"])
def test_a_query_for_held_out_items_has_none_in_its_history_and_no_later_event(kind):
    histories, holdout = random_log()[0].histories(features_of()), Holdout(kind)
    queries = holdout.queries_for_items(histories, torch.arange(50) < 10, 40)
    known, targets = queries.histories, queries.targets
    assert len(targets) == 40
    assert targets.lengths.all()
    assert targets.items.max() < 10 <= known.items.min()
    assert pairs_in(known) | pairs_in(targets) <= pairs_in(histories)
    assert (targets.lengths.max() == 1) == (kind == "next")
    if holdout.is_in_order:
        assert (known.timestamps < targets.timestamps[targets.offsets[:-1]][known.rows]).all()
