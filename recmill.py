"""Raw recommender data to cached Parquet datasets with tag embeddings, and models trained on them."""

import sys as _sys
from importlib.util import find_spec as _find_spec
from pathlib import Path as _Path


def _import_our_packages() -> None:
    """Their names are common ones, and Python looks beside the caller's script first."""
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

from flows.api import (  # noqa: E402
    Dataset,
    Fitted,
    Model,
    Prepared,
    RecmillError,
    StageResult,
    Trained,
    fit,
    load_model,
    open_dataset,
    prepare,
    train,
)

__all__ = [
    "Dataset",
    "Fitted",
    "Model",
    "Prepared",
    "RecmillError",
    "StageResult",
    "Trained",
    "fit",
    "load_model",
    "open_dataset",
    "prepare",
    "train",
]
