"""Define every column name and table schema. Types are given by their Arrow names, so no library is imported."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

ROW_ID = "row_id"
USER_ID, USER_IDX = "user_id", "user_idx"
ITEM_ID, ITEM_IDX = "item_id", "item_idx"
SPLIT, TRAIN, VALID, TEST = "split", "train", "valid", "test"
LABEL, SAMPLED, RATING, TIMESTAMP, REPEAT = "label", "sampled", "rating", "timestamp", "repeat"
# The nanoseconds past a row's timestamp. The column exists only if some time of the source has a fraction of a second.
NANOSECOND = "nanosecond"
# A row's place in the source's files. Only the list tasks keep it, and only until the rows are sorted by it.
POSITION = "position"
# A log's type of event, and whether evaluation counts the row. The latter exists only if events.targets is set.
EVENT, IS_TARGET = "event", "is_target"
TITLE, YEAR, IMDB_ID, IMDB_MATCH = "title", "year", "imdb_id", "imdb_match"
FIELD, VALUE, ATTRIBUTE_IDX, WEIGHT = "field", "value", "attribute_idx", "weight"
TAG, VECTOR, OOV, N_TAGS = "tag", "vector", "oov", "n_tags"
WORD, TEXT, TERM, TERM_IDX, IDF = "word", "text", "term", "term_idx", "idf"
# Every user and item has this field, whose value is its id.
ID_FIELD = "id"

# A list dataset's interactions.parquet has its task and its kind of split under these keys of its metadata.
TASK_KEY, SPLIT_KIND_KEY = "task", "split.kind"

# This stands for a fixed-size list of float32, whose length is the encoder's dimension.
VECTOR_TYPE = "vector"

COLUMN_TYPES = {
    ROW_ID: "int64",
    USER_ID: "string",
    USER_IDX: "int32",
    ITEM_ID: "string",
    ITEM_IDX: "int32",
    SPLIT: "string",
    LABEL: "int8",
    SAMPLED: "bool",
    RATING: "float32",
    TIMESTAMP: "int64",
    NANOSECOND: "int32",
    POSITION: "int64",
    EVENT: "string",
    IS_TARGET: "bool",
    REPEAT: "int32",
    TITLE: "string",
    YEAR: "int32",
    IMDB_ID: "string",
    IMDB_MATCH: "string",
    FIELD: "string",
    VALUE: "string",
    ATTRIBUTE_IDX: "int32",
    WEIGHT: "float32",
    TAG: "string",
    VECTOR: VECTOR_TYPE,
    OOV: "bool",
    N_TAGS: "int32",
    WORD: "string",
    TEXT: "string",
    TERM: "string",
    TERM_IDX: "int32",
    IDF: "float32",
}


@dataclass(frozen=True)
class Table:
    """A table has a file name, required columns, and optional columns that are written if they are present."""

    file: str
    columns: tuple[str, ...]
    optional: tuple[str, ...] = ()


@dataclass(frozen=True)
class Side:
    """A side holds the column names and tables of either the users or the items, so that code can treat both alike."""

    name: str
    id: str
    idx: str
    raw_fields: Table
    # `raw_index` covers all who have a raw interaction, and `index` those whom the filter keeps.
    raw_index: Table
    index: Table
    table: Table
    attributes: Table
    profiles: Table

    def vectors(self, encoder: str) -> Table:
        """Return the table of this side's vectors from `encoder`."""
        return Table(f"embeddings/{encoder}/{self.table.file}", (self.idx, VECTOR, N_TAGS))

    def encoders(self, files: Iterable[str]) -> list[str]:
        """Return the sorted names of the encoders that have vectors of this side among a folder's `files`."""
        names = {file: file.split("/")[1] for file in files if "/" in file}
        return sorted(name for file, name in names.items() if file == self.vectors(name).file)


# The read stage writes these tables for every source.
RAW_INTERACTIONS = Table(
    "raw_interactions.parquet",
    (USER_IDX, ITEM_IDX),
    (RATING, LABEL, TIMESTAMP, NANOSECOND, SPLIT, POSITION, EVENT, WEIGHT),
)
RAW_ITEMS = Table("raw_items.parquet", (ITEM_ID, TITLE, YEAR, IMDB_ID))
# It holds the whole cells of those columns of the items that the attributes have only in part, or not at all.
RAW_ITEM_TEXTS = Table("raw_item_texts.parquet", (ITEM_ID, FIELD, VALUE))
RAW_TAGS = Table("raw_tags.parquet", (USER_ID, ITEM_ID, TAG, TIMESTAMP))

# These files pass between stages, and are not published.
MATCHES = Table("matches.parquet", (ITEM_ID, IMDB_ID, IMDB_MATCH))
CREDITS = Table("credits.parquet", (ITEM_ID, FIELD, VALUE))
OBSERVED = Table(
    "observed.parquet",
    (USER_IDX, ITEM_IDX),
    (TIMESTAMP, NANOSECOND, LABEL, SAMPLED, RATING, SPLIT, POSITION, WEIGHT, IS_TARGET),
)
WORDS = Table("words.parquet", (WORD,))
WORD_VECTORS_FILE = "word_vectors.npy"

# These files are published in the dataset folder.
INTERACTIONS = Table(
    "interactions.parquet",
    (ROW_ID, USER_IDX, ITEM_IDX, SPLIT, REPEAT),
    (LABEL, SAMPLED, RATING, WEIGHT, TIMESTAMP, NANOSECOND, IS_TARGET),
)
SEEN = Table("seen.parquet", (USER_IDX, ITEM_IDX))
PROFILE_TAGS = Table("profile_tags.parquet", (USER_ID, ITEM_ID, TAG, TIMESTAMP))
ITEM_TEXTS = Table("item_texts.parquet", (ITEM_IDX, TEXT), (N_TAGS,))
TERMS = Table("embeddings/tfidf/terms.parquet", (TERM_IDX, TERM, IDF, VECTOR))
ITEM_TERMS = Table("embeddings/tfidf/item_terms.parquet", (ITEM_IDX, TERM_IDX, WEIGHT))
# It has the source's own columns and types, so it is no Table.
ITEM_COLUMNS_FILE = "item_columns.parquet"
IMDB_UNMATCHED_FILE = "imdb_unmatched.csv"


def _side(name: str, id_column: str, idx_column: str, table: Table) -> Side:
    return Side(
        name=name,
        id=id_column,
        idx=idx_column,
        raw_fields=Table(f"{name}_fields.parquet", (id_column, FIELD, VALUE, WEIGHT)),
        raw_index=Table(f"raw_{name}_index.parquet", (idx_column, id_column)),
        index=Table(f"{name}_index.parquet", (idx_column, id_column)),
        table=table,
        attributes=Table(f"{name}_attributes.parquet", (idx_column, FIELD, VALUE, ATTRIBUTE_IDX, WEIGHT)),
        profiles=Table(f"{name}_profiles.parquet", (idx_column, TAG)),
    )


USERS = _side("user", USER_ID, USER_IDX, Table("users.parquet", (USER_IDX, USER_ID)))
ITEMS = _side("item", ITEM_ID, ITEM_IDX, Table("items.parquet", (ITEM_IDX, ITEM_ID, TITLE), (IMDB_ID, IMDB_MATCH)))
SIDES = (USERS, ITEMS)

TAG_VECTORS: Mapping[str, Table] = {
    "word2vec": Table("embeddings/word2vec/tags.parquet", (TAG, VECTOR, OOV)),
    "bert": Table("embeddings/bert/tags.parquet", (TAG, VECTOR)),
}
