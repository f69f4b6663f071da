"""The functions that build something in the store. Each has a Prefect flow with the same arguments."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from flows.jobs.benchmark.job import BenchmarkJob
from flows.jobs.embed import EmbedJob
from flows.jobs.evaluate import EvaluateJob
from flows.jobs.nightly import NightlyJob
from flows.jobs.prepare import PrepareJob
from flows.jobs.recommend import RecommendJob
from flows.jobs.train import TrainJob
from flows.jobs.tune import TuneJob
from flows.outputs.list_tables import ListTable
from flows.outputs.lists import list_output
from flows.runtime.dry_run import DryRun, compare_with_store
from flows.runtime.errors import public
from flows.runtime.item_filters import Items, ListOptions
from flows.runtime.launch import launch
from flows.runtime.prefect_settings import configure_prefect
from flows.runtime.request import ModelName, StrPath, make_request
from flows.runtime.results import Benchmarked, Evaluated, Prepared, Recommended, Trained, Tuned
from flows.runtime.table_argument import Source, accepts_tables, as_file
from pipeline.errors import RecmillError
from pipeline.sources.catalog import has_secrets


@public
@accepts_tables
def prepare(
    recipe: StrPath,
    *,
    source: Source = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    prefect: bool = False,
    dask: str | None = None,
) -> Prepared:
    """Build a recipe's dataset, or find it in the store, and make it the recipe's latest.

    Args:
        recipe: A built-in recipe's name or a TOML file.
        source: The raw data: a zip, a folder, a file or a URL; a polars, pandas or Arrow table of interactions; or a
            dict of such tables by name, such as "interactions" and "items".
        imdb: A folder of IMDb's TSV files, or a cinemagoer database.
        settings: Overrides of the recipe, by dotted key.
        data_dir: Where downloads and the store lie. The default is $RECMILL_DATA_DIR, and then ./data.
        device: Where BERT and the models run: "auto", "cpu" or "cuda".
        prefect: Whether to run as a Prefect flow, as the command does. Otherwise the stages run in this process.
        dask: With `prefect`, the address of a Dask scheduler, or "local" to start a cluster.

    Example:
        >>> prepared = recmill.prepare("custom", source="shop", settings={"split.test": 0.1})
        >>> recmill.open_dataset(prepared).task
        'ratings'
    """
    request = make_request(recipe, None, source, imdb, settings, data_dir, device)
    return launch(PrepareJob([recipe], request), prefect, dask)[0]


@public
@accepts_tables
def prepare_all(
    recipes: Sequence[StrPath],
    *,
    source: Source = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    prefect: bool = False,
    dask: str | None = None,
) -> list[Prepared]:
    """Prepare several recipes in one run, side by side on a cluster. The other arguments are those of `prepare`.

    Args:
        recipes: Built-in recipes' names, or TOML files.

    Example:
        >>> len(recmill.prepare_all(["shop/recipe.toml", "custom"], source="shop"))
        2
    """
    request = make_request("", None, source, imdb, settings, data_dir, device)
    return launch(PrepareJob(recipes, request), prefect, dask)


@public
@accepts_tables
def train(
    recipe: StrPath,
    *,
    model: ModelName,
    source: Source = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    prefect: bool = False,
    dask: str | None = None,
) -> Trained:
    """Train and evaluate a model, preparing whatever is missing. The other arguments are those of `prepare`.

    Args:
        recipe: A recipe, or a dataset that is already prepared.
        model: A name from `models()`, "package.module:Class", or a subclass of `Recommender`. A plain torch module
            is trained with `fit`.

    Example:
        >>> trained = recmill.train("shop/recipe.toml", model="mf", settings={"train.dimension": 8})
        >>> list(trained.metrics["test"])
        ['rmse', 'mae', 'ndcg@10']
    """
    return launch(TrainJob(make_request(recipe, model, source, imdb, settings, data_dir, device)), prefect, dask)


@public
def evaluate(
    model: StrPath,
    *,
    dataset: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    trust_code: bool = False,
    data_dir: StrPath | None = None,
    device: str = "auto",
    prefect: bool = False,
    dask: str | None = None,
) -> Evaluated:
    """Measure a stored model on held-out rows. The other arguments are those of `prepare`.

    Args:
        model: What `train` returned, a folder, a key, or "RECIPE:MODEL" for the latest.
        dataset: The dataset whose validation and test rows are used. The default is the model's own. Of another
            dataset, the rows that the model has learned and those with an unknown user or item are left out.
        settings: Only "train.cutoffs" and "train.catalogue_users" apply.
        trust_code: Whether to import a class that the model folder names.

    Example:
        >>> trained = recmill.train("shop/recipe.toml", model="mf")
        >>> recmill.evaluate("shop:mf").metrics == trained.metrics
        True
    """
    request = make_request(model, settings=settings, data_dir=data_dir, device=device)
    return launch(EvaluateJob(request, dataset, trust_code), prefect, dask)


@public
@accepts_tables
def tune(
    recipe: StrPath,
    *,
    model: ModelName,
    trials: int | None = None,
    grid: bool = False,
    metric: str | None = None,
    source: Source = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    prefect: bool = False,
    dask: str | None = None,
) -> Tuned:
    """Choose a model's settings on the validation rows, and train it with them.

    The other arguments are those of `train`.

    Args:
        trials: How many settings Optuna tries. The default is 20.
        grid: Whether to try the model's grid in place of Optuna.
        metric: The validation metric to optimise, such as "recall@20". The default is the one that stops training.
        settings: Overrides of the recipe. A train.* setting that is given here is not searched.

    Example:
        >>> list(recmill.tune("shop/recipe.toml", model="biases", trials=2).settings)
        ['learning_rate', 'shrinkage']
    """
    request = make_request(recipe, model, source, imdb, settings, data_dir, device)
    return launch(TuneJob(request, trials, grid, metric), prefect, dask)


@public
@accepts_tables
def benchmark(
    definition: StrPath,
    *,
    recipes: Sequence[StrPath] = (),
    rows: Sequence[str] = (),
    models: Sequence[ModelName] = (),
    seeds: Sequence[int] = (),
    folds: int | None = None,
    trials: int | None = None,
    metric: str | None = None,
    source: Source = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    prefect: bool = False,
    dask: str | None = None,
) -> Benchmarked:
    """Compare models over datasets and seeds or folds. The other arguments are those of `prepare`.

    Args:
        definition: A ready-made benchmark's name, or a TOML file.
        recipes: Recipes to use in place of the benchmark's own.
        rows: If any are given, only the rows with these labels or models are run.
        models: Further models, each of which gets a row.
        seeds: Seeds to use in place of the benchmark's own.
        folds: The number of folds to cross-validate on, or 0 for the recipe's own split.
        trials: If not 0, every cell is tuned with this many trials.
        metric: The validation metric that those trials optimise, as in `tune`.

    Example:
        >>> result = recmill.benchmark("shop/benchmark.toml", models=["biases"])
        >>> [cell["row"] for cell in result.cells]
        ['popularity', 'biases']
    """
    request = make_request(definition, None, source, imdb, settings, data_dir, device)
    return launch(BenchmarkJob(request, recipes, rows, models, seeds, folds, trials, metric), prefect, dask)


@public
def embed(
    file: StrPath,
    *,
    out: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    prefect: bool = False,
    dask: str | None = None,
) -> Prepared:
    """Write the Word2vec and BERT tables for tags without ratings. The other arguments are those of `prepare`.

    Args:
        file: A table with a column tag, and perhaps item_id and user_id.
        out: A new or empty folder that gets a copy of the result.

    Example:
        >>> embedded = recmill.embed("shop/tags.csv", settings={"word2vec.vectors": "train", "bert.enabled": False})
        >>> (embedded.path / "embeddings/word2vec/tags.parquet").exists()
        True
    """
    request = make_request(file, settings=settings, data_dir=data_dir, device=device)
    return launch(EmbedJob(request, out), prefect, dask)


@public
def recommend_all(
    model: StrPath,
    *,
    top: int = 10,
    out: StrPath | None = None,
    table: str | None = None,
    where: str | None = None,
    items: Any = None,
    only: Items | None = None,
    exclude: Items | None = None,
    include_seen: bool = False,
    exclude_seen: bool = False,
    max_per: Mapping[str, int] | None = None,
    bestsellers: bool = False,
    new_items: StrPath | None = None,
    dataset: StrPath | None = None,
    text_model: StrPath | None = None,
    trust_code: bool = False,
    data_dir: StrPath | None = None,
    device: str = "auto",
    prefect: bool = False,
    dask: str | None = None,
) -> Recommended:
    """Write every user's top items to a file or a database.

    The other arguments are those of `Model.recommend` and `evaluate`.

    Args:
        top: The length of each list.
        out: A file that gets a copy of the lists, in the format of its suffix, or a database: a .db file of SQLite
            or "postgresql://USER@HOST/DATABASE". The old lists are replaced in one step.
        table: The table of that database. The default is "recommendations".
        items: The current table of items, as `Model.update_items` takes it.
        new_items: A file of items to add first, as `Model.add_items` does.
        dataset: A later dataset, whose users then get the lists, as in `load_model`.
        text_model: The folder that was the dataset's text.model, if it has moved.

    Example:
        >>> trained = recmill.train("shop/recipe.toml", model="popularity")
        >>> recmill.recommend_all(trained, top=3, out="top.parquet").path.name
        'top.parquet'
    """
    request = make_request(model, data_dir=data_dir, device=device)
    options = ListOptions(where, only, exclude, include_seen, exclude_seen, max_per, bestsellers)
    updates = {"dataset": dataset, "new_items": new_items, "text_model": text_model}
    with nullcontext() if items is None else as_file(items) as file:
        job = RecommendJob(request, top, out, trust_code, table=table, items=file, **updates, **vars(options))
        return launch(job, prefect, dask)


@public
@accepts_tables
def dry_run(
    recipe: StrPath,
    *,
    model: ModelName | None = None,
    source: Source = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
) -> DryRun:
    """Say what `prepare` or `train` would build and why. The other arguments are those of `prepare`.

    Args:
        model: The model, as in `train`. Without it, only the dataset is planned.

    Example:
        >>> recmill.dry_run("shop/recipe.toml").stages[0]
        PlannedStage(name='read', status='build', causes=['it has not been built before'])
    """
    return compare_with_store(make_request(recipe, model, source, imdb, settings, data_dir, device))


@public
@accepts_tables
def nightly(
    recipe: StrPath,
    *,
    model: ModelName,
    recommend: StrPath | None = None,
    table: str | None = None,
    top: int = 10,
    where: str | None = None,
    items: StrPath | None = None,
    only: Items | None = None,
    exclude: Items | None = None,
    include_seen: bool = False,
    exclude_seen: bool = False,
    max_per: Mapping[str, int] | None = None,
    bestsellers: bool = False,
    source: Source = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    prefect: bool = False,
    dask: str | None = None,
) -> Trained:
    """Do now what `schedule` does each time that it fires. The other arguments are those of `prepare` and `schedule`.

    Args:
        model: The model to train, as in `train`.

    Raises:
        NotPromotedError: If a floor or the gate rejects the model. The lists of the model in service are written first.

    Example:
        >>> recmill.nightly("shop/recipe.toml", model="popularity", recommend="top.csv").promotion.status
        'promoted'
    """
    request = make_request(recipe, model, source, imdb, settings, data_dir, device)
    options = ListOptions(where, only, exclude, include_seen, exclude_seen, max_per, bestsellers)
    trained: Trained = launch(NightlyJob(request, recommend, top, table, items, **vars(options)), prefect, dask)
    return trained


@public
def schedule(
    recipe: StrPath,
    *,
    cron: str,
    model: ModelName | None = None,
    timezone: str = "UTC",
    port: int = 4200,
    recommend: StrPath | None = None,
    table: str | None = None,
    top: int = 10,
    where: str | None = None,
    items: StrPath | None = None,
    only: Items | None = None,
    exclude: Items | None = None,
    include_seen: bool = False,
    exclude_seen: bool = False,
    max_per: Mapping[str, int] | None = None,
    bestsellers: bool = False,
    source: StrPath | None = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    dask: str | None = None,
) -> None:
    """Refresh a recipe's dataset and model on a schedule, until the process is stopped. Others are as in `train`.

    Under the list tasks, each run measures its model on the latest period, refits it on all rows, and promotes it only
    if it passes the gate. Each run reads the files of `items`, `only` and `exclude` anew.

    The other arguments are those of `prepare` and `Model.recommend`.

    Args:
        cron: When to run, in five fields such as "0 3 * * *".
        model: A model to train after the dataset is prepared.
        timezone: The zone of `cron`.
        port: The port of the local Prefect server, which is started unless PREFECT_API_URL is set.
        recommend: A file or database, like `out` of `recommend_all`, that gets every user's list after each run.
        table: The table of that database.
        top: The length of those lists.
        items: A file with the current table of items, as `Model.update_items` takes it.
        source: The raw data, as in `prepare`, but not a table in memory.

    Example:
        >>> recmill.schedule("shop.toml", cron="0 3 * * *", model="hybrid", recommend="top.parquet")  # doctest: +SKIP
    """
    request = make_request(recipe, model, source, imdb, settings, data_dir, device)
    options = ListOptions(where, only, exclude, include_seen, exclude_seen, max_per, bestsellers)
    # Planning a run shows a mistake now, and not at three in the morning.
    run = NightlyJob(request, recommend, top, table, items, **vars(options))
    for key in (key for key, value in request.overrides.items() if has_secrets(value)):
        raise RecmillError(f"{key} has a password or a query, which Prefect's UI would show.\nPut it in a recipe file.")
    if isinstance(output := list_output(recommend, table), ListTable):
        output.warn_if_unusable()
    configure_prefect(request.data_dir)
    from flows.runtime.scheduler import serve_schedule
    from flows.schedule import scheduled

    parameters = {**request.to_json(), "data_dir": str(request.data_dir), "dask": dask}
    parameters |= {"recommend": run.out, "top": top, "table": table, "list_options": run.list_options}
    name = f"{run.recipe_name}-{request.model}" if request.model else run.recipe_name
    serve_schedule(scheduled, name, parameters, cron, timezone, port)
