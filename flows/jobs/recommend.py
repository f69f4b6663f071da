"""The steps of `recommend --all`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from flows.outputs.lists import list_output
from flows.outputs.origin import origin_of
from flows.report.summary import stages_markdown
from flows.runtime.item_filters import ListOptions
from flows.runtime.model_age import age_fields, describe_age, newest_event
from flows.runtime.model_stages import RECOMMEND, RECOMMENDATIONS
from flows.runtime.plan import Plan
from flows.runtime.recommend_stage import Updates, recommend_stage
from flows.runtime.references import find_dataset_of, find_later_dataset, find_model
from flows.runtime.request import Request, StrPath, check_at_least, optional_path
from flows.runtime.results import Recommended, stage_results
from flows.runtime.runner import Job, Runner
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.store import Store


class RecommendJob(Job[Recommended]):
    """Writes every user's list from the model that the request names, and copies it to `out` if that is given.

    The arguments are those of `recmill.recommend_all`, and `list_options` those of ListOptions.
    """

    command = "recommend"

    def __init__(
        self,
        request: Request,
        top: int,
        out: StrPath | None,
        trust_code: bool,
        *,
        table: str | None = None,
        dataset: StrPath | None = None,
        items: StrPath | None = None,
        new_items: StrPath | None = None,
        text_model: StrPath | None = None,
        **list_options: Any,
    ) -> None:
        self.request, self._top = request, check_at_least("top", top, 1)
        self._out, self._table = list_output(out, table), table
        self._model = model = find_model(request.recipe, request.data_dir, trust_code, check="quick")
        source_hashes, options = model.source_hashes(request.catalog), ListOptions(**list_options)
        model.warn_if_source_changed(request.catalog)
        given = os.fspath(dataset) if dataset else None
        later = find_later_dataset(model, request.data_dir, given)
        updates = Updates(later, _table_file(items, "--items"), _table_file(new_items, "--new-items"))
        if updates.new_items:
            own = find_dataset_of(model, request.data_dir, None if later else given, check="quick")
            updates = replace(updates, own_dataset=own, text_model=optional_path(text_model))
        stage = recommend_stage(model, self._top, options, updates, source_hashes, request.device)

        named = later or updates.own_dataset
        paths = {
            "dataset": named and named.path,
            "items": updates.items,
            "new_items": updates.new_items,
            "text_model": updates.text_model,
        }
        self._filters = options.to_json() | {name: str(path) for name, path in paths.items() if path}
        provenance = {"command": self.command, "folder": str(model.path), "top": self._top, "filters": self._filters}
        self.plans = [Plan(Store(request.store_root, provenance | {"trust_code": model.is_trusted}), [stage])]

    @property
    def subject(self) -> str:
        return self._model.path.name

    def run(self, runner: Runner) -> Recommended:
        return self.copy_to_out(self.rank_for_all_users(runner))

    def rank_for_all_users(self, runner: Runner) -> Recommended:
        """Build the Parquet file of lists in the store."""
        outcomes = runner.run(self.plans[0], reads_result=bool(self._out))
        if newest := newest_event(self._model.description):
            log.info("%s", describe_age(newest))
        path = outcomes[RECOMMEND].artifact.path / RECOMMENDATIONS
        return Recommended(path=path, stages=stage_results(outcomes), **age_fields(newest))

    def copy_to_out(self, lists: Recommended) -> Recommended:
        """Write the lists to `out`, and return its path. That of a database server is the file in the store."""
        if not self._out:
            return lists
        self._out.write(lists.path, origin_of(self._model.path))
        log.info("The lists of the model %s were written to %s", self._model.path.name, self._out.address)
        return replace(lists, path=self._out.path or lists.path)

    def summary(self, result: Recommended) -> str:
        return stages_markdown(result)

    def flow_parameters(self) -> dict[str, Any]:
        return {
            "model": str(self._model.path),
            "top": self._top,
            "out": self._out.address if self._out else None,
            "table": self._table,
            **self._filters,
            "trust_code": self._model.is_trusted,
            "data_dir": str(self.request.data_dir),
            "device": self.request.device,
        }


def _table_file(given: StrPath | None, option: str) -> Path | None:
    if (file := optional_path(given)) and not file.is_file():
        raise RecmillError(f"There is no file {file}.\nGive {option} a table of items.")
    return file
