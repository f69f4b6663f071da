"""The stage in which the gate judges a model. Its verdict is stored, so a run that is repeated imports no torch."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from flows.runtime.plan import Plan
from flows.runtime.progress import showing_progress
from pipeline.store.artifact import Artifact
from pipeline.store.integrity import ArtifactInput
from pipeline.store.stage import BuildContext, Stage, StageReport
from pipeline.store.store import Store

GATE = "gate"
# The folders that it reads. The last two are left out while no model is in service.
GATE_INPUTS = ("model", "dataset", "in_service", "its_dataset")


def gate_plan(root: Path, folders: Sequence[Artifact], tolerance: float | None, device: str = "auto") -> Plan:
    """Plan the gate in the store at `root`, on the artifacts of GATE_INPUTS."""
    inputs = {name: ArtifactInput(artifact) for name, artifact in zip(GATE_INPUTS, folders, strict=False)}
    stage = Stage(GATE, 1, f"{__name__}:build_gate", inputs, {"tolerance": tolerance}, {"device": device})
    provenance = {"command": GATE, "folders": [str(artifact.path) for artifact in folders], "tolerance": tolerance}
    return Plan(Store(root, provenance), [stage])


def build_gate(context: BuildContext, tolerance: float | None, device: str) -> StageReport:
    """Compare the models. The result goes into the manifest, and there are no other files."""
    from recmodels.evaluation.gate import Gate
    from recmodels.nn.device import choose_device

    model, dataset, *in_service = (context.inputs[name] for name in GATE_INPUTS if name in context.inputs)
    with showing_progress():
        return asdict(Gate(model, dataset, tolerance, choose_device(device)).decide(*in_service))
