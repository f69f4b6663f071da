"""The work of recmill embed."""

from dataclasses import replace
from pathlib import Path

from flows.plan import Plan, store_for
from flows.request import RAW, Request
from flows.result import Prepared, stage_results, stages_summary
from flows.work import Runner, Work
from pipeline.config.recipe_file import load_recipe
from pipeline.errors import RecmillError
from pipeline.sources.catalog import CUSTOM
from pipeline.sources.tables.archive import Archive
from pipeline.stages.plan import EMBEDDINGS, embedding_stages

EMBED = "embed"
_SECTIONS = ("seed", "source", "columns", "download", "word2vec", "bert")


def embedding(request: Request) -> Work[Prepared]:
    plan = embedding_plan(request)

    def steps(runner: Runner) -> Prepared:
        outcomes = runner.execute(plan)
        return Prepared(path=outcomes[EMBEDDINGS].artifact.path, stages=stage_results(outcomes))

    return Work(EMBED, Path(request.recipe).stem, [plan], steps, stages_summary)


def embedding_plan(request: Request) -> Plan:
    """The request's recipe is the file of tags."""
    file = Path(request.recipe).expanduser()
    if not (file.is_file() and Archive(file).is_one_table):
        raise RecmillError(
            f"{file} is not a .csv, .tsv, .txt or .parquet file.\n"
            "Give a table with a column tag, and if you have them item_id and user_id."
        )
    settings = {"word2vec.enabled": True, "bert.enabled": True, **request.overrides, "source.path": file}
    recipe = load_recipe(CUSTOM, settings)
    for key in request.overrides:
        if key.partition(".")[0] not in _SECTIONS or key in ("source.name", "source.path"):
            raise RecmillError(f"{key} does not change how tags are embedded.\nLeave it out.")
    if not (recipe.word2vec.enabled or recipe.bert.enabled):
        raise RecmillError("With Word2vec and BERT both off, there is nothing to do.\nLeave one of them on.")
    store = store_for(request)
    stages = embedding_stages(recipe, request.data_dir / RAW, request.device)
    return Plan(replace(store, provenance={**store.provenance, "command": EMBED}), stages)
