"""From what the user named to the page's HTML."""

import json
from importlib.metadata import version
from pathlib import Path

import jinja2

from flows.benchmark.cells import BENCHMARK, JSON
from flows.markup import terminal_text
from flows.plan import TRAIN, training_errors
from flows.reference import dataset_of, find, find_model, is_model
from flows.report.benchmark import benchmark_sections
from flows.report.dataset import dataset_sections
from flows.report.model import model_sections
from flows.request import STORE
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.stages.plan import DATASET

_START = '<!DOCTYPE html>\n<html lang="en" data-generator="recmill">'


def report_on(reference: str, data_dir: Path, given_dataset: str | None) -> str:
    dataset = None
    if is_model(reference, data_dir):
        folder = find_model(reference, data_dir)
        try:
            dataset = dataset_of(folder, data_dir, given_dataset)
        except RecmillError as error:
            if given_dataset:
                raise
            log.warning("The page has no data card. %s", error)
        with training_errors():
            sections = list(model_sections(folder, dataset))
        names = [json.loads((folder / "model.json").read_bytes())["model"]]
    elif (found := find(reference, data_dir, DATASET, TRAIN, BENCHMARK)).manifest["stage"] == BENCHMARK:
        folder = found.path
        sections = list(benchmark_sections(folder, data_dir / STORE / TRAIN))
        names = [json.loads((folder / JSON).read_bytes())["title"]]
    else:
        dataset, folder, sections, names = found, found.path, [], []
    if dataset:
        sections += dataset_sections(dataset)
        names.append(
            "synthetic data" if dataset.manifest["synthetic"] else dataset.manifest["recipe"]["source"]["name"]
        )
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: terminal_text(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html")
    return _START + page.render(
        title=" on ".join(names), key=folder.name, version=version("recmill"), sections=sections
    )


def is_report(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(_START)) == _START.encode()
