"""Compute the [CLS] vectors of tags. This module needs only torch, numpy and transformers."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.stages.embeddings.transformer import Tokens, TransformerEncoder


class BertEncoder(TransformerEncoder):
    """This encoder returns the last layer's [CLS] vector, whatever pooling its model was trained for.

    The arguments are those of `TransformerEncoder`.
    """

    section = "bert"

    def __init__(
        self, folder: Path, device: str = "auto", precision: str = "auto", batch_tokens: int | None = None
    ) -> None:
        super().__init__(folder, device, precision, batch_tokens)
        self._cls_token, self._sep_token = self._tokenizer.cls_token_id, self._tokenizer.sep_token_id
        if self._cls_token is None or self._sep_token is None:
            raise self._unusable("has no [CLS] and [SEP] tokens")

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
