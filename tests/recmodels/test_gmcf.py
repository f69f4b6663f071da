import pytest
import torch

from recmodels.attribute.gmcf import Gmcf
from recmodels.data import load_dataset
from recmodels.settings import GmcfSettings
from tests.recmodels.literal_gmcf import LiteralGmcf


@pytest.mark.parametrize("cpu_slice", [1, 1000, 1 << 20])
def test_the_fast_form_has_the_scores_and_gradients_of_the_literal_equations(planted, monkeypatch, cpu_slice):
    monkeypatch.setattr("recmodels.attribute.neighbour_sum.CPU_SLICE", cpu_slice)
    torch.manual_seed(0)
    settings = GmcfSettings(dimension=6, hidden=10)
    dataset = load_dataset(planted["labels"], settings)
    fast, literal = (form(dataset.features, settings).double() for form in (Gmcf, LiteralGmcf))
    torch.nn.init.normal_(fast.embedding.weight)
    literal.load_state_dict(fast.state_dict())
    rows = dataset.splits["valid"]
    weights = torch.randn(len(rows), dtype=torch.float64)

    def scores_and_gradients(model):
        scores = model(rows.user, rows.item)
        return scores, torch.autograd.grad(scores @ weights, list(model.parameters()))

    expected = scores_and_gradients(literal)
    assert all(gradient.abs().max() > 0.1 for gradient in expected[1])
    torch.testing.assert_close(scores_and_gradients(fast), expected, rtol=1e-11, atol=1e-11)
