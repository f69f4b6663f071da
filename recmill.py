"""Turn a log of events or ratings into measured recommendations, and keep them fresh every night."""

import os as _os
import sys as _sys
from importlib.metadata import version as _version
from importlib.util import find_spec as _find_spec
from pathlib import Path as _Path
from pkgutil import resolve_name as _resolve_name
from typing import Any as _Any


def _import_our_packages() -> None:
    """Import recmill's own packages. Their names are common, and Python looks beside the caller's script first."""
    home, script = _Path(__file__).resolve().parent, getattr(_sys.modules.get("__main__"), "__file__", None)
    for name in ("pipeline", "recmodels", "flows"):
        spec = _find_spec(name)
        found = _Path(spec.origin).resolve() if spec and spec.origin else None
        if found and found.parent != home / name and (name in _sys.modules or found != _Path(script or "").resolve()):
            raise ImportError(
                f"{found} has the name of recmill's own package {name}, and Python can import only one of them.\n"
                "Rename it, or use the recmill command, which is not affected."
            )
        _sys.path.insert(0, str(home))
        try:
            __import__(name)
        finally:
            _sys.path.remove(str(home))


_import_our_packages()

from flows.api.building import (  # noqa: E402
    benchmark,
    dry_run,
    embed,
    evaluate,
    nightly,
    prepare,
    prepare_all,
    recommend_all,
    schedule,
    train,
    tune,
)
from flows.api.dataset import Dataset, audit, export, open_dataset, similar  # noqa: E402
from flows.api.fit import FittedModule, fit  # noqa: E402
from flows.api.model import Model, load_model  # noqa: E402
from flows.api.recipes import init, models, recipes  # noqa: E402
from flows.api.report import report  # noqa: E402
from flows.api.store import Store  # noqa: E402
from flows.api.vectors import probe, tune_vectors  # noqa: E402
from flows.runtime.prefect_settings import NO_TELEMETRY as _NO_TELEMETRY  # noqa: E402
from flows.runtime.results import (  # noqa: E402
    Benchmarked,
    Evaluated,
    Fitted,
    NotPromotedError,
    Prepared,
    Probed,
    Recommended,
    StageResult,
    Trained,
    Tuned,
)
from pipeline.errors import RecmillError  # noqa: E402
from recmodels.recommender import Recommender  # noqa: E402
from recmodels.settings import Bounds, Choice, LogUniform, Settings  # noqa: E402

__all__ = [
    "Benchmarked",
    "Bounds",
    "Choice",
    "Dataset",
    "Evaluated",
    "Fitted",
    "FittedModule",
    "LogUniform",
    "Model",
    "NotPromotedError",
    "Prepared",
    "Probed",
    "RecmillError",
    "Recommended",
    "Recommender",
    "Settings",
    "StageResult",
    "Store",
    "Trained",
    "Tuned",
    "audit",
    "benchmark",
    "dry_run",
    "embed",
    "evaluate",
    "export",
    "fit",
    "init",
    "load_model",
    "models",
    "nightly",
    "open_dataset",
    "prepare",
    "prepare_all",
    "probe",
    "recipes",
    "recommend_all",
    "report",
    "schedule",
    "similar",
    "train",
    "tune",
    "tune_vectors",
]

# These import Prefect, so each is imported when it is first asked for, and `import *` leaves them out.
_FLOWS = {
    "prepare_flow": "flows.prepare:prepare",
    "train_flow": "flows.train:train",
    "evaluate_flow": "flows.evaluate:evaluate",
    "embed_flow": "flows.embed:embed",
    "probe_flow": "flows.probe:probe",
    "recommend_flow": "flows.recommend:recommend",
    "tune_flow": "flows.tune:tune",
    "tune_vectors_flow": "flows.tune_vectors:tune_vectors",
    "benchmark_flow": "flows.benchmark:benchmark",
    "nightly_flow": "flows.nightly:nightly",
    "scheduled_flow": "flows.schedule:scheduled",
}


def __getattr__(name: str) -> _Any:
    if name == "__version__":
        return _version("recmill")
    if name not in _FLOWS:
        raise AttributeError(f"module 'recmill' has no attribute {name!r}")
    for variable, value in _NO_TELEMETRY.items():
        _os.environ.setdefault(variable, value)
    return _resolve_name(_FLOWS[name])


def __dir__() -> list[str]:
    return [*globals(), *_FLOWS]
