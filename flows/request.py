"""What a command or a call of the Python API asks for."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.errors import RecmillError

DEVICES = ("auto", "cpu", "cuda")

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Request:
    # A built-in name, a TOML file or, with a model, a dataset folder.
    recipe: str
    model: str | None
    overrides: Mapping[str, Any]
    data_dir: Path
    device: str


def make_request(
    recipe: StrPath,
    model: str | None,
    source: StrPath | None,
    imdb: StrPath | None,
    settings: Mapping[str, Any],
    data_dir: StrPath | None,
    device: str,
) -> Request:
    if device not in DEVICES:
        raise RecmillError(f'Unknown device "{device}".\nChoose one of {", ".join(DEVICES)}.')
    paths = {key: os.fspath(path) for key, path in (("source.path", source), ("imdb.path", imdb)) if path is not None}
    root = Path(data_dir or os.environ.get("RECMILL_DATA_DIR") or "data").expanduser().absolute()
    return Request(os.fspath(recipe), model, {**settings, **paths}, root, device)
