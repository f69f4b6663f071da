"""Locate a BERT encoder. A local folder is identified by its files, and a model on the hub by its commit."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import RecmillError
from pipeline.store.atomic import write_atomically
from pipeline.store.hashing import FileHashes, hash_value
from pipeline.store.local_inputs import LocalFolder
from pipeline.store.size_limit import raise_if_size_limit

_CONFIG_PATTERNS = ("*.json", "*.txt", "*.model")
# A repository often holds both formats, and the first is preferred.
_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")


def encoder_folder(path: Path) -> LocalFolder:
    """Return a local model folder as an input that is identified by its configuration, tokenizer and weights."""
    if not (path / "config.json").is_file():
        raise RecmillError(
            f"bert.model: {path} is not a folder with a config.json.\n"
            "Give a folder written by save_pretrained, or a model's name on the Hugging Face hub."
        )
    return LocalFolder(
        path, [file for pattern in (*_CONFIG_PATTERNS, *_WEIGHT_PATTERNS) for file in path.glob(pattern)]
    )


@dataclass(frozen=True)
class HubEncoder:
    """This input is a model on the Hugging Face hub.

    A branch is resolved to its commit once for each data directory, so that a cached run needs no network.
    """

    name: str
    revision: str
    raw_dir: Path
    offline: bool = False

    @property
    def _commit_file(self) -> Path:
        return self.raw_dir / "encoders" / hash_value([self.name, self.revision])[:20]

    def fingerprint(self, hashes: FileHashes) -> str | None:
        """Return the commit that was first downloaded, or None if there has been no download."""
        return self._commit_file.read_text() if self._commit_file.exists() else None

    def fetch(self, hashes: FileHashes) -> Path:
        """Download the model unless the hub's cache has it, and return its folder."""
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if sys.stderr.isatty() else "1")
        from huggingface_hub import constants, snapshot_download

        revision = self.fingerprint(hashes) or self.revision
        for weights in _WEIGHT_PATTERNS:
            try:
                folder = Path(
                    snapshot_download(
                        self.name,
                        revision=revision,
                        allow_patterns=[*_CONFIG_PATTERNS, weights],
                        ignore_patterns="*/*",
                        local_files_only=self.offline,
                    )
                )
            # The hub client's errors share no base class with those of the HTTP library under it.
            except Exception as error:
                raise_if_size_limit(error, Path(constants.HF_HUB_CACHE))
                if self.offline:
                    raise RecmillError(
                        f"bert.model: {self.name} has not been downloaded yet.\nRun without --offline, or give a "
                        "folder with --set bert.model=PATH."
                    ) from None
                reason = str(error).strip().partition("\n")[0]
                raise RecmillError(
                    f"bert.model: could not get {self.name} from the Hugging Face hub "
                    f"({reason}).\nCheck the name and the connection, give a "
                    "folder with --set bert.model=PATH, or turn BERT off with --set bert.enabled=false."
                ) from None
            if any(folder.glob(weights)):
                write_atomically(self._commit_file, folder.name)
                return folder
        raise RecmillError(f"bert.model: {self.name} has no PyTorch weights.\nChoose another model.")
