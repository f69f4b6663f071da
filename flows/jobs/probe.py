"""The steps of `probe`."""

import json

from flows.jobs.dataset_job import DatasetJob
from flows.report.markup import markdown_table, markdown_text
from flows.report.probe import probe_note, probe_table, probe_verdict
from flows.report.summary import stages_markdown
from flows.runtime.request import Request
from flows.runtime.results import Probed
from flows.runtime.runner import Runner
from flows.runtime.vector_stages import PROBE_RESULTS, probe_stage
from pipeline.errors import RecmillError


class ProbeJob(DatasetJob[Probed]):
    """Compares the item vectors of the request's dataset on cold items."""

    command = "probe"

    def __init__(self, request: Request) -> None:
        for key in (key for key in request.overrides if key.startswith("train.")):
            raise RecmillError(f"{key} does not change the probe, which trains no model.\nLeave it out.")
        super().__init__(request)
        self.add_stage(probe_stage(self.dataset))

    def run(self, runner: Runner) -> Probed:
        dataset, probe, stages = self.build(runner, reads_result=True)
        results = json.loads((probe.path / PROBE_RESULTS).read_bytes())
        return Probed(
            path=probe.path,
            stages=stages,
            dataset=dataset,
            vectors=results["vectors"],
            baseline=results["baseline"],
            sample=results["sample"],
            verdict=probe_verdict(results["vectors"]),
        )

    def summary(self, result: Probed) -> str:
        table = markdown_table(probe_table(result))
        parts = (stages_markdown(result), markdown_text(probe_note(result)), table, markdown_text(result.verdict))
        return "\n\n".join(parts)
