"""Keep a night's lists from replacing far longer ones, as they would after a stock file that was cut short."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.errors import RecmillError
from pipeline.store.artifact import format_record, read_manifest, read_record
from pipeline.store.atomic import write_atomically

# This folder of the store has the number of rows that each nightly job wrote last.
LIST_SIZES = ".list-sizes"


@contextmanager
def refusing_far_fewer_rows(lists: Path, record: Path, min_ratio: float) -> Iterator[None]:
    """Raise unless the stored `lists` have `min_ratio` of the rows in `record`, and record theirs after the block."""
    manifest = read_manifest(lists.parent)
    assert manifest
    rows, earlier = manifest["rows"][lists.name], (read_record(record) or {}).get("rows", 0)
    if rows < min_ratio * earlier:
        raise RecmillError(
            f"The new lists have {rows:,} rows, and those that they would replace have {earlier:,}, so those stay.\n"
            "Check the table of items and the filters. If the new lists are right, run the night once with "
            "--set latest.min_list_ratio=0."
        )
    yield
    record.parent.mkdir(exist_ok=True)
    write_atomically(record, format_record({"rows": rows}))
