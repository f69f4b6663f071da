"""The packed forms of the attribute baselines, against their papers' equations on one row at a time."""

import itertools

import pytest
import torch

from recmodels.data.dataset import load_dataset
from recmodels.models.ctr import afm, l0_sign
from tests.recmodels.planted import build_model, quick_settings

# These cover no attributes, an id alone, and several values in a field.
PAIRS = [(0, 0), (0, 1), (1, 1), (7, 0), (7, 3), (6, 11), (7, 11)]
# These share a category, and have different values of one number.
PAIRS += [(4, 5), (5, 9), (9, 13), (13, 17)]


def attributes_of(features, user, item):
    """Yield the attribute, value and field of each of a row's nodes."""
    for side, index in (("user", user), ("item", item)):
        owner, *columns = (features.tensors[f"{side}_attribute{name}"] for name in ("_owner", "", "_weight", "_field"))
        for attribute, value, field in zip(*(column[owner == index].tolist() for column in columns), strict=True):
            yield attribute, value, field + 3 * (side == "item")


def linear(model, nodes):
    return model.fields.bias + sum(model.fields.weights[attribute] * value for attribute, value, _ in nodes)


def products(model, nodes):
    vectors = [model.fields.vectors.weight[attribute] * value for attribute, value, _ in nodes]
    return [one * other for one, other in itertools.combinations(vectors, 2)]


def fields(model, nodes):
    by_field = [[model.fields.vectors.weight[a] * value for a, value, f in nodes if f == field] for field in range(6)]
    return [torch.stack(vectors).mean(dim=0) if vectors else torch.zeros(16) for vectors in by_field]


def literal_fm(model, nodes):
    return linear(model, nodes) + sum(product.sum() for product in products(model, nodes))


def literal_nfm(model, nodes):
    return linear(model, nodes) + model.deep(sum(products(model, nodes), torch.zeros(16)))


def literal_afm(model, nodes):
    if len(nodes) < 2:
        return linear(model, nodes)
    pairs = torch.stack(products(model, nodes))
    pooled = (model.attention(pairs).softmax(dim=0) * pairs).sum(dim=0)
    return linear(model, nodes) + afm.PROJECTION_GAIN * model.projection @ pooled


def literal_wide_deep(model, nodes):
    return linear(model, nodes) + model.deep(torch.cat(fields(model, nodes)))


def literal_deepfm(model, nodes):
    return literal_wide_deep(model, nodes) + sum(a @ b for a, b in itertools.combinations(fields(model, nodes), 2))


def literal_l0_sign(model, nodes):
    def message(one, other):
        logit = model.edge_logit(model.edge_vectors.weight[one[0]] * model.edge_vectors.weight[other[0]])
        gate = ((logit + l0_sign.INITIAL_LOGIT).sigmoid() * 1.2 - 0.1).clamp(0, 1)
        product = model.vectors.weight[one[0]] * one[1] * model.vectors.weight[other[0]] * other[1]
        return gate * model.interaction(l0_sign.PRODUCT_GAIN * product)

    readouts = [model.readout(node[1] * sum(message(node, other) for other in nodes)) for node in nodes]
    return model.bias + sum(readouts) / max(1, len(nodes))


@pytest.mark.parametrize(
    ("name", "literal"),
    [
        ("fm", literal_fm),
        ("nfm", literal_nfm),
        ("afm", literal_afm),
        ("wide-deep", literal_wide_deep),
        ("deepfm", literal_deepfm),
        ("l0-sign", literal_l0_sign),
    ],
)
@torch.no_grad()
def test_a_batch_gets_the_scores_of_the_equations(planted, name, literal):
    torch.manual_seed(0)
    settings = quick_settings(name)
    features = load_dataset(planted["labels"], settings).features
    model = build_model(name, features, settings).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    expected = [float(literal(model, list(attributes_of(features, *pair)))) for pair in PAIRS]
    assert model(*torch.tensor(PAIRS).T).tolist() == pytest.approx(expected, rel=1e-4, abs=1e-4)
    assert model(*torch.tensor(PAIRS[:1]).T).tolist() == pytest.approx(expected[:1], abs=1e-4)
