import json
import re

import pytest

from recmodels.errors import DivergenceError

QUICK = ("--set", "train.epochs=2", "--set", "train.catalogue_users=0", "--no-prefect")


@pytest.fixture
def tuned(cli, demo):
    def run(model, *arguments):
        status, out, err = cli("tune", demo.path, "--model", model, "--json", *QUICK, *arguments)
        assert status == 0, err
        return json.loads(out), err

    return run


def test_the_defaults_come_first_and_the_best_trial_is_trained(tuned, cli, demo):
    result, _ = tuned("mf", "--trials", 4)
    trials = result["trials"]
    assert len(trials) == 4
    assert trials[0]["settings"] == {"learning_rate": 0.01, "shrinkage": 11.0, "dimension": 64}
    best = min(trials, key=lambda trial: trial["valid"]["logloss"])
    assert (result["settings"], result["metrics"]["valid"]) == (best["settings"], best["valid"])

    _, out, _ = cli("tune", demo.path, "--model", "mf", "--trials", 4, *QUICK)
    [chosen] = re.findall(r"^Chosen: (.*)", out, re.MULTILINE)
    _, out, _ = cli("train", demo.path, "--model", "mf", "--json", *QUICK, *chosen.split())
    assert json.loads(out)["path"] == result["path"]


def test_a_larger_budget_carries_on_from_the_smaller(tuned):
    first, _ = tuned("mf", "--trials", 6)
    more, err = tuned("mf", "--trials", 7)
    assert more["trials"][:6] == first["trials"]
    assert set(re.findall(r"^trial (\d+),", err, re.MULTILINE)) == {"7"}


def test_only_the_chosen_model_scores_test_rows(tuned, tmp_path):
    tuned("mf", "--trials", 3)
    store = tmp_path / "data/processed"
    manifests = [json.loads(file.read_text()) for file in store.glob("trial/*/manifest.json")]
    assert [(manifest["files"], "metrics" in manifest) for manifest in manifests] == [({}, False)] * 3
    assert len(list(store.glob("evaluate/*/predictions.parquet"))) == 1


def test_what_the_user_sets_is_not_searched(tuned):
    result, _ = tuned("mf", "--trials", 2, "--set", "train.dimension=4")
    assert [list(trial["settings"]) for trial in result["trials"]] == [["learning_rate", "shrinkage"]] * 2


@pytest.mark.parametrize(
    ("model", "second", "values"),
    [
        ("tag-mlp", "dimension", [100, 200, 300, 400, 500, 1000]),
        ("tag-gcn", "dropout", [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8]),
    ],
)
def test_the_grid_is_the_tag_papers(tuned, monkeypatch, model, second, values):
    def loss_of(folder, name, settings, seed, device, work):
        loss = abs(settings.learning_rate - 0.001) + abs(getattr(settings, second) - values[1])
        return {"logloss": loss}

    monkeypatch.setattr("recmodels.training.fit.validate_model", loss_of)
    result, _ = tuned(model, "--grid")
    tried = [tuple(trial["settings"].values()) for trial in result["trials"]]
    assert tried == [(rate, value) for rate in (0.0001, 0.0005, 0.001, 0.005) for value in values]
    assert result["settings"] == {"learning_rate": 0.001, second: values[1]}


def test_a_trial_that_diverges_loses_and_the_search_goes_on(tuned, monkeypatch):
    def diverge_by_default(folder, name, settings, seed, device, work):
        if settings.learning_rate == 0.01:
            raise DivergenceError("The loss is not finite.")
        return {"logloss": settings.learning_rate}

    monkeypatch.setattr("recmodels.training.fit.validate_model", diverge_by_default)
    result, _ = tuned("mf", "--trials", 7)
    first, *rest = result["trials"]
    assert first["valid"] is None
    assert result["settings"]["learning_rate"] == min(trial["settings"]["learning_rate"] for trial in rest)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model popularity", "nothing to search"),
        ("--model biases --set train.learning_rate=0.1 --set train.shrinkage=1", "nothing to search"),
        ("--model mf --grid --trials 3", "not both"),
        ("--model mff", "Did you mean mf?"),
    ],
)
def test_a_mistake_is_a_short_message_before_any_work(cli, tmp_path, arguments, message):
    status, out, err = cli("tune", "demo", *arguments.split(), "--no-prefect")
    assert (status, out, len(err.splitlines())) == (2, "", 2)
    assert message in err
    assert not (tmp_path / "data").exists()
