import pytest
from pydantic_core import to_jsonable_python

from pipeline.config.recipe_file import built_in_recipes, flatten, load_recipe, setting_names
from pipeline.errors import RecmillError
from pipeline.stages.plan import dataset_stages
from tests.made_up import write_folder


@pytest.mark.parametrize("name", built_in_recipes())
def test_each_built_in_recipe_is_planned_in_order_without_touching_anything(name, tmp_path):
    earlier = set()
    settings = {"download.mirror": "http://127.0.0.1"}
    if name in ("custom", "citeulike-cold", "online-retail"):
        settings["source.path"] = write_folder(tmp_path, {"interactions.csv": ""})
    for stage in dataset_stages(load_recipe(name, settings), tmp_path / "raw"):
        assert stage.upstream <= earlier
        earlier.add(stage.name)
    assert {"audit", "dataset"} <= earlier
    assert not (tmp_path / "raw").exists()


@pytest.mark.parametrize("name", ["demo", "custom"])
def test_a_stages_settings_have_the_recipes_own_keys(name, tmp_path):
    settings = {"oversample.enabled": True, "text.enabled": True}
    if name == "custom":
        settings["source.path"] = write_folder(tmp_path, {"interactions.csv": ""})
    for stage in dataset_stages(load_recipe(name, settings), tmp_path / "raw"):
        if not stage.describes:
            assert dict(flatten(to_jsonable_python(stage.settings))).keys() <= set(setting_names()), stage.name


def test_a_file_overrides_what_it_extends_and_overrides_beat_both(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "ml-1m-gmcf"\nseed = 3\nsource.path = "ml.zip"\n[split]\ntest = 0.1')
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/mine.toml").write_bytes('extends = "../base.toml"\r\nseed = 4\r\n'.encode("utf-8-sig"))
    recipe = load_recipe(str(tmp_path / "sub/mine.toml"), {"split.valid": "0.3", "imdb.enabled": "False"})
    assert (recipe.seed, recipe.split.valid, recipe.split.test, recipe.imdb.enabled) == (4, 0.3, 0.1, False)
    assert recipe.filter.min_positives == 10
    assert recipe.source.path.resolve() == tmp_path / "ml.zip"


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("filter.min_positive", "5", r"Did you mean filter\.min_positives\?"),
        ("min_rated", "5", r"Did you mean filter\.min_rated\?"),
        ("bert", "false", 'Unknown setting "bert"'),
        ("train.epoch", "5", r"Did you mean train\.epochs\?"),
        ("seed", "one", "seed cannot be 'one'"),
        ("task", "top-n", "task cannot be 'top-n'.*'labels', 'ranking' or 'next-item'"),
        ("seed", "-1", "seed cannot be '-1'"),
        ("negatives.per_positive", "nan", "cannot be 'nan'"),
        ("bert.precision", "half", "'auto', 'float32', 'bfloat16' or 'int8'"),
        ("split.test", "0.8", "add up to less than 1"),
        ("source.encoding", "klingon", "such as utf-8"),
        ("source.path", "", "is empty"),
        ("source.date_format", "dd/mm/yyyy", "as in %d/%m/%Y"),
        ("source.date_format", "%d/%Q", "as in %d/%m/%Y"),
        ("split.fold", "5", "counts from 0"),
        ("columns.numbers", [1], r"columns\.numbers cannot be 1"),
        ("audit.max_oov_rate", "20", "cannot be '20'"),
    ],
)
def test_a_wrong_setting_is_named(key, value, message):
    with pytest.raises(RecmillError, match=message):
        load_recipe("demo", {key: value}, train_keys=lambda: ["epochs"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'extends = "demo"\nseed = ', r"not valid TOML.*(line 2|end of document)"),
        (b'extends = "mine.toml"', "extends itself"),
        (b'[split]\nextends = "demo"', "top of the file"),
        (b"seed = 1", "names no dataset"),
        (b'extends = "demo"\n[split]\ntset = 0.1', r'Unknown setting "split\.tset"'),
        (b'extends = "demo"\n[split]\ntest = 20', r"split\.test cannot be 20"),
        ('extends = "demo"'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, content, message):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(RecmillError, match=rf"(?s)mine\.toml.*{message}"):
        load_recipe(str(tmp_path / "mine.toml"))


def test_an_unknown_recipe_suggests_the_nearest():
    with pytest.raises(RecmillError, match=r"Did you mean ml-1m-gmcf\?"):
        load_recipe("ml1m-gmcf")


@pytest.mark.parametrize("overrides", [{"bert.enabled": True}, {"filter.min_tagged": 1}])
def test_tags_cannot_be_asked_of_a_release_without_any(tmp_path, overrides):
    with pytest.raises(RecmillError, match="ml-1m has no tags"):
        dataset_stages(load_recipe("ml-1m-gmcf", overrides), tmp_path)


@pytest.mark.parametrize(
    ("name", "settings", "kind"),
    [
        ("ml-100k", {"task": "next-item"}, "auto"),
        ("demo", {"task": "ranking"}, "auto"),
        ("demo", {"task": "labels"}, "user-ratio"),
        ("demo", {"task": "next-item", "split.kind": "user-ratio"}, "user-ratio"),
        ("ml-100k-u1", {"task": "ranking"}, "given-test"),
    ],
)
def test_a_list_task_does_not_inherit_the_random_split_of_a_paper_on_pairs(name, settings, kind):
    assert load_recipe(name, settings).split.kind == kind
