"""The steps of `tune-vectors`."""

import shutil
from pathlib import Path
from typing import Any

from flows.jobs.dataset_job import DatasetJob
from flows.outputs.list_files import PARQUET_SUFFIXES
from flows.report.summary import stages_markdown
from flows.runtime.request import Request, StrPath
from flows.runtime.results import Prepared
from flows.runtime.runner import Runner
from flows.runtime.vector_stages import MAP_MODEL, MAP_TASK, VECTORS_FILE, tuned_vectors_stage
from pipeline.errors import RecmillError
from pipeline.store.atomic import atomic_replace
from pipeline.store.copies import record_copy
from recmodels.data.dataset_folder import require_tables


class TuneVectorsJob(DatasetJob[Prepared]):
    """Tunes item vectors to the behaviour in the request's dataset, and copies them to `out` if that is given."""

    command = "tune_vectors"

    def __init__(self, request: Request, out: StrPath | None = None) -> None:
        self._out = Path(out).expanduser().absolute() if out else None
        if self._out and self._out.suffix.lower() not in PARQUET_SUFFIXES:
            raise RecmillError(f"{self._out.name}: vectors are written only as Parquet.\nEnd the name with .parquet.")
        super().__init__(request)
        spec = request.catalog.describe(MAP_MODEL, self.plans[0].train_values, self.files, MAP_TASK)
        require_tables(spec.tables, self.files, f"The dataset of {request.recipe}")
        spec.warn_of_unused_settings()
        self.add_stage(tuned_vectors_stage(self.dataset, spec, request.device))

    def run(self, runner: Runner) -> Prepared:
        _, artifact, stages = self.build(runner, reads_result=bool(self._out))
        if self._out:
            record_copy(artifact.path, "a file of tuned vectors", self._out)
            with atomic_replace(self._out) as temporary:
                shutil.copyfile(artifact.path / VECTORS_FILE, temporary)
        return Prepared(path=self._out or artifact.path / VECTORS_FILE, stages=stages)

    def summary(self, result: Prepared) -> str:
        return stages_markdown(result)

    def flow_parameters(self) -> dict[str, Any]:
        return super().flow_parameters() | {"out": self._out}
