"""Rendering a report's sections as one HTML page."""

import json
from importlib.metadata import version
from pathlib import Path

import jinja2

from flows.jobs.benchmark.job import JSON
from flows.report.benchmark import benchmark_sections
from flows.report.dataset import dataset_sections
from flows.report.markup import escape_control_characters
from flows.report.model import model_sections
from flows.runtime.model_stages import MODEL
from flows.runtime.references import BENCHMARK, find_artifact, find_dataset_of, find_model, is_model, parse_name
from flows.runtime.request import STORE
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.catalog import CUSTOM
from pipeline.stages.plan import DATASET
from pipeline.store.latest import read_latest

_PAGE_START = '<!DOCTYPE html>\n<html lang="en" data-generator="recmill">'


def render_report(reference: str, data_dir: Path, given_dataset: str | None) -> tuple[str, Path]:
    """Return the HTML of the report on a dataset, a model or a benchmark, and the folder of that subject."""
    dataset = None
    if is_model(reference, data_dir):
        model = find_model(reference, data_dir)
        try:
            dataset = find_dataset_of(model, data_dir, given_dataset)
        except RecmillError as error:
            if given_dataset:
                raise
            log.warning("The page has no data card. %s", error)
        folder, sections, names = model.path, list(model_sections(model.path, dataset)), [model.name]
    elif (found := find_artifact(reference, data_dir, DATASET, MODEL, BENCHMARK)).manifest["stage"] == BENCHMARK:
        folder = found.path
        sections = list(benchmark_sections(folder, data_dir))
        names = [json.loads((folder / JSON).read_bytes())["title"]]
    else:
        dataset, folder, sections, names = found, found.path, [], []
    if dataset:
        sections += dataset_sections(dataset, data_dir)
        source = dataset.manifest["recipe"]["source"]["name"]
        # Every source of a user's own is called custom, so the recipe's name says more.
        if source == CUSTOM and (name := parse_name(reference)) and read_latest(data_dir / STORE, name):
            source = name.recipe
        names.append("synthetic data" if dataset.manifest["synthetic"] else source)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: escape_control_characters(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html")
    html = page.render(title=" on ".join(names), key=folder.name, version=version("recmill"), sections=sections)
    return _PAGE_START + html, folder


def is_report(file: Path) -> bool:
    """Tell whether a file is a report that recmill wrote."""
    with file.open("rb") as stream:
        return stream.read(len(_PAGE_START)) == _PAGE_START.encode()
