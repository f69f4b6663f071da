"""Run a Hugging Face model on batches of token ids. This module needs only torch, numpy and transformers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import sdpa_kernel
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModel, AutoModelForTextEncoding, AutoTokenizer

from pipeline.errors import RecmillError
from pipeline.progress import Progress, log
from pipeline.stages.embeddings.device import choose_device
from pipeline.stages.embeddings.linear_layers import choose_linear, replace_linear_layers
from pipeline.stages.embeddings.packed_bert import ATTENTION_BACKENDS, PackedBert, can_pack

Tokens = tuple[int, ...]

BATCH_TOKENS = {"cpu": 2048, "cuda": 65_536}
# Where texts are padded, a batch ends when padding would make up more than this share of its next text.
MAX_PADDING = 0.2
# This is the length limit of a model that states none.
DEFAULT_MAX_TOKENS = 512
# Sentence encoders of these types are published without the decoder that AutoModel would expect.
_T5_TYPES = ("t5", "mt5", "umt5")


class TransformerEncoder:
    """This encoder runs a plain BERT without padding, and any other architecture through transformers.

    A text's vector is the state of its first token, unless a subclass overrides `_embed`.

    Args:
        folder: A model and its tokenizer, as written by `save_pretrained`.
        device: "auto", "cpu" or "cuda".
        precision: "float32", "bfloat16", "auto" for bfloat16 where the hardware supports it natively, or "int8" for
            integer linear layers, which always run on the CPU.
        batch_tokens: The maximum number of tokens in a batch. The default depends on the device.
        max_tokens: The maximum number of tokens in a text. The default is the tokenizer's.
    """

    # The recipe's section whose `model` is the folder, for messages.
    section: ClassVar[str]

    def __init__(
        self, folder: Path, device: str, precision: str, batch_tokens: int | None, max_tokens: int | None = None
    ) -> None:
        if precision == "int8" and device == "cuda":
            log.warning("%s.precision is int8, so the encoder runs on the CPU.", self.section)
        self._folder, self.device = folder, choose_device("cpu" if precision == "int8" else device)
        self.precision = _native_precision(self.device) if precision == "auto" else precision
        self._tokenizer, model = self._load()
        self._model = model.to(self.device)
        linear = choose_linear(self.device, self.precision)
        self._packed = PackedBert(self._model, linear) if can_pack(model.config) else None
        if not self._packed:
            replace_linear_layers(self._model, linear)
        self._batch_tokens = batch_tokens or BATCH_TOKENS[self.device.type]
        self.dimension: int = model.config.hidden_size
        positions = getattr(model.config, "max_position_embeddings", -1)
        if positions < 0:
            positions = max_tokens or DEFAULT_MAX_TOKENS
        # RoBERTa and similar models start their positions after the padding token's index.
        table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
        if (reserved := getattr(table, "padding_idx", None)) is not None:
            positions -= reserved + 1
        self.max_tokens: int = min(max_tokens or self._tokenizer.model_max_length, positions)

    @property
    def is_packed(self) -> bool:
        """Return whether the model runs without padding."""
        return self._packed is not None

    def encode(self, texts: Sequence[Tokens]) -> NDArray[np.float32]:
        """Return the texts' vectors, as a (texts, dimension) array."""
        vectors = np.empty((len(texts), self.dimension), np.float32)
        for batch, batch_vectors in self.batches(texts):
            vectors[batch] = batch_vectors
        return vectors

    def batches(self, texts: Sequence[Tokens]) -> Iterator[tuple[list[int], NDArray[np.float32]]]:
        """Yield each batch's positions in `texts`, and its (batch, dimension) vectors."""
        lengths = [len(text) for text in texts]
        # Once a block this large has been freed, glibc keeps smaller ones for reuse. Otherwise it would return each
        # layer's states to the system, and faulting their pages in again takes up to a third of the time.
        torch.empty(31 * 2**20, dtype=torch.uint8)
        progress = Progress(self.section, sum(lengths), "tokens")
        for batch in batches_by_length(lengths, self._batch_tokens, padded=not self.is_packed):
            yield batch, self._encode_batch([texts[position] for position in batch])
            progress.advance(sum(lengths[position] for position in batch))

    def _encode_batch(self, texts: list[Tokens]) -> NDArray[np.float32]:
        """Encode a batch, halving it until it fits in memory. Later batches keep the reduced size."""
        tokens = sum(map(len, texts))
        if tokens <= self._batch_tokens or len(texts) == 1:
            # The retry is outside the handler, because there the error keeps the failed batch's tensors alive.
            with suppress(torch.OutOfMemoryError), torch.inference_mode():
                return self._embed(texts).float().cpu().numpy().copy()
            if len(texts) == 1:
                raise RecmillError(
                    f"The GPU has no memory for a single text of {tokens} tokens.\n"
                    "Free some GPU memory, or use --device cpu."
                )
            self._batch_tokens = tokens // 2
            log.warning("%s: out of memory, so batches now have up to %d tokens", self.section, self._batch_tokens)
        half = len(texts) // 2
        return np.concatenate([self._encode_batch(texts[:half]), self._encode_batch(texts[half:])])

    def _embed(self, texts: list[Tokens]) -> Tensor:
        """Return the (texts, dimension) vectors of one batch."""
        return self._packed(texts) if self._packed else self._padded_states(texts)[0][:, 0]

    def _token_states(self, texts: list[Tokens]) -> list[tuple[Tensor, Tensor]]:
        """Return the last layer's (texts, tokens, hidden) states and (texts, tokens) mask, for groups of texts."""
        if not self._packed:
            return [self._padded_states(texts)]
        return [(run, run.new_ones(run.shape[:2], dtype=torch.long)) for run in self._packed.token_states(texts)]

    def _padded_states(self, texts: list[Tokens]) -> tuple[Tensor, Tensor]:
        rows = [torch.tensor(text) for text in texts]
        tokens = pad_sequence(rows, batch_first=True, padding_value=self._tokenizer.pad_token_id or 0)
        mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True).to(self.device)
        with sdpa_kernel(ATTENTION_BACKENDS):
            return self._model(input_ids=tokens.to(self.device), attention_mask=mask).last_hidden_state, mask

    def _load(self) -> tuple[transformers.PreTrainedTokenizerBase, transformers.PreTrainedModel]:
        # transformers' loading report would list the checkpoint's unused pre-training heads as if they were an error.
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        dtype = torch.bfloat16 if self.precision == "bfloat16" else torch.float32
        try:
            tokenizer = AutoTokenizer.from_pretrained(self._folder, trust_remote_code=False)
            config = AutoConfig.from_pretrained(self._folder, trust_remote_code=False)
            model_class = AutoModelForTextEncoding if config.model_type in _T5_TYPES else AutoModel
            model, loading = model_class.from_pretrained(
                self._folder, dtype=dtype, output_loading_info=True, trust_remote_code=False
            )
        # Each weight format's library raises its own exception types.
        except Exception as error:
            raise self._unusable(f"cannot be loaded ({str(error).strip()[:200]})") from None
        # transformers fills both gaps silently: with random weights, and with a vocabulary that knows no word.
        if missing := sorted(name for name in loading["missing_keys"] if "pooler" not in name):
            raise self._unusable(f"has no weights for {missing[0]}")
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise self._unusable("has no vocabulary")
        return tokenizer, model

    def _unusable(self, reason: str) -> RecmillError:
        return RecmillError(
            f"{self.section}.model: {self._folder} {reason}.\nGive a complete BERT-like encoder with its tokenizer."
        )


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


def _native_precision(device: torch.device) -> str:
    """Choose bfloat16 only where the hardware supports it, because emulating it is slower than float32."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    features = torch.cpu.get_capabilities()
    return "bfloat16" if features.get("avx512_bf16") or features.get("amx_bf16") else "float32"
