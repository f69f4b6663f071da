"""Decode a text file into blocks of whole lines."""

import codecs
import io
import re
from collections.abc import Iterator

import polars as pl

from pipeline.errors import RecmillError

BLOCK_CHARACTERS = 8 << 20

_UNDECODED = re.compile("[\udc80-\udcff\0]")


def line_blocks(stream: io.BufferedIOBase, encoding: str, file_name: str, max_length: int) -> Iterator[pl.Series]:
    """Yield all lines in blocks, blank ones too, without their line endings. A line beyond `max_length` is refused."""
    if stream.read(3) != codecs.BOM_UTF8:
        stream.seek(0)
    # Bytes that do not decode are let through, so that the error can give their line.
    text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")  # type: ignore[type-var]
    first_line = 1
    try:
        while block := text.read(BLOCK_CHARACTERS) + text.readline(max_length + 1):
            if ("\0" in block or not block.isascii()) and (bad_byte := _UNDECODED.search(block)):
                line = first_line + block.count("\n", 0, bad_byte.start())
                reason = ", because it has a NUL byte" if bad_byte[0] == "\0" else ""
                raise _encoding_error(f"{file_name}, line {line}", encoding, reason)
            lines = pl.Series([block.removesuffix("\n")]).str.split("\n")[0]
            if len(too_long := (lines.str.len_chars() > max_length).arg_true()):
                raise RecmillError(
                    f"{file_name}, line {first_line + too_long[0]}: it is longer than the limit of "
                    f"{max_length:,} characters.\nShorten it, and check that the file is a table."
                )
            yield lines
            first_line += len(lines)
    except UnicodeError:
        raise _encoding_error(file_name, encoding) from None


def reject_utf8_copy(stream: io.BufferedIOBase, encoding: str, file_name: str) -> None:
    """Raise if a file that is published in `encoding` has been saved again as UTF-8.

    Any bytes decode as Latin-1, so such a copy would otherwise be garbled silently.
    """
    chunks = iter(lambda: stream.read(BLOCK_CHARACTERS), b"")
    try:
        non_ascii_chunks = sum(not text.isascii() for text in codecs.iterdecode(chunks, "utf-8-sig"))
    except UnicodeError:
        return
    if non_ascii_chunks:
        raise RecmillError(
            f"{file_name} is published as {encoding}, but this copy is also valid UTF-8, with other accents.\n"
            f"Say which it is, with --set source.encoding=utf-8 or {encoding}."
        )


def _encoding_error(where: str, encoding: str, reason: str = "") -> RecmillError:
    return RecmillError(
        f"{where}: this is not {encoding} text{reason}.\n"
        f"Save it as {encoding}, or name its encoding, as in --set source.encoding=cp1252 or utf-16."
    )
