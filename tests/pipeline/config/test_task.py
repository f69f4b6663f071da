import pytest

from pipeline.config.recipe_file import load_recipe
from pipeline.stages.plan import dataset_stages
from recmill import RecmillError
from tests.made_up import CSV, built, file_hashes, manifest, prepare, prepare_own, table

RATINGS = {"interactions.csv": "user,item,rating\na,x,5\na,y,1\nb,y,4\n"}


@pytest.mark.parametrize(
    ("task", "labels_enabled", "expected"),
    [
        ("auto", False, "ratings"),
        ("auto", True, "labels"),
        ("ratings", False, "ratings"),
        ("ratings", True, "ratings"),
        ("labels", False, "labels"),
        ("labels", True, "labels"),
    ],
)
def test_the_task_wins_over_labels_enabled(tmp_path, task, labels_enabled, expected):
    result = prepare_own(tmp_path, RATINGS, {"task": task, "labels.enabled": labels_enabled})
    rows = table(result, "interactions")
    assert (manifest(result)["task"], manifest(result)["recipe"]["task"]) == (expected, task)
    if expected == "ratings":
        assert rows["rating"].to_list() == [5, 1, 4]
    else:
        # Each user has one rating above 3, and one other item to sample.
        assert rows.select("label", "sampled").rows() == [(1, False), (0, True), (0, True), (1, False)]


def test_task_labels_gives_the_tables_of_labels_enabled(tmp_path):
    by_task = prepare(tmp_path, CSV, {"task": "labels", "labels.threshold": 3.5})
    by_section = prepare(tmp_path, CSV, {"labels.enabled": True, "labels.threshold": 3.5})
    assert file_hashes(by_task) == file_hashes(by_section)


def test_labels_enabled_rebuilds_no_table_once_the_task_is_set(tmp_path):
    prepare(tmp_path, CSV, {"task": "ratings"})
    assert built(prepare(tmp_path, CSV, {"task": "ratings", "labels.enabled": True})) == {"audit", "dataset"}


def test_task_labels_keeps_a_logs_own_labels(tmp_path):
    result = prepare_own(tmp_path, {"interactions.csv": "user,item,label\na,x,1\na,y,0\n"}, {"task": "labels"})
    assert table(result, "interactions").select("label", "sampled").rows() == [(1, False), (0, False)]


@pytest.mark.parametrize("text", ["user,item\na,x\n", "user,item,label\na,x,1\na,y,0\n"])
def test_task_ratings_needs_a_rating_column(tmp_path, text):
    with pytest.raises(RecmillError, match="task=ratings needs ratings"):
        prepare_own(tmp_path, {"interactions.csv": text}, {"task": "ratings"})


def test_a_release_without_ratings_is_refused_before_any_work(tmp_path):
    recipe = load_recipe("taobao-gmcf", {"task": "ratings", "download.mirror": "http://127.0.0.1"})
    with pytest.raises(RecmillError, match="task=ratings needs ratings"):
        dataset_stages(recipe, tmp_path)
