"""Name the parsers that take typed cells."""

from pipeline.sources.tables.times import nanoseconds, seconds
from pipeline.sources.tables.values import between, label, number, to_text

__all__ = ["between", "label", "nanoseconds", "number", "seconds", "to_text"]
