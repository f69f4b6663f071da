"""Write and read the Arrow files of the caches.

A file is immutable, written atomically and named by its SHA-256. So no run needs a lock, and `verify` checks it.
"""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipeline.progress import log
from pipeline.store.atomic import atomic_replace

_RECORD_KEY = b"record"


def save_table(folder: Path, table: pa.Table, record: Any) -> None:
    """Add a file to `folder` that holds the table and a record of JSON values."""
    table = table.replace_schema_metadata({_RECORD_KEY: json.dumps(record)})
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_file(buffer, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(table)
    content = buffer.getvalue()
    # It is not flushed, since a file that a power cut has damaged is only made again.
    with atomic_replace(folder / f"{hashlib.sha256(content).hexdigest()}.arrow", flush=False) as temporary:
        temporary.write_bytes(content)


def load_tables(folder: Path) -> Iterator[tuple[pa.Table, Any]]:
    """Yield the table and the record of each intact file in `folder`, and remove any damaged one."""
    for file in sorted(folder.glob("*.arrow")):
        try:
            content = file.read_bytes()
        except FileNotFoundError:
            # gc has just removed it.
            continue
        if hashlib.sha256(content).hexdigest() == file.stem:
            table = pa.ipc.open_file(content).read_all()
            yield table, json.loads(table.schema.metadata[_RECORD_KEY])
        else:
            log.warning("%s has changed since it was written, so it is made again.", file)
            file.unlink(missing_ok=True)
