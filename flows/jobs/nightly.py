"""The steps of `nightly`, which are also those of each scheduled run."""

from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from flows.jobs.prepare import PrepareJob
from flows.jobs.recommend import RecommendJob
from flows.jobs.train import TrainJob, train_and_evaluate
from flows.outputs.list_sizes import LIST_SIZES, refusing_far_fewer_rows
from flows.outputs.lists import list_output
from flows.runtime.item_filters import ListOptions
from flows.runtime.model_stages import TRAIN
from flows.runtime.promotion import require_not_rejected
from flows.runtime.references import is_recipe
from flows.runtime.request import Request, StrPath, check_at_least, optional_path
from flows.runtime.results import Prepared, Trained
from flows.runtime.runner import Job, Runner
from pipeline.config.recipe import Recipe
from pipeline.config.recipe_file import load_recipe
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.hashing import hash_value
from pipeline.store.locks import locked


class NightlyJob(Job[Any]):
    """A `train`, or without a model a `prepare`, that owns its recipe's names. It may end with everyone's lists."""

    command = "nightly"

    def __init__(
        self,
        request: Request,
        recommend: StrPath | None,
        top: int,
        table: str | None = None,
        items: StrPath | None = None,
        **list_options: Any,
    ) -> None:
        if not is_recipe(request.recipe) and Path(request.recipe).expanduser().is_dir():
            raise RecmillError(f"{request.recipe} is a finished dataset, which never changes.\nGive its recipe.")
        recipe = load_recipe(request.recipe, request.overrides, lambda: request.catalog.setting_names(request.model))
        # As overrides, the defaults are recorded with each artifact, so that verify --repair builds the same one.
        overrides = {**fresh_defaults(recipe, has_model=bool(request.model)), **request.overrides}
        self.request = request = replace(request, overrides=overrides, is_scheduled=True)
        self._job = TrainJob(request) if request.model else PrepareJob([request.recipe], request)
        self.plans, self.recipe_name = self._job.plans, str(recipe.latest.name)
        self._min_list_ratio = recipe.latest.min_list_ratio
        output = list_output(recommend, table)
        self.out, self._table, self._top = output.address if output else None, table, check_at_least("top", top, 1)
        if self.out and not request.model:
            raise RecmillError("--recommend needs a model.\nGive --model too.")
        self._options, self._items = ListOptions(**list_options), optional_path(items)
        # The files are read later, but a condition's syntax can be checked before anything is built.
        self._options.condition()
        self.list_options = self._options.to_json() | ({"items": str(self._items)} if items else {})
        if self.list_options and not self.out:
            option = next(iter(self.list_options)).replace("_", "-")
            raise RecmillError(f"--{option} applies to lists, and none are written.\nGive --recommend too.")

    def refresh_sources(self, default_hours: float = 0) -> dict[str, str]:
        """Ask the hosts at every run, since whatever starts it says how often to ask."""
        with self._locked():
            return super().refresh_sources(default_hours)

    def run(self, runner: Runner) -> Trained | list[Prepared]:
        result = self.build_and_serve(runner)
        return require_not_rejected(result) if isinstance(result, Trained) else result

    def build_and_serve(self, runner: Runner) -> Trained | list[Prepared]:
        """Take all steps. A model that is rejected is no error yet, so that the run can still be summarised."""
        job = self._job
        with self._locked():
            if isinstance(job, PrepareJob):
                return job.run(runner)
            prepared = job.prepare(runner)
            # The check imports torch, which a night with a cached model should not have to wait for.
            if self._options.reads_item_columns and TRAIN not in job.plan.lookup():
                self._check_filter_columns(prepared.path)
            trained = job.promote(train_and_evaluate(job.plan, runner, prepared), runner)
            return self._write_lists(trained, runner) if self.out else trained

    def summary(self, result: Any) -> str:
        return self._job.summary(result)

    def flow_parameters(self) -> dict[str, Any]:
        lists = {"recommend": self.out, "table": self._table, "top": self._top, **self.list_options}
        return self._job.flow_parameters() | lists

    def _check_filter_columns(self, dataset: Path) -> None:
        """Refuse a filter on a column that the items lack, before a model is trained and put into service."""
        from flows.runtime.item_table import ItemTable

        table = ItemTable.of_dataset(dataset, self._items)
        if self._options.where is not None:
            table.matching(self._options.where)
        table.caps(self._options.max_per or {})

    def _write_lists(self, trained: Trained, runner: Runner) -> Trained:
        """Write the lists of the model in service, which need not be the new one, and add that stage to the result."""
        promotion = trained.promotion
        assert promotion
        if not promotion.in_service and promotion.status == "held":
            raise RecmillError(
                f"{promotion.name} is held at a model that has been removed, so no lists are written.\n"
                f"Run recmill rollback {promotion.name} --lift, or give it --to another key."
            )
        if not promotion.in_service:
            log.warning("No lists are written, because %s has no model in service.", promotion.name)
            return trained
        if promotion.is_data_suspect:
            log.warning("The lists come from the histories that the model in service was trained on, not from today's.")
        request = replace(self.request, recipe=str(promotion.in_service))
        dataset = None if promotion.is_data_suspect else trained.dataset
        job = RecommendJob(
            request, self._top, self.out, trust_code=True, dataset=dataset, table=self._table, **self.list_options
        )
        lists = job.rank_for_all_users(runner)
        options = hash_value([self.recipe_name, self.out, self._table, self._top, self.list_options])
        with refusing_far_fewer_rows(lists.path, self.request.store_root / LIST_SIZES / options, self._min_list_ratio):
            job.copy_to_out(lists)
        return replace(trained, stages=[*trained.stages, *lists.stages])

    def _locked(self) -> AbstractContextManager[None]:
        # Unlike a limit of Prefect's, this lock holds across deployments and servers, and ends with a killed run.
        return locked(self.request.store_root / ".locks" / f"schedule-{self.recipe_name}", self.recipe_name)


def fresh_defaults(recipe: Recipe, has_model: bool) -> dict[str, Any]:
    """Return the settings that measure a model on the latest period and then refit it, where the recipe is silent."""
    if not recipe.is_fresh:
        return {}
    has_given_split = recipe.source.valid or recipe.source.test or recipe.columns.split
    defaults: dict[str, Any] = {}
    if recipe.split.kind == "auto" and not has_given_split:
        defaults["split.kind"] = "latest"
    if recipe.split.model_fields_set.isdisjoint({"test", "test_from", "test_days"}):
        defaults["split.test"] = 0
    if has_model and "refit" not in recipe.train:
        defaults["train.refit"] = True
    return defaults
