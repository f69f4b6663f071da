"""Compute [CLS] vectors with a Hugging Face encoder. This module needs only torch, numpy and transformers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer

from pipeline.errors import RecmillError
from pipeline.progress import Progress, log
from pipeline.stages.embeddings.packed_bert import PackedBert, can_pack

Tokens = tuple[int, ...]

BATCH_TOKENS = {"cpu": 2048, "cuda": 65_536}
# Where texts are padded, a batch ends when padding would make up more than this share of its next text.
MAX_PADDING = 0.2


class BertEncoder:
    """This encoder runs a plain BERT without padding, and any other architecture through transformers.

    Args:
        folder: A model and its tokenizer, as written by `save_pretrained`.
        device: "auto", "cpu" or "cuda".
        precision: "float32", "bfloat16", or "auto" for bfloat16 where the hardware supports it natively.
        batch_tokens: The maximum number of tokens in a batch. The default depends on the device.
    """

    def __init__(
        self, folder: Path, device: str = "auto", precision: str = "auto", batch_tokens: int | None = None
    ) -> None:
        self.device = _device(device)
        self.precision = _native_precision(self.device) if precision == "auto" else precision
        self._tokenizer, model = _load(folder, getattr(torch, self.precision))
        model, self.is_packed = model.to(self.device), can_pack(model.config)
        self._network: Callable[[Sequence[Tokens]], Tensor] = (
            PackedBert(model) if self.is_packed else partial(_padded_cls, model, self._tokenizer.pad_token_id or 0)
        )
        self._batch_tokens = batch_tokens or BATCH_TOKENS[self.device.type]
        self.dimension: int = model.config.hidden_size
        self._cls_token, self._sep_token = self._tokenizer.cls_token_id, self._tokenizer.sep_token_id
        positions = getattr(model.config, "max_position_embeddings", 512)
        # RoBERTa and similar models start their positions after the padding token's index.
        table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
        if (reserved := getattr(table, "padding_idx", None)) is not None:
            positions -= reserved + 1
        self.max_tokens: int = min(self._tokenizer.model_max_length, positions)

    def tokenize(self, tags: Sequence[str]) -> list[Tokens]:
        """Return each tag's token ids, without special tokens. A literal "[SEP]" in a tag stays text."""
        encoded = self._tokenizer(
            list(tags),
            add_special_tokens=False,
            split_special_tokens=True,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )
        return [tuple(tokens) for tokens in encoded["input_ids"]]

    def windows(self, tags: Sequence[Tokens]) -> list[tuple[Tokens, int]]:
        """Join tags as `[CLS] tag [SEP] tag [SEP]` into as many windows as the model's length limit requires.

        A tag is truncated only if it is longer than a whole window.

        Returns:
            Each window's token ids, and its number of tags.
        """
        windows: list[list[int]] = []
        counts: list[int] = []
        for tag in tags:
            tokens = [*tag[: self.max_tokens - 2], self._sep_token]
            if not windows or len(windows[-1]) + len(tokens) > self.max_tokens:
                windows.append([self._cls_token])
                counts.append(0)
            windows[-1] += tokens
            counts[-1] += 1
        return [(tuple(window), count) for window, count in zip(windows, counts, strict=True)]

    def encode(self, texts: Sequence[Tokens]) -> NDArray[np.float32]:
        """Return the last layer's [CLS] vectors, as a (texts, dimension) array."""
        vectors = np.empty((len(texts), self.dimension), np.float32)
        for batch, batch_vectors in self.batches(texts):
            vectors[batch] = batch_vectors
        return vectors

    def batches(self, texts: Sequence[Tokens]) -> Iterator[tuple[list[int], NDArray[np.float32]]]:
        """Yield each batch's positions in `texts`, and its (batch, dimension) [CLS] vectors."""
        lengths = [len(text) for text in texts]
        progress = Progress("bert", sum(lengths), "tokens")
        for batch in batches_by_length(lengths, self._batch_tokens, padded=not self.is_packed):
            yield batch, self._encode_batch([texts[position] for position in batch])
            progress.advance(sum(lengths[position] for position in batch))

    def _encode_batch(self, texts: list[Tokens]) -> NDArray[np.float32]:
        """Encode a batch, halving it until it fits in memory. Later batches keep the reduced size."""
        tokens = sum(map(len, texts))
        if tokens <= self._batch_tokens or len(texts) == 1:
            # The retry is outside the handler, because there the error keeps the failed batch's tensors alive.
            with suppress(torch.OutOfMemoryError), torch.inference_mode():
                return self._network(texts).float().cpu().numpy().copy()
            if len(texts) == 1:
                raise RecmillError(
                    f"The GPU has no memory for a single text of {tokens} tokens.\n"
                    "Free some GPU memory, or use --device cpu."
                )
            self._batch_tokens = tokens // 2
            log.warning("bert: out of memory, so batches now have up to %d tokens", self._batch_tokens)
        half = len(texts) // 2
        return np.concatenate([self._encode_batch(texts[:half]), self._encode_batch(texts[half:])])


def batches_by_length(lengths: Sequence[int], budget: int, padded: bool) -> Iterator[list[int]]:
    """Group texts into batches, the longest first, so that a lack of memory shows at once.

    Args:
        lengths: The number of tokens of each text.
        budget: The maximum number of tokens in a batch. A longer text gets a batch of its own.
        padded: Whether texts are padded to the longest of their batch. Padding counts towards the budget.

    Yields:
        The positions of each batch's texts.
    """
    batch: list[int] = []
    tokens = 0
    for position in sorted(range(len(lengths)), key=lambda position: -lengths[position]):
        width = lengths[batch[0] if batch and padded else position]
        if batch and (tokens + width > budget or lengths[position] < (1 - MAX_PADDING) * width):
            yield batch
            batch, tokens, width = [], 0, lengths[position]
        batch.append(position)
        tokens += width
    if batch:
        yield batch


def _padded_cls(model: transformers.PreTrainedModel, padding: int, texts: Sequence[Tokens]) -> Tensor:
    rows = [torch.tensor(text) for text in texts]
    tokens = pad_sequence(rows, batch_first=True, padding_value=padding)
    mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
    states: Tensor = model(input_ids=tokens.to(model.device), attention_mask=mask.to(model.device)).last_hidden_state
    return states[:, 0]


def _load(
    folder: Path, dtype: torch.dtype
) -> tuple[transformers.PreTrainedTokenizerBase, transformers.PreTrainedModel]:
    def unusable(reason: str) -> RecmillError:
        return RecmillError(f"bert.model: {folder} {reason}.\nGive a complete BERT-like encoder with its tokenizer.")

    # transformers' loading report would list the checkpoint's unused pre-training heads as if they were an error.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        model, loading = AutoModel.from_pretrained(
            folder, dtype=dtype, output_loading_info=True, trust_remote_code=False
        )
    # Each weight format's library raises its own exception types.
    except Exception as error:
        raise unusable(f"cannot be loaded ({str(error).strip()[:200]})") from None
    # transformers fills both gaps silently: with random weights, and with a vocabulary that knows no word.
    if missing := sorted(name for name in loading["missing_keys"] if "pooler" not in name):
        raise unusable(f"has no weights for {missing[0]}")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise unusable("has no vocabulary")
    if tokenizer.cls_token_id is None or tokenizer.sep_token_id is None:
        raise unusable("has no [CLS] and [SEP] tokens")
    return tokenizer, model


def _device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise RecmillError("torch finds no CUDA device.\nUse --device cpu, or install a CUDA build of torch.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def _native_precision(device: torch.device) -> str:
    """Choose bfloat16 only where the hardware supports it, because emulating it is slower than float32."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    features = torch.cpu.get_capabilities()
    return "bfloat16" if features.get("avx512_bf16") or features.get("amx_bf16") else "float32"
