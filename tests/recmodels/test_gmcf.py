import pytest
import torch

from recmodels.data.dataset import load_dataset
from recmodels.models.gmcf.model import Gmcf
from recmodels.models.gmcf.settings import GmcfSettings
from recmodels.recommender import Recommender
from tests.recmodels.literal_gmcf import LiteralGmcf
from tests.recmodels.planted import fitted

STUDIES = [
    *({"inner": inner, "cross": cross} for inner in ("mlp", "bi", "none") for cross in ("bi", "mlp", "none")),
    {"cross": "shared-mlp"},
    *({"fusing": fusing, "cross": cross} for fusing in ("sum", "mlp") for cross in ("bi", "none")),
    *({"layers": layers} for layers in (0, 2, 4)),
    *({"variant": "authors-code", "inner": inner, "cross": cross} for inner, cross in (("mlp", "bi"), ("bi", "mlp"))),
    {"embedding": "bert"},
]


@pytest.mark.parametrize(
    ("chunk_elements", "study"), [(1, {}), (1000, {}), *((1 << 20, study) for study in STUDIES)], ids=str
)
def test_the_fast_form_has_the_scores_and_gradients_of_the_literal_equations(
    planted, monkeypatch, chunk_elements, study
):
    monkeypatch.setattr("recmodels.models.gmcf.neighbour_sum.CPU_CHUNK_ELEMENTS", chunk_elements)
    torch.manual_seed(0)
    settings = GmcfSettings(dimension=6, hidden=10, **study)
    dataset = load_dataset(planted["labels"], settings)
    fast, literal = (form(dataset.features, settings).double().eval() for form in (Gmcf, LiteralGmcf))
    torch.nn.init.normal_(fast.embedding.weight)
    if fast.follows_authors_code:
        torch.nn.init.normal_(fast.scalars)
    literal.load_state_dict(fast.state_dict())
    rows = dataset.splits["valid"]
    weights = torch.randn(len(rows), dtype=torch.float64)

    def scores_and_gradients(model):
        scores = model(rows.user, rows.item)
        return scores, torch.autograd.grad(scores @ weights, list(model.parameters()), materialize_grads=True)

    expected = scores_and_gradients(literal)
    assert max(gradient.abs().max() for gradient in expected[1]) > 0.1
    torch.testing.assert_close(scores_and_gradients(fast), expected, rtol=1e-11, atol=1e-11)
    monkeypatch.setattr("recmodels.nn.ragged.compiles_each_shape", lambda: True)
    torch.testing.assert_close(scores_and_gradients(fast), expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize(
    "study",
    [{}, {"inner": "bi"}, {"inner": "none"}, {"layers": 2}, {"attributes": "none"}, {"embedding": "bert"}],
    ids=str,
)
def test_the_catalogue_gets_the_scores_of_its_pairs(planted, monkeypatch, study):
    monkeypatch.setattr("recmodels.models.gmcf.model.GRAPHS_PER_PART", 4)
    monkeypatch.setattr("recmodels.models.gmcf.catalogue.CPU_GATE_ELEMENTS", 300)
    torch.manual_seed(0)
    settings = GmcfSettings(dimension=6, hidden=10, **study)
    dataset = load_dataset(planted["ratings"], settings)
    model = Gmcf(dataset.features, settings).double()
    torch.nn.init.normal_(model.embedding.weight)
    # User 0 has no attributes, and is alone in the last part.
    users = dataset.histories(["train"]).select(torch.tensor([7, 39, 7, 1, 2, 0, 3, 5, 0]))
    torch.testing.assert_close(model.score_items(users), Recommender.score_items(model, users), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("study", STUDIES, ids=str)
def test_every_study_trains_in_bfloat16(planted, study):
    _, _, training = fitted(planted["labels"], "gmcf", epochs=2, precision="bfloat16", **study)
    first, second = (epoch["train_loss"] for epoch in training["epochs"])
    assert second < first


@pytest.mark.parametrize(
    ("attributes", "sizes"), [("none", [1, 1]), ("user", [5, 1]), ("item", [1, 5]), ("both", [5, 5])]
)
def test_a_side_without_attributes_keeps_its_id(planted, attributes, sizes):
    settings = GmcfSettings(attributes=attributes)
    batch = Gmcf(load_dataset(planted["labels"], settings).features, settings).graphs(
        torch.tensor([7]), torch.tensor([3])
    )
    assert batch.graph_sizes[batch.graph_of_slot].tolist() == sizes
    assert {7, 103} <= set(batch.attribute.tolist())
