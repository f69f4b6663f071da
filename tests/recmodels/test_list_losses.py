import math

import pytest
import torch

from recmodels.tasks.list_losses import (
    ListLossSettings,
    Negatives,
    NegativeSampler,
    bpr_loss,
    dot_product_loss,
    sampled_softmax_loss,
    softmax_loss,
)

SCORES = [[0.5, -1.0, 2.0, 0.0], [1.5, 0.25, -0.5, 3.0]]
TARGETS, WEIGHTS = [2, 0], [1.0, 3.0]
# Item 2 is an accidental hit in the first row, and item 1 is drawn twice.
DRAWN, Q = [1, 2, 1], [0.1, 0.2, 0.3, 0.4]
# With one added, the four items have the counts 1, 4, 9 and 16.
TRAINING_ITEMS = torch.repeat_interleave(torch.tensor([0, 3, 8, 15]))


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def literal_softmax(scores, target):
    return -math.log(math.exp(scores[target]) / sum(map(math.exp, scores)))


def literal_sampled_softmax(scores, target):
    others = sum(math.exp(scores[item]) / (len(DRAWN) * Q[item]) for item in DRAWN if item != target)
    return -math.log(math.exp(scores[target]) / (math.exp(scores[target]) + others))


def literal_bpr(scores, target):
    sigmoids = [1 / (1 + math.exp(scores[item] - scores[target])) for item in DRAWN if item != target]
    return -sum(map(math.log, sigmoids)) / len(DRAWN)


def test_the_softmax_loss_is_the_weighted_cross_entropy():
    first, second = map(literal_softmax, SCORES, TARGETS)
    arguments = torch.tensor(SCORES), torch.tensor(TARGETS)
    assert softmax_loss(*arguments) == pytest.approx((first + second) / 2)
    assert softmax_loss(*arguments, torch.tensor(WEIGHTS)) == pytest.approx((first + 3 * second) / 4)


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
@pytest.mark.parametrize(
    ("loss", "literal"), [(sampled_softmax_loss, literal_sampled_softmax), (bpr_loss, literal_bpr)]
)
def test_a_sampled_loss_equals_its_formula(loss, literal, shape):
    scores, drawn = torch.tensor(SCORES), torch.tensor(DRAWN).expand(shape)
    negatives = Negatives(drawn, torch.tensor(Q).log()[drawn])
    arguments = scores[[0, 1], TARGETS], scores[:, DRAWN], torch.tensor(TARGETS), negatives
    first, second = map(literal, SCORES, TARGETS)
    assert loss(*arguments) == pytest.approx((first + second) / 2)
    assert loss(*arguments, torch.tensor(WEIGHTS)) == pytest.approx((first + 3 * second) / 4)


@pytest.mark.parametrize("loss", [sampled_softmax_loss, bpr_loss])
def test_a_row_whose_negatives_are_all_hits_teaches_nothing(loss):
    logits = torch.tensor([[1.0, 2.0, 3.0]], requires_grad=True)
    value = loss(logits[:, 0], logits[:, 1:], torch.tensor([7]), Negatives(torch.tensor([7, 7]), torch.zeros(2)))
    assert value == 0
    assert torch.autograd.grad(value, logits)[0].tolist() == [[0, 0, 0]]


@pytest.mark.parametrize("power", [0, 1])
def test_the_sampled_softmax_and_its_gradient_converge_to_the_full_softmax(power):
    scores, sampler = torch.tensor(SCORES, requires_grad=True), NegativeSampler(TRAINING_ITEMS, 4, power)

    def loss_and_gradient(name):
        settings = ListLossSettings(loss=name, negatives=200_000)
        loss = dot_product_loss(scores, torch.eye(4), torch.tensor(TARGETS), settings, sampler)
        return loss, torch.autograd.grad(loss, scores)

    torch.testing.assert_close(loss_and_gradient("sampled-softmax"), loss_and_gradient("softmax"), atol=0.01, rtol=0)


@pytest.mark.parametrize(("power", "expected"), [(0, [0.25] * 4), (0.5, Q)])
def test_negatives_are_drawn_anew_with_the_probability_that_they_state(power, expected):
    sampler = NegativeSampler(TRAINING_ITEMS, 4, power)
    negatives = sampler.sample(200, 200)
    assert (negatives.items.flatten().bincount() / 40_000).tolist() == pytest.approx(expected, abs=0.01)
    torch.testing.assert_close(negatives.log_q.exp(), torch.tensor(expected)[negatives.items])
    assert not torch.equal(sampler.sample(200, 200).items, negatives.items)


def test_auto_samples_only_from_a_large_catalogue():
    assert [ListLossSettings().choose_loss(n_items) for n_items in (4096, 4097)] == ["softmax", "sampled-softmax"]
    assert ListLossSettings(loss="bpr").choose_loss(10) == "bpr"
