"""The largest input that is read. docs/sources.md sets each beside real data."""

# Below the csv module's own limit for a field.
LINE_CHARACTERS = 100_000
TAG_CHARACTERS = 10_000
UNPACKED_BYTES = 4 << 30
