"""Compute a sentence encoder's vectors as its folder describes them. This needs only torch, numpy and transformers."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pipeline.stages.embeddings.sentence_config import Module, read_sentence_config, unsupported
from pipeline.stages.embeddings.transformer import Tokens, TransformerEncoder

_TEXTS_PER_TOKENIZER_CALL = 4096


class SentenceEncoder(TransformerEncoder):
    """This encoder applies a model's own prompt, length limit, pooling, dense layers and normalisation.

    Args:
        folder: A model that sentence-transformers or transformers saved.
        device: "auto", "cpu" or "cuda".
        precision: That of the transformer, as for `TransformerEncoder`. What follows it runs in float32.
        batch_tokens: The maximum number of tokens in a batch. The default depends on the device.
        as_queries: Whether the texts are queries, which some models prompt in another way than documents.
    """

    section = "text"

    def __init__(
        self,
        folder: Path,
        device: str = "auto",
        precision: str = "float32",
        batch_tokens: int | None = None,
        as_queries: bool = False,
    ) -> None:
        self.config = config = read_sentence_config(folder)
        role = "query" if as_queries else "document"
        super().__init__(config.transformer, device, precision, batch_tokens, config.lengths[role] or config.max_tokens)
        if hasattr(self._model, "decoder") or hasattr(self._model, "text_model"):
            raise unsupported(folder, f"is a {type(self._model).__name__}, which is more than a text encoder")
        if config.is_plain and self._tokenizer.chat_template:
            raise unsupported(folder, "is a chat model, and not a sentence encoder")
        self.prompt = config.prompts[role]
        self._skipped_tokens = 0
        if self.prompt and not config.include_prompt:
            # The special token that ends the prompt on its own does not follow it in a text.
            [prompt] = self.tokenize([""])
            self._skipped_tokens = len(prompt) - (prompt[-1] in self._tokenizer.all_special_ids)
        try:
            self._head = [_head_layer(module, self.device) for module in config.head]
            pooled = torch.zeros(1, self.dimension * len(config.pooling), device=self.device)
            self.dimension = self._apply_head(pooled).shape[1]
        # Each weight format's library raises its own exception types.
        except Exception as error:
            raise unsupported(folder, f"has a module that cannot be used ({error!s:.200})") from None

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        """Return each text's token ids, with the prompt and the special tokens, and cut to the model's length."""
        # Sharing one int object for each id takes a quarter of the memory.
        shared: dict[int, int] = {}
        tokens: list[Tokens] = []
        for start in range(0, len(texts), _TEXTS_PER_TOKENIZER_CALL):
            prompted = [self.prompt + text for text in texts[start : start + _TEXTS_PER_TOKENIZER_CALL]]
            encoded = self._tokenizer(
                [text.lower() for text in prompted] if self.config.lower_case else prompted,
                truncation=True,
                max_length=self.max_tokens,
                return_attention_mask=False,
                return_token_type_ids=False,
            )
            tokens += [tuple(map(shared.setdefault, ids, ids)) for ids in encoded["input_ids"]]
        return tokens

    def _embed(self, texts: list[Tokens]) -> Tensor:
        if list(self.config.pooling) == ["cls"] and not self._skipped_tokens:
            return self._apply_head(super()._embed(texts).float())
        groups = [
            torch.cat([pool(states.float(), mask, mode, self._skipped_tokens) for mode in self.config.pooling], dim=1)
            for states, mask in self._token_states(texts)
        ]
        return self._apply_head(torch.cat(groups))

    def _apply_head(self, vectors: Tensor) -> Tensor:
        for layer in self._head:
            vectors = layer(vectors)
        return vectors[:, : self.config.dimension]


def pool(states: Tensor, mask: Tensor, mode: str, skipped: int = 0) -> Tensor:
    """Pool (texts, tokens, hidden) states into (texts, hidden) vectors.

    Args:
        states: The tokens' states, with any padding after the text.
        mask: A (texts, tokens) tensor that is 1 for a text's tokens and 0 for padding.
        mode: One of the pooling modes of sentence-transformers.
        skipped: The number of leading tokens to leave out. A text's last token always counts.
    """
    positions = torch.arange(states.shape[1], device=states.device)
    last = mask.sum(dim=1) - 1
    first = last.clamp(max=skipped)
    if mode in ("cls", "lasttoken"):
        return states[torch.arange(len(states), device=states.device), first if mode == "cls" else last]
    is_pooled = ((positions >= first[:, None]) & (positions <= last[:, None]))[:, :, None]
    if mode == "max":
        return states.where(is_pooled, -torch.inf).amax(dim=1)
    weights = is_pooled * (positions[:, None] + 1.0 if mode == "weightedmean" else 1.0)
    total = weights.sum(dim=1)
    return (states * weights).sum(dim=1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


class _Dense(nn.Module):
    """This is a linear layer with an activation, and with its weights named as in a Dense module's file."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        config = module.config()
        n_in, n_out = config["in_features"], config["out_features"]
        self.linear = nn.Linear(n_in, n_out, bias=config.get("bias", True))
        activation = config.get("activation_function", "torch.nn.Tanh")
        if not activation.startswith("torch.nn."):
            raise ValueError(f"its activation {activation} is not one of torch.nn")
        self.activation = getattr(nn, activation.rpartition(".")[2])()
        self.residual: nn.Module | None = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if n_in == n_out else nn.Linear(n_in, n_out, bias=False)
        if (file := module.folder / "model.safetensors").exists():
            self.load_state_dict(load_file(file))
        else:
            self.load_state_dict(torch.load(module.folder / "pytorch_model.bin", "cpu", weights_only=True))

    def forward(self, vectors: Tensor) -> Tensor:
        output: Tensor = self.activation(self.linear(vectors))
        return output if self.residual is None else output + self.residual(vectors)


def _head_layer(module: Module, device: torch.device) -> Callable[[Tensor], Tensor]:
    # Older versions write no file for a Normalize module.
    config = module.config() if (module.folder / "config.json").exists() else {}
    for key in ("module_input_name", "module_output_name"):
        if config.get(key) not in (None, "sentence_embedding"):
            raise ValueError(f"its {module.kind} works on {config[key]}")
    return _Dense(module).to(device).eval() if module.kind == "Dense" else partial(nn.functional.normalize, dim=1)
