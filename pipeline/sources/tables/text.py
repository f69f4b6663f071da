"""Decode a text file into blocks of whole lines."""

import codecs
import io
from collections.abc import Iterator

import polars as pl

from pipeline.errors import RecmillError

BLOCK_CHARACTERS = 8 << 20
# No table has this character, so it can stand for the bytes that do not decode, and show which line they are in.
UNDECODED = "\0"
ENCODING_REMEDY = "Name its encoding, as in --set source.encoding=cp1252 or utf-16"
codecs.register_error("recmill-undecoded", lambda error: (UNDECODED, error.end))


def line_blocks(
    stream: io.BufferedIOBase, encoding: str, file_name: str, max_length: int, keep_undecoded: bool = False
) -> Iterator[pl.Series]:
    """Yield all lines in blocks, blank ones too, without their line endings.

    A line beyond `max_length` is refused, and so is one that does not decode, unless `keep_undecoded` is set.
    """
    if stream.read(3) == codecs.BOM_UTF8:
        encoding = "utf-8"
    else:
        stream.seek(0)
    text = io.TextIOWrapper(stream, encoding, errors="recmill-undecoded")  # type: ignore[type-var]
    first_line = 1
    try:
        while block := text.read(BLOCK_CHARACTERS) + text.readline(max_length + 1):
            lines = pl.Series([block.removesuffix("\n")]).str.split("\n")[0]
            if UNDECODED in block and not keep_undecoded:
                line = first_line + block.count("\n", 0, block.index(UNDECODED))
                raise RecmillError(
                    f"{file_name}, line {line}: this is not {encoding} text.\n"
                    f"{ENCODING_REMEDY}, or skip a few such lines with --set source.bad_rows=skip."
                )
            if len(too_long := (lines.str.len_chars() > max_length).arg_true()):
                raise RecmillError(
                    f"{file_name}, line {first_line + too_long[0]}: it is longer than the limit of "
                    f"{max_length:,} characters.\nShorten it, and check that the file is a table."
                )
            yield lines
            first_line += len(lines)
    except UnicodeError:
        # The UTF-16 decoder raises this for a file without a BOM, whatever the handler.
        raise RecmillError(f"{file_name}: this is not {encoding} text.\n{ENCODING_REMEDY}.") from None
