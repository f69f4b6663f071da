"""Tell by their names which files, sheets or database tables hold the interactions, users, items and tags."""

import re
from collections.abc import Iterable, Mapping

from pipeline.sources.catalog import INTERACTION_ROWS, ITEM_ROWS, TAG_ROWS, TEST_ROWS, USER_ROWS, VALID_ROWS

# A table of one of these names is taken for what it says, and the first that is present is used.
STANDARD_NAMES = {
    INTERACTION_ROWS: ("interactions", "ratings"),
    USER_ROWS: ("users",),
    ITEM_ROWS: ("items", "movies"),
    TAG_ROWS: ("tags",),
}
# These count only for a table that has no standard name. Each may also end in "s" or "es".
USUAL_WORDS = {
    INTERACTION_ROWS: (
        *("interaction", "rating", "event", "transaction", "order", "purchase", "sale", "review"),
        *("play", "listen", "click", "view", "feedback", "train"),
    ),
    USER_ROWS: ("user", "customer", "member", "visitor"),
    ITEM_ROWS: (
        *("item", "movie", "film", "book", "product", "article", "artist", "track", "song", "game", "anime"),
        *("business", "recipe", "video", "catalog", "catalogue", "meta", "metadata"),
    ),
}
_HELD_OUT_WORDS = {VALID_ROWS: ("valid", "validation", "val", "dev"), TEST_ROWS: ("test",)}
_NOTES = {"readme", "license", "licence", "notes", "about", "info", "requirements", "manifest", "submission"}
_TABLE_OF_WORD = {
    word + ending: table for table, words in USUAL_WORDS.items() for word in words for ending in ("", "s", "es")
}


def tables_by_name(names: Iterable[str], any_name: bool = True) -> dict[str, str]:
    """Choose the name of each table that is among `names`. A table that two names fit equally is left out.

    Args:
        names: The names of files without their suffixes, of sheets or of database tables.
        any_name: Whether the only name that fits no other table is taken for the interactions.

    >>> tables_by_name(["articles", "customers", "sample_submission", "transactions_train"])
    {'interactions': 'transactions_train', 'users': 'customers', 'items': 'articles'}
    """
    words = {name: _words(name) for name in names}
    interactions = _find_interactions(words, any_name)
    tables = {INTERACTION_ROWS: interactions} if interactions else {}
    pattern = words.pop(interactions) if interactions else []
    for table in (USER_ROWS, ITEM_ROWS, TAG_ROWS):
        exact = [name for name in words if _is_exactly(words[name], table)]
        alike = [name for name in words if _follows_pattern(words[name], pattern, table)]
        if len(found := _standard(words, table) or exact or alike) == 1:
            tables[table] = found[0]
    if "train" in pattern:
        for table, spellings in _HELD_OUT_WORDS.items():
            twins = [[spelling if word == "train" else word for word in pattern] for spelling in spellings]
            if twin := next((name for name in words if words[name] in twins), None):
                tables[table] = twin
    return tables


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _standard(words: Mapping[str, list[str]], table: str) -> list[str]:
    return [name for standard in STANDARD_NAMES[table] for name in words if name.strip().lower() == standard][:1]


def _is_exactly(words: list[str], table: str) -> bool:
    return [_TABLE_OF_WORD.get(word) for word in words] == [table]


def _find_interactions(words: Mapping[str, list[str]], any_name: bool) -> str | None:
    """Try ever looser rules, and stop at the first that any name fits."""
    tables = {name: [_TABLE_OF_WORD.get(word) for word in name_words] for name, name_words in words.items()}
    names = [name for name in words if not _NOTES.intersection(words[name])]
    held_out = {word for spellings in _HELD_OUT_WORDS.values() for word in spellings}
    training = [name for name in names if not held_out.intersection(words[name])]
    found = (
        _standard(words, INTERACTION_ROWS)
        or [name for name in names if tables[name] == [INTERACTION_ROWS]]
        or [name for name in training if INTERACTION_ROWS in tables[name] or tables[name] == [USER_ROWS, ITEM_ROWS]]
    )
    if any_name and not found:
        found = [
            name
            for name in names
            if tables[name] not in ([USER_ROWS], [ITEM_ROWS])
            and words[name] != [TAG_ROWS]
            and words[name][:1] != ["meta"]
        ]
    return found[0] if len(found) == 1 else None


def _follows_pattern(words: list[str], interactions: list[str], table: str) -> bool:
    """Return whether a name is that of the interactions with the word for `table`, as shop_users is for shop_orders."""
    # Amazon's subsets end in a number that their table of items lacks: reviews_Beauty_5 and meta_Beauty.
    rest = [word for word in words if _TABLE_OF_WORD.get(word) != table and not word.isdigit()]
    pattern = [word for word in interactions if _TABLE_OF_WORD.get(word) != INTERACTION_ROWS and not word.isdigit()]
    is_metadata = table == ITEM_ROWS and words[:1] == ["meta"] and [w for w in words[1:] if not w.isdigit()] == pattern
    return is_metadata or (bool(pattern) and rest == pattern and table in map(_TABLE_OF_WORD.get, words))
