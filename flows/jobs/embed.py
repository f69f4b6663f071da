"""The steps of `embed`."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from flows.report.summary import stages_markdown
from flows.runtime.output_folder import check_output_folder, writing_folder
from flows.runtime.plan import Plan
from flows.runtime.request import RAW, Request, StrPath
from flows.runtime.results import Prepared, stage_results
from flows.runtime.runner import Job, Runner
from pipeline.config.recipe_file import load_recipe
from pipeline.errors import RecmillError
from pipeline.sources.catalog import CUSTOM
from pipeline.sources.tables.archive import Archive
from pipeline.stages.plan import EMBEDDINGS, embedding_stages
from pipeline.store.copies import record_copy

_RELEVANT_SECTIONS = ("seed", "source", "columns", "download", "word2vec", "bert")


class EmbedJob(Job[Prepared]):
    """Embeds the tags in the file that the request names, and copies the result to `out` if that is given."""

    command = "embed"

    def __init__(self, request: Request, out: StrPath | None = None) -> None:
        file = Path(request.recipe).expanduser()
        if not (file.is_file() and Archive(file).is_single_table):
            raise RecmillError(
                f"{file} is not a table, such as a .csv or .parquet file.\n"
                "Give a table with a column tag, and if you have them item_id and user_id."
            )
        settings = {"word2vec.enabled": True, "bert.enabled": True, **request.overrides, "source.path": file}
        recipe = load_recipe(CUSTOM, settings)
        for key in request.overrides:
            if key.partition(".")[0] not in _RELEVANT_SECTIONS or key in ("source.name", "source.path"):
                raise RecmillError(f"{key} does not change how tags are embedded.\nLeave it out.")
        if not (recipe.word2vec.enabled or recipe.bert.enabled):
            raise RecmillError("With Word2vec and BERT both off, there is nothing to do.\nLeave one of them on.")
        stages = embedding_stages(recipe, request.data_dir / RAW, request.device)
        self.request, self.plans = request, [Plan(request.open_store(command=self.command), stages)]
        self._out = check_output_folder(out) if out else None

    def run(self, runner: Runner) -> Prepared:
        return self.copy_to_out(self.embed_tags(runner))

    def embed_tags(self, runner: Runner) -> Prepared:
        """Build the folder of embeddings in the store."""
        outcomes = runner.run(self.plans[0], reads_result=bool(self._out))
        return Prepared(path=outcomes[EMBEDDINGS].artifact.path, stages=stage_results(outcomes))

    def copy_to_out(self, embedded: Prepared) -> Prepared:
        """Copy the folder to where the caller wants it, if anywhere."""
        if not self._out:
            return embedded
        record_copy(embedded.path, "a folder of embeddings", self._out)
        with writing_folder(self._out) as folder:
            shutil.copytree(embedded.path, folder, dirs_exist_ok=True)
        return replace(embedded, path=self._out)

    def summary(self, result: Prepared) -> str:
        return stages_markdown(result)

    def flow_parameters(self) -> dict[str, Any]:
        return {"file": self.request.recipe, "out": self._out, **self.request.flow_parameters(), "refresh": False}
