"""Define the largest inputs that are read. docs/sources.md compares each limit with real data."""

# This must stay below the csv module's own limit for a field.
LINE_CHARACTERS = 100_000
# A line of sequences is a user's whole history.
SEQUENCE_CHARACTERS = 10_000_000
TAG_CHARACTERS = 10_000
UNPACKED_BYTES = 4 << 30
# Training sums squared errors in float32, which overflows at 3e38.
RATING_MAGNITUDE = 1e15
