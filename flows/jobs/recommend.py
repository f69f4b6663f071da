"""The steps of `recommend --all`."""

import os
from dataclasses import replace
from typing import Any

from flows.outputs.lists import list_output
from flows.outputs.origin import origin_of
from flows.report.summary import stages_markdown
from flows.runtime.item_filters import Items, item_ids, portable
from flows.runtime.model_stages import RECOMMEND, RECOMMENDATIONS, recommend_stage, with_new_items
from flows.runtime.plan import Plan
from flows.runtime.references import find_dataset_of, find_model
from flows.runtime.request import Request, StrPath, check_at_least, optional_path
from flows.runtime.results import Prepared, stage_results
from flows.runtime.runner import Job, Runner
from pipeline.errors import RecmillError
from pipeline.store.store import Store
from recmodels.serving.filters import ItemFilter


class RecommendJob(Job[Prepared]):
    """Writes every user's list from the model that the request names, and copies it to `out` if that is given."""

    command = "recommend"

    def __init__(
        self,
        request: Request,
        top: int,
        out: StrPath | None,
        trust_code: bool,
        only: Items | None = None,
        exclude: Items | None = None,
        include_seen: bool = False,
        new_items: StrPath | None = None,
        dataset: StrPath | None = None,
        text_model: StrPath | None = None,
        table: str | None = None,
    ) -> None:
        self.request, self._top = request, check_at_least("top", top, 1)
        self._out, self._table = list_output(out, table), table
        self._model = model = find_model(request.recipe, request.data_dir, trust_code, check="quick")
        source_hashes = model.source_hashes(request.catalog)
        allowed = ItemFilter(item_ids(only), item_ids(exclude), bool(include_seen))
        self._filters = {"only": portable(only), "exclude": portable(exclude), "include_seen": allowed.include_seen}
        stage = recommend_stage(model.as_input(), self._top, allowed, source_hashes, request.device, model.is_trusted)
        if file := optional_path(new_items):
            if not file.is_file():
                raise RecmillError(f"There is no file {file}.\nGive --new-items a table of items.")
            found = find_dataset_of(model, request.data_dir, os.fspath(dataset) if dataset else None, check="quick")
            encoder = optional_path(text_model)
            stage = with_new_items(stage, file, found, encoder)
            self._filters |= {
                "new_items": str(file),
                "dataset": str(found.path),
                "text_model": str(encoder) if encoder else None,
            }
        provenance = {"command": self.command, "folder": str(model.path), "top": self._top, "filters": self._filters}
        self.plans = [Plan(Store(request.store_root, provenance | {"trust_code": model.is_trusted}), [stage])]

    @property
    def subject(self) -> str:
        return self._model.path.name

    def run(self, runner: Runner) -> Prepared:
        return self.copy_to_out(self.rank_for_all_users(runner))

    def rank_for_all_users(self, runner: Runner) -> Prepared:
        """Build the Parquet file of lists in the store."""
        outcomes = runner.run(self.plans[0], reads_result=bool(self._out))
        return Prepared(path=outcomes[RECOMMEND].artifact.path / RECOMMENDATIONS, stages=stage_results(outcomes))

    def copy_to_out(self, lists: Prepared) -> Prepared:
        """Write the lists to `out`, and return its path. That of a database server is the file in the store."""
        if not self._out:
            return lists
        self._out.write(lists.path, origin_of(self._model.path))
        return replace(lists, path=self._out.path or lists.path)

    def summary(self, result: Prepared) -> str:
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
