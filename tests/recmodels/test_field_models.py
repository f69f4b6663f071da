"""The fast paths of the models on fields, against scoring pair by pair and against the MLP on every field of a row."""

import pytest
import torch

from recmodels.data.dataset import load_dataset
from recmodels.data.histories import Histories
from recmodels.models.ctr.field_values import FieldValues
from recmodels.nn.bag_sum import BagSum
from recmodels.recommender import Recommender
from recmodels.training.trainer import Trainer
from tests.recmodels.planted import N_USERS, build_model, quick_settings

# They include a user without any attribute, and one user twice.
USERS = Histories.from_pairs(torch.arange(0), torch.arange(0), N_USERS).select(torch.tensor([7, 0, 39, 7, 1, 2, 3]))


def with_random_weights(folder, name, **changes):
    settings = quick_settings(name, **changes)
    dataset = load_dataset(folder, settings)
    torch.manual_seed(0)
    model = build_model(name, dataset.features, settings)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return model, dataset.splits["train"]


@pytest.mark.parametrize("task", ["labels", "ratings"])
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("fm", {}),
        ("nfm", {"dropout": 0.5}),
        ("wide-deep", {}),
        ("deepfm", {"dropout": 0.5}),
        ("deepfm", {"attributes": "none"}),
        ("deepfm", {"layers": 0}),
        ("deepfm", {"layers": 2, "dropout": 0.5}),
    ],
    ids=str,
)
def test_the_catalogue_gets_the_scores_of_its_pairs(planted, monkeypatch, task, name, changes):
    # Neither the users nor the items fill their last tile or batch.
    monkeypatch.setattr("recmodels.models.ctr.sides.CPU_TILE_ELEMENTS", 32 * 12)
    monkeypatch.setattr("recmodels.models.ctr.sides.MIN_TILE_USERS", 3)
    monkeypatch.setattr("recmodels.models.ctr.sides.SCORING_BATCH_SIZE", 4)
    model, _ = with_random_weights(planted[task], name, **changes)
    torch.testing.assert_close(model.score_items(USERS), Recommender.score_items(model, USERS), atol=1e-4, rtol=1e-4)


def test_the_terms_of_the_items_follow_further_training(planted):
    model, rows = with_random_weights(planted["labels"], "deepfm")
    before = model.score_items(USERS)
    Trainer(model.train(), "float32", len(rows)).step(rows, torch.arange(200))
    after = model.score_items(USERS)
    assert not torch.allclose(after, before, atol=0.01)
    torch.testing.assert_close(after, Recommender.score_items(model, USERS), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("n_rows", [1, 300])
def test_deepfm_has_the_gradients_of_its_literal_form(planted, n_rows):
    model, rows = with_random_weights(planted["labels"], "deepfm")
    user, item = rows.user[:n_rows], rows.item[:n_rows]
    fields = model.fields(user, item)
    products = (fields @ fields.mT).triu(diagonal=1).sum(dim=(1, 2))
    literal = model.fields.linear(user, item) + products + model.deep(fields.flatten(1)).flatten()
    found, expected = (
        torch.autograd.grad(scores.square().mean(), list(model.parameters())) for scores in (model(user, item), literal)
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_cells_share_a_value_exactly_if_they_are_equal(planted):
    fields = with_random_weights(planted["labels"], "deepfm")[0].fields
    cells = {}
    columns = (torch.repeat_interleave(fields.sizes), fields.field, fields.attribute, fields.value)
    for owner, field, *node in zip(*(column.tolist() for column in columns), strict=True):
        cells.setdefault((owner, field), [field]).extend(node)
    contents, values = [*map(tuple, cells.values())], FieldValues(fields).value_of_cell.tolist()
    assert len(set(contents)) == len(set(values)) == len({*zip(contents, values, strict=True)}) < len(contents)


def test_a_bag_sum_has_the_right_gradient_in_a_table_of_more_than_65536_rows():
    table = torch.zeros(70_000, 1, requires_grad=True)
    sums = BagSum(torch.tensor([65_537, 2, 1, 65_537, 65_536]), torch.tensor([2, 3]))(table)
    (gradient,) = torch.autograd.grad(sums, table, torch.tensor([[1.0], [10.0]]))
    assert gradient[[1, 2, 65_536, 65_537]].flatten().tolist() == [10, 1, 10, 11]
    assert gradient.sum() == 32
