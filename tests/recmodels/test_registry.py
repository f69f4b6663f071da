import pytest

from recmodels.errors import ModelError
from recmodels.registry import parse_values, settings_for


def test_a_preset_lies_between_the_defaults_and_what_the_user_sets():
    settings = settings_for("gmcf", {"preset": "gmcf-paper", "dimension": "32"})
    assert (settings.learning_rate, settings.weight_decay, settings.shrinkage, settings.averaging) == (1e-3, 1e-5, 0, 0)
    assert (settings.dimension, settings.batch_size) == (32, 2048)


@pytest.mark.parametrize(
    ("model", "values", "message"),
    [
        ("gmcf", {"preset": "paper"}, "Choose one of none, gmcf-paper"),
        ("gmcf", {"inner": "bi", "cross": "shared-mlp"}, "no MLP to share"),
        ("gmcf", {"layers": 1.5}, "whole number from 0 to 16"),
        ("autoint", {"heads": 3}, "multiple of train.heads"),
        ("trsdl", {"embedding": "none"}, "without tags"),
        ("hybrid", {"folds": 1}, "from 2 to 100"),
    ],
)
def test_settings_that_cannot_work_are_refused(model, values, message):
    with pytest.raises(ModelError, match=message):
        settings_for(model, values)


def test_a_recipe_may_hold_a_value_that_only_some_models_take():
    assert parse_values({"shrinkage": "-1"}) == {"shrinkage": -1}
    with pytest.raises(ModelError, match="from 0 to"):
        settings_for("hybrid", {"shrinkage": -1})
