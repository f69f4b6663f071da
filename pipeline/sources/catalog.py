"""What recmill can read: addresses, pinned checksums and layouts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

# The tables of a source, whatever its files are called.
INTERACTION_ROWS, ITEM_ROWS, USER_ROWS, TAG_ROWS, LINK_ROWS = "interactions", "items", "users", "tags", "links"

SYNTHETIC, CUSTOM = "synthetic", "custom"
SYNTHETIC_ARCHIVE = "ml-synthetic.zip"

Quoting = Literal["double", "backslash", "none"]


@dataclass(frozen=True)
class Remote:
    # Its place under data/raw, and under a mirror's address.
    file: str
    url: str
    sha256: str | None
    # The option that takes a copy from elsewhere.
    alternative: str
    # False if `url` is only where people go for it.
    downloads: bool = True
    # True if it may be replaced in place. With `sha256`, another content must match the .md5 file beside it.
    changes: bool = False


def without_secrets(url: str) -> str:
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", url)


def has_secrets(value: object) -> bool:
    """Whether it is an address with a password, or with a query, which may be a token."""
    return isinstance(value, str) and bool(re.match(r"\w+://([^/]*@|[^#]*\?)", value))


@dataclass(frozen=True)
class Layout:
    reader: str = ""
    # File names by table: those that an archive must hold, and those that are read if it does.
    required: Mapping[str, str] = field(default_factory=dict)
    optional: Mapping[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"
    quoting: Quoting = "double"


@dataclass(frozen=True)
class Release:
    # None for the synthetic one and for the user's own tables.
    remote: Remote | None
    layouts: tuple[Layout, ...]
    # False if it has, or may have, labels in their stead.
    has_ratings: bool = True


def _grouplens(name: str, layout: Layout, sha256: str, changes: bool = False) -> Release:
    url = f"https://files.grouplens.org/datasets/movielens/{name}.zip"
    return Release(Remote(f"{name}.zip", url, sha256, "--source PATH", changes=changes), (layout,))


def _by_hand(name: str, url: str) -> Remote:
    return Remote(f"{name}.zip", url, None, "--source PATH", downloads=False)


def _files(interactions: str, items: str, **others: str) -> dict[str, str]:
    return {INTERACTION_ROWS: interactions, ITEM_ROWS: items, **others}


_MOVIELENS, _BOOKS = "pipeline.sources.readers.movielens", "pipeline.sources.readers.book_crossing"
_ML_100K = Layout(f"{_MOVIELENS}:read_100k", _files("u.data", "u.item", users="u.user"), encoding="latin-1")
_ML_1M = Layout(f"{_MOVIELENS}:read_dat", _files("ratings.dat", "movies.dat", users="users.dat"), encoding="latin-1")
_ML_10M = Layout(f"{_MOVIELENS}:read_dat", _files("ratings.dat", "movies.dat", tags="tags.dat"))
_ML_CSV = Layout(
    f"{_MOVIELENS}:read_csv", _files("ratings.csv", "movies.csv", tags="tags.csv"), {LINK_ROWS: "links.csv"}
)
_BX_ORIGINAL = Layout(
    f"{_BOOKS}:read_original",
    _files("BX-Book-Ratings.csv", "BX-Books.csv", users="BX-Users.csv"),
    encoding="latin-1",
    quoting="backslash",
)
_BX_KAGGLE = Layout(f"{_BOOKS}:read_kaggle", _files("Ratings.csv", "Books.csv", users="Users.csv"))
_TAOBAO = Layout(
    "pipeline.sources.readers.taobao:read", _files("raw_sample.csv", "ad_feature.csv", users="user_profile.csv")
)

RELEASES = {
    SYNTHETIC: Release(None, (_ML_CSV,)),
    CUSTOM: Release(None, (Layout("pipeline.sources.readers.custom.reader:read"),), has_ratings=False),
    "ml-100k": _grouplens("ml-100k", _ML_100K, "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229"),
    "ml-1m": _grouplens("ml-1m", _ML_1M, "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20"),
    "ml-10m": _grouplens("ml-10m", _ML_10M, "813c411ccb6122564edfe752e7f80c4dcc5aa25fa94c93622f6877a7ba252862"),
    "ml-20m": _grouplens("ml-20m", _ML_CSV, "96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3"),
    "ml-25m": _grouplens("ml-25m", _ML_CSV, "8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa"),
    "ml-32m": _grouplens("ml-32m", _ML_CSV, "e4a68655d7386b8f95f2f2424b2ff975dfdd15ffd59e0d864a14dca43e99d6ee"),
    # The build of September 2018. GroupLens may replace it in place.
    "ml-latest-small": _grouplens(
        "ml-latest-small", _ML_CSV, "696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436", changes=True
    ),
    "book-crossing": Release(
        _by_hand("book-crossing", "https://cdn.freecodecamp.org/project-data/books/book-crossings.zip"),
        (_BX_ORIGINAL, _BX_KAGGLE),
    ),
    "taobao": Release(_by_hand("taobao", "https://tianchi.aliyun.com/dataset/56"), (_TAOBAO,), has_ratings=False),
}

# IMDb replaces these daily and publishes no checksums.
IMDB_FILES = {
    name: Remote(
        f"imdb/{name}.tsv.gz", f"https://datasets.imdbws.com/{name}.tsv.gz", None, "--imdb FOLDER", changes=True
    )
    for name in ("title.basics", "title.crew", "title.principals", "name.basics")
}
# Used if it lies beside the others, and never downloaded.
IMDB_AKAS = "title.akas"
# The input that stands for all of them when --imdb is a cinemagoer database.
IMDB_DATABASE = "imdb.database"

GOOGLE_NEWS_VECTORS = Remote(
    "word2vec-google-news-300.gz",
    "https://github.com/piskvorky/gensim-data/releases/download/word2vec-google-news-300/word2vec-google-news-300.gz",
    "cdd97c3b73abcd8e1437ad3837b8faf98fc21258f61f031721fe3e2096ed89d9",
    "--set word2vec.vectors=PATH",
)

_TERMS = {
    SYNTHETIC: "Made up by recmill's generator. It says nothing about real people or films.",
    CUSTOM: "Your own tables, under your own terms.",
    "book-crossing": "Ziegler, McNee, Konstan and Lausen (2005). Cite them.",
    "taobao": "Alimama, through Tianchi, whose terms apply.",
}
_MOVIELENS_TERMS = (
    "GroupLens Research; Harper and Konstan (2015). For research, with a citation. Commercial use needs permission, "
    "and most releases may not be redistributed."
)


def terms_of_use(recipe: Mapping[str, Any]) -> dict[str, str]:
    """By the name of each source that a dataset's recipe draws on."""
    name = recipe["source"]["name"]
    terms = {name: _TERMS.get(name, _MOVIELENS_TERMS)}
    if recipe["imdb"]["enabled"] and name != SYNTHETIC:
        terms["IMDb"] = "For personal, non-commercial use. Information courtesy of IMDb (https://www.imdb.com)."
    if recipe["word2vec"]["enabled"] and recipe["word2vec"]["vectors"] == "google-news":
        terms["GoogleNews vectors"] = "Mikolov and others (2013). They state no licence, so do not redistribute them."
    return terms
