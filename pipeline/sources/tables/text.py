"""A file's text, in blocks of whole lines."""

import codecs
import io
import re
from collections.abc import Iterator

import polars as pl

from pipeline.errors import RecmillError
from pipeline.sources.tables import limits

BLOCK_CHARACTERS = 8 << 20

_UNDECODED = re.compile("[\udc80-\udcff\0]")


def line_blocks(stream: io.BufferedIOBase, encoding: str, place: str) -> Iterator[pl.Series]:
    """Every line of the file, blank ones too, without its ending."""
    if stream.read(3) != codecs.BOM_UTF8:
        stream.seek(0)
    # Bytes that do not decode are let through, so that their line can be named.
    text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")  # type: ignore[type-var]
    first_line = 1
    try:
        while block := text.read(BLOCK_CHARACTERS) + text.readline(limits.LINE_CHARACTERS + 1):
            if ("\0" in block or not block.isascii()) and (fault := _UNDECODED.search(block)):
                line = first_line + block.count("\n", 0, fault.start())
                raise _not_text(f"{place}, line {line}", encoding, ", for it has a NUL byte" * (fault[0] == "\0"))
            lines = pl.Series([block.removesuffix("\n")]).str.split("\n")[0]
            if len(long := (lines.str.len_chars() > limits.LINE_CHARACTERS).arg_true()):
                raise RecmillError(
                    f"{place}, line {first_line + long[0]}: it is longer than the limit of "
                    f"{limits.LINE_CHARACTERS:,} characters.\nShorten it, and check that the file is a table."
                )
            yield lines
            first_line += len(lines)
    except UnicodeError:
        raise _not_text(place, encoding) from None


def refuse_utf8(stream: io.BufferedIOBase, encoding: str, place: str) -> None:
    """Any bytes decode as Latin-1, so a copy that was saved as UTF-8 would be garbled without a word."""
    chunks = iter(lambda: stream.read(BLOCK_CHARACTERS), b"")
    try:
        accents = sum(not text.isascii() for text in codecs.iterdecode(chunks, "utf-8-sig"))
    except UnicodeError:
        return
    if accents:
        raise RecmillError(
            f"{place} is published as {encoding}, but this copy is also valid UTF-8, with other accents.\n"
            f"Say which it is, with --set source.encoding=utf-8 or {encoding}."
        )


def _not_text(place: str, encoding: str, reason: str = "") -> RecmillError:
    return RecmillError(
        f"{place}: this is not {encoding} text{reason}.\n"
        f"Save it as {encoding}, or name its encoding, as in --set source.encoding=cp1252 or utf-16."
    )
