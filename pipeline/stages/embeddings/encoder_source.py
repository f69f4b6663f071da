"""Locate a transformer model. A local folder is identified by its files, and a model on the hub by its commit."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import RecmillError
from pipeline.stages.embeddings.sentence_config import module_folders
from pipeline.store.atomic import write_atomically
from pipeline.store.hashing import FileHashes, hash_value
from pipeline.store.local_inputs import LocalFolder
from pipeline.store.size_limit import raise_if_size_limit

_CONFIG_PATTERNS = ("*.json", "*.txt", "*.model")
# A repository often holds both formats, and the first is preferred.
_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")
_FOLDER_FILE = "model-folder.txt"


def encoder_folder(section: str, path: Path) -> LocalFolder:
    """Return the folder that a section's `model` names, identified by its configuration, tokenizer and weights."""
    folders = [path, *(path / name for name in module_folders(path))]
    if not any((folder / "config.json").is_file() for folder in folders):
        raise RecmillError(
            f"{section}.model: {path} is not a folder with a config.json.\n"
            "Give a folder written by save_pretrained, or a model's name on the Hugging Face hub."
        )
    patterns = (*_CONFIG_PATTERNS, *_WEIGHT_PATTERNS)
    return LocalFolder(path, [file for folder in folders for pattern in patterns for file in folder.glob(pattern)])


@dataclass(frozen=True)
class HubEncoder:
    """This input is the model on the Hugging Face hub that a section's `model` names.

    A branch is resolved to its commit once for each data directory, so that a cached run needs no network.
    """

    section: str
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
        folder = download_encoder(self.section, self.name, self.fingerprint(hashes) or self.revision, self.offline)
        write_atomically(self._commit_file, folder.name)
        return folder


def download_encoder(section: str, name: str, revision: str, offline: bool) -> Path:
    """Return the folder of a model in the hub's cache, which is named after its commit, after any download."""
    for weights in _WEIGHT_PATTERNS:
        folder = _snapshot(section, name, revision, [*_CONFIG_PATTERNS, weights], "*/*", offline)
        if any(folder.glob(weights)):
            break
    # Of the subfolders, only the modules' are fetched, since the others hold the model in further formats.
    if subfolders := [f"{subfolder}/" for subfolder in module_folders(folder)]:
        patterns = [f"{place}{pattern}" for place in subfolders for pattern in (*_CONFIG_PATTERNS, *_WEIGHT_PATTERNS)]
        _snapshot(section, name, folder.name, patterns, "*/*/*", offline)
    if not any(any(folder.glob(f"{place}{weights}")) for place in ("", *subfolders) for weights in _WEIGHT_PATTERNS):
        raise RecmillError(f"{section}.model: {name} has no PyTorch weights.\nChoose another model.")
    return folder


def _snapshot(section: str, name: str, revision: str, allowed: list[str], ignored: str, offline: bool) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if sys.stderr.isatty() else "1")
    from huggingface_hub import constants, snapshot_download

    try:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=allowed, ignore_patterns=ignored, local_files_only=offline
            )
        )
    # The hub client's errors share no base class with those of the HTTP library under it.
    except Exception as error:
        raise_if_size_limit(error, Path(constants.HF_HUB_CACHE))
        if offline:
            raise RecmillError(
                f"{section}.model: {name} has not been downloaded yet.\nRun without --offline, or give a "
                f"folder with --set {section}.model=PATH."
            ) from None
        reason = str(error).strip().partition("\n")[0]
        raise RecmillError(
            f"{section}.model: could not get {name} from the Hugging Face hub "
            f"({reason}).\nCheck the name and the connection, give a "
            f"folder with --set {section}.model=PATH, or do without it with --set {section}.enabled=false."
        ) from None


def remember_folder(cache: Path, folder: Path) -> None:
    """Note a local model's folder in its vector cache, which unlike a manifest never leaves this machine."""
    write_atomically(cache / _FOLDER_FILE, str(folder))


def remembered_folders(caches: Path) -> list[Path]:
    """Return the folders that a stage's vector caches have noted, and that still hold a model."""
    folders = [Path(file.read_text(encoding="utf-8")) for file in sorted(caches.glob(f"*/{_FOLDER_FILE}"))]
    return [folder for folder in dict.fromkeys(folders) if any(folder.glob("**/config.json"))]
