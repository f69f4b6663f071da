"""Tell a file's format from its name. Planning a run does that too, so this module imports no table library."""

from pathlib import PurePosixPath

from pipeline.errors import RecmillError

TEXT = (".csv", ".tsv", ".txt")
PARQUET = (".parquet", ".pq")
ARROW = (".arrow", ".feather", ".ipc")
JSON = (".json", ".jsonl", ".ndjson")
WORKBOOK = (".xlsx", ".xlsm", ".xls", ".ods")
RECBOLE = (".inter", ".item", ".user")
TABLE_SUFFIXES = (*TEXT, ".dat", ".data", ".tab", *PARQUET, *ARROW, *JSON, *WORKBOOK, *RECBOLE)
# A file that a setting names is read as text whatever it is called, unless it has one of these.
FOREIGN = (
    *(".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"),
    *(".sqlite", ".sqlite3", ".db", ".duckdb", ".avro", ".orc", ".xlsb", ".numbers", ".pdf"),
    *(".pkl", ".pickle", ".npy", ".npz", ".mat", ".h5", ".hdf5", ".pt", ".rds"),
)
FORMAT_NAMES = "CSV, TSV, Parquet, Arrow, JSON Lines, a workbook or a RecBole file"


def unpacked_name(member: str) -> str:
    """Return a member's file name in lower case, without a .gz or .tar.gz suffix."""
    return PurePosixPath(member).name.lower().removesuffix(".tar.gz").removesuffix(".gz")


def stem_of(member: str) -> str:
    """Return a member's file name in lower case, without the suffixes of its format and compression."""
    return PurePosixPath(unpacked_name(member)).stem


def suffix_of(member: str) -> str:
    """Return the suffix that gives a file's format, in lower case.

    >>> suffix_of("logs/Reviews.JSONL.gz")
    '.jsonl'
    """
    return PurePosixPath(unpacked_name(member)).suffix


def unknown_format_error(file_name: str) -> RecmillError:
    """Return the error for a file whose name has none of TABLE_SUFFIXES."""
    return RecmillError(
        f"{file_name} is not named as a table that recmill reads: {FORMAT_NAMES}.\n"
        f"Unpack or convert it, or if it is such a table, end its name in one of {', '.join(TABLE_SUFFIXES)}."
    )
