"""The suffixes of Parquet files."""

from flows.outputs.list_files import PARQUET_SUFFIXES

__all__ = ["PARQUET_SUFFIXES"]
