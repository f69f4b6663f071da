"""Read what a sentence-transformers folder says about its model, in the layout of any version of that library."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from pipeline.errors import RecmillError

# Older versions have a flag for each mode, and concatenate the modes' vectors in this order.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
# A model states these for texts to be run through it as they are. Any other value asks for more than that.
_PLAIN_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_TRANSFORMER_OPTIONS = ("max_seq_length", "do_lower_case", "query_length", "document_length", "unpad_inputs")
# These are the errors of a JSON file that is missing, is malformed, or has another structure than it should.
_CONFIG_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError)


@dataclass(frozen=True)
class Module:
    """A module is one step of a model, such as "Pooling" or "Dense", with its files in a folder of its own."""

    kind: str
    folder: Path

    def config(self) -> dict[str, Any]:
        """Return the module's settings."""
        return dict(_read_json(self.folder / "config.json"))


@dataclass(frozen=True)
class SentenceConfig:
    """This holds how a model turns a text into a vector.

    Attributes:
        transformer: The folder of the transformers model and its tokenizer.
        is_plain: Whether the folder is only that, and states none of the rest.
        max_tokens: The length at which texts are cut, or None for the tokenizer's.
        lower_case: Whether texts are put into lower case.
        prompts: The text that precedes a "document" and a "query".
        lengths: The further limit on the tokens of a "document" and of a "query", if any.
        pooling: The ways in which the tokens' states are pooled. Their vectors are concatenated.
        include_prompt: Whether the prompt's tokens are pooled too.
        head: The Dense and Normalize modules that follow the pooling.
        dimension: The number of leading dimensions that are kept, or None for all.
    """

    transformer: Path
    is_plain: bool
    max_tokens: int | None
    lower_case: bool
    prompts: Mapping[str, str]
    lengths: Mapping[str, int | None]
    pooling: Sequence[str]
    include_prompt: bool
    head: Sequence[Module]
    dimension: int | None


def read_sentence_config(folder: Path) -> SentenceConfig:
    """Read a model's configuration, and refuse a model that asks for anything that recmill does not do."""
    try:
        return _read_config(folder)
    except _CONFIG_ERRORS as error:
        raise RecmillError(
            f"text.model: the configuration in {folder} cannot be read ({error!s:.200}).\n"
            "Save or download the model again, with its subfolders."
        ) from None


def unsupported(folder: Path, reason: str) -> RecmillError:
    """Return the error for a model that recmill cannot run."""
    return RecmillError(
        f"text.model: {folder} {reason}.\n"
        "Choose another model, or compute the vectors yourself and give them with --set own_vectors.path=FILE."
    )


def module_folders(folder: Path) -> list[str]:
    """Return the subfolders that hold a model's modules. A plain or unreadable model has none."""
    with suppress(*_CONFIG_ERRORS):
        paths = [module.folder.relative_to(folder).as_posix() for module in _read_modules(folder)]
        return [path for path in paths if path != "."]
    return []


def stated_pooling(folder: Path) -> Sequence[str]:
    """Return the pooling modes that a model was trained for. A plain or unreadable model states none."""
    with suppress(*_CONFIG_ERRORS):
        for module in _read_modules(folder):
            if module.kind == "Pooling":
                return _pooling_modes(module.config())
    return ()


def _read_config(folder: Path) -> SentenceConfig:
    is_plain = not (folder / "modules.json").exists()
    if is_plain:
        transformer, pooling, head = Module("Transformer", folder), {}, []
    else:
        modules = _read_modules(folder)
        kinds = [module.kind for module in modules]
        if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
            raise unsupported(
                folder,
                f"has the modules {', '.join(kinds)}, but recmill runs only a Transformer and a Pooling, followed by "
                "any Dense and Normalize",
            )
        transformer, pooling, head = modules[0], modules[1].config(), modules[2:]
    model = transformer.config()
    if "AutoModel" in model.get("auto_map", {}):
        raise unsupported(folder, "needs its own code to be run (trust_remote_code), which recmill never does")
    if is_plain and (model.get("architectures") or [""])[0].endswith("ForCausalLM") and model.get("is_causal", True):
        # Only the last token of such a model has seen the whole text.
        pooling = {"pooling_mode": "lasttoken"}
    modes = _pooling_modes(pooling)
    if unknown := [mode for mode in modes if mode not in _POOLING_FLAGS]:
        raise unsupported(folder, f"asks for the pooling {unknown[0]!r}, which recmill does not know")

    # The earliest versions put the architecture into this file's name.
    options = _read_first(transformer.folder, "sentence_*_config.json")
    for name, value in options.items():
        if value and name not in _TRANSFORMER_OPTIONS and value != _PLAIN_TRANSFORMER.get(name):
            raise unsupported(folder, f"sets {name} to {json.dumps(value):.200}, which recmill does not support")
    overall = _read_first(folder, "config_sentence_transformers.json")
    return SentenceConfig(
        transformer=transformer.folder,
        is_plain=is_plain,
        max_tokens=options.get("max_seq_length"),
        lower_case=bool(options.get("do_lower_case")),
        prompts={"document": _prompt(overall, "document", "passage", "corpus"), "query": _prompt(overall, "query")},
        lengths={role: options.get(f"{role}_length") for role in ("document", "query")},
        pooling=modes,
        include_prompt=pooling.get("include_prompt", True),
        head=head,
        dimension=overall.get("truncate_dim"),
    )


def _read_modules(folder: Path) -> list[Module]:
    modules = []
    for entry in _read_json(folder / "modules.json"):
        path = PurePosixPath(entry["path"])
        if path.is_absolute() or ".." in path.parts:
            raise ValueError(f"the module {entry['path']!r} lies outside it")
        # The library's own classes have moved between its packages, but kept their names.
        is_built_in = entry["type"].startswith("sentence_transformers.")
        modules.append(Module(entry["type"].rpartition(".")[2] if is_built_in else entry["type"], folder / path))
    return modules


def _pooling_modes(pooling: Mapping[str, Any]) -> Sequence[str]:
    modes = pooling.get("pooling_mode") or [mode for mode, flag in _POOLING_FLAGS.items() if pooling.get(flag)]
    return [modes] if isinstance(modes, str) else modes or ["mean"]


def _prompt(overall: Mapping[str, Any], *names: str) -> str:
    """Return the first of the named prompts that is not empty, or else the default one."""
    prompts = overall.get("prompts") or {}
    return next((prompts[name] for name in (*names, overall.get("default_prompt_name")) if prompts.get(name)), "")


def _read_first(folder: Path, pattern: str) -> dict[str, Any]:
    return next((dict(_read_json(file)) for file in sorted(folder.glob(pattern))), {})


def _read_json(file: Path) -> Any:
    return json.loads(file.read_bytes())
