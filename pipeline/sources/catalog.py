"""List the datasets that recmill can read, with their URLs, pinned checksums and file layouts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pipeline.sources.addresses import is_s3
from pipeline.sources.databases.address import has_password, is_postgresql

# The tables of a source, whatever its files are called.
INTERACTION_ROWS, ITEM_ROWS, USER_ROWS, TAG_ROWS, LINK_ROWS = "interactions", "items", "users", "tags", "links"
# These hold the interactions of a held-out split that comes in files of its own, and are named after that split.
VALID_ROWS, TEST_ROWS = HELD_OUT_ROWS = "valid", "test"

SYNTHETIC, CUSTOM = "synthetic", "custom"
SYNTHETIC_ARCHIVE = "ml-synthetic.zip"

Quoting = Literal["double", "backslash", "none"]
LineLayout = Literal["table", "sequences"]


@dataclass(frozen=True)
class Remote:
    """Describes a raw file that is published online.

    Attributes:
        file: Its path relative to data/raw, and to a mirror's URL.
        url: The publisher's URL.
        sha256: The pinned checksum, if there is one.
        alternative: The command-line option that supplies a local copy instead.
        downloads: Whether recmill downloads it. If not, `url` only tells the user where to get it.
        changes: Whether the publisher may replace it under the same URL. If `sha256` is pinned, different content must
            match the .md5 file that is published beside it.
    """

    file: str
    url: str
    sha256: str | None
    alternative: str
    downloads: bool = True
    changes: bool = False


def without_secrets(url: str) -> str:
    """Return the URL without its credentials, query and fragment."""
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", url)


def has_secrets(value: object) -> bool:
    """Return whether `value` is a URL with credentials, or with a query, which may hold a token."""
    # A database's user and options are no secrets, and in S3's addresses a question mark is a wildcard.
    if isinstance(value, str) and (is_postgresql(value) or is_s3(value)):
        return has_password(value)
    return isinstance(value, str) and bool(re.match(r"\w+://([^/]*@|[^#]*\?)", value))


@dataclass(frozen=True)
class Layout:
    """Describes one arrangement of a dataset's files, and how to read them.

    Attributes:
        reader: The function that reads them, as "module:function".
        required: The name of each file that must be present, by table.
        optional: The name of each file that is read if present, by table.
        encoding: The files' text encoding.
        quoting: How a quote is escaped inside a quoted field.
        lines: Whether a line of the interactions is a row of a table, or a user followed by that user's items.
        column_names: The columns of the interactions, if they have no header and the reader looks for one.
    """

    reader: str = ""
    required: Mapping[str, str] = field(default_factory=dict)
    optional: Mapping[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"
    quoting: Quoting = "double"
    lines: LineLayout = "table"
    column_names: tuple[str, ...] = ()


# A user's own tables are found by their names, and their columns by their headers.
OWN_TABLES = Layout("pipeline.sources.readers.custom.reader:read")


@dataclass(frozen=True)
class Release:
    """Describes one dataset that `source.name` can select.

    Attributes:
        remote: Where it is published as one archive, if it is.
        layouts: The layouts in which it is distributed.
        terms: Its own terms of use, for the data card.
        has_ratings: Whether it always has ratings. If not, it has or may have labels instead.
        remote_tables: Where each table is published, if they are downloaded one by one.
    """

    remote: Remote | None
    layouts: tuple[Layout, ...]
    terms: str
    has_ratings: bool = True
    remote_tables: Mapping[str, Remote] = field(default_factory=dict)

    @property
    def takes_own_tables(self) -> bool:
        """Return whether it may also come as tables with headers, whose columns are unknown until they are read."""
        return OWN_TABLES in self.layouts


_GROUPLENS_TERMS = (
    "GroupLens Research; Harper and Konstan (2015). For research, with a citation. Commercial use needs "
    "permission, and most releases may not be redistributed."
)


def _grouplens(name: str, layout: Layout, sha256: str, changes: bool = False) -> Release:
    url = f"https://files.grouplens.org/datasets/movielens/{name}.zip"
    return Release(Remote(f"{name}.zip", url, sha256, "--source PATH", changes=changes), (layout,), _GROUPLENS_TERMS)


def _on_github(name: str, repository: str, folder: str, layout: Layout, terms: str) -> Release:
    """Describe a paper's copy of a dataset, whose files lie in a folder of its repository and have no checksums."""
    url = f"https://raw.githubusercontent.com/{repository}/master/{folder}"
    remote_tables = {
        table: Remote(f"{name}/{file}", f"{url}/{file}", None, "--source PATH")
        for table, file in {**layout.required, **layout.optional}.items()
    }
    return Release(None, (layout, OWN_TABLES), terms, has_ratings=False, remote_tables=remote_tables)


def _lightgcn(name: str, origin: str) -> Release:
    layout = replace(OWN_TABLES, required={INTERACTION_ROWS: "train.txt", TEST_ROWS: "test.txt"}, lines="sequences")
    terms = f"{origin}, as split for LightGCN by He and others (2020). Cite both."
    return _on_github(name, "gusye1234/LightGCN-PyTorch", f"data/{name}", layout, terms)


def _manual_download(name: str, url: str) -> Remote:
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
_ML_100K_U1 = replace(_ML_100K, required={**_ML_100K.required, INTERACTION_ROWS: "u1.base", TEST_ROWS: "u1.test"})
_S3REC_BEAUTY = replace(
    OWN_TABLES,
    required={INTERACTION_ROWS: "Beauty.txt"},
    optional={ITEM_ROWS: "Beauty_item2attributes.json"},
    lines="sequences",
)
# Each line has one item, and a user's lines are in order.
_SASREC_ML_1M = replace(OWN_TABLES, required={INTERACTION_ROWS: "ml-1m.txt"}, lines="sequences")
_ELLIOT_SPLIT = replace(
    OWN_TABLES,
    required={INTERACTION_ROWS: "train.tsv", TEST_ROWS: "test.tsv"},
    column_names=("user_id", "item_id", "label", "timestamp"),
)
_ML_100K_RELEASE = _grouplens("ml-100k", _ML_100K, "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229")

RELEASES = {
    SYNTHETIC: Release(None, (_ML_CSV,), "Made up by recmill's generator. It says nothing about real people or films."),
    CUSTOM: Release(None, (OWN_TABLES,), "Your own tables, under your own terms.", has_ratings=False),
    "ml-100k": _ML_100K_RELEASE,
    "ml-100k-u1": replace(_ML_100K_RELEASE, layouts=(_ML_100K_U1, OWN_TABLES)),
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
        _manual_download("book-crossing", "https://cdn.freecodecamp.org/project-data/books/book-crossings.zip"),
        (_BX_ORIGINAL, _BX_KAGGLE),
        "Ziegler, McNee, Konstan and Lausen (2005). Cite them.",
    ),
    "taobao": Release(
        _manual_download("taobao", "https://tianchi.aliyun.com/dataset/56"),
        (_TAOBAO,),
        "Alimama, through Tianchi, whose terms apply.",
        has_ratings=False,
    ),
    "gowalla": _lightgcn("gowalla", "Gowalla's check-ins; Cho, Myers and Leskovec (2011)"),
    "yelp2018": _lightgcn("yelp2018", "The Yelp Dataset Challenge of 2018, under Yelp's terms"),
    "amazon-book": _lightgcn("amazon-book", "Amazon reviews; McAuley and others (2015)"),
    "beauty": _on_github(
        "beauty",
        "RUCAIBox/CIKM2020-S3Rec",
        "data",
        _S3REC_BEAUTY,
        "Amazon reviews; McAuley and others (2015), as prepared for S3-Rec by Zhou and others (2020). Cite both.",
    ),
    "citeulike-cold": Release(
        None,
        (OWN_TABLES,),
        "CiteULike-a; Wang, Chen and Li (2013), under the cold-item split of ALDI (zfnWong/ALDI). Cite both.",
        has_ratings=False,
    ),
    "ml-1m-sequences": _on_github(
        "ml-1m-sequences",
        "kang205/SASRec",
        "data",
        _SASREC_ML_1M,
        f"{_GROUPLENS_TERMS} Prepared for SASRec by Kang and McAuley (2018).",
    ),
    "ml-1m-top-n": _on_github(
        "ml-1m-top-n",
        "sisinflab/Top-N-Recommendation-Algorithms-A-Quest-for-the-State-of-the-Art",
        "data/movielens_1m/splitting/0",
        _ELLIOT_SPLIT,
        f"{_GROUPLENS_TERMS} Split by Anelli and others (2022).",
    ),
}

# IMDb replaces these daily and publishes no checksums.
IMDB_FILES = {
    name: Remote(
        f"imdb/{name}.tsv.gz",
        f"https://datasets.imdbws.com/{name}.tsv.gz",
        None,
        "--imdb FOLDER. To do without IMDb, add --set imdb.enabled=false",
        changes=True,
    )
    for name in ("title.basics", "title.crew", "title.principals", "name.basics")
}
# This file is used if it is in the same folder as the others. It is never downloaded.
IMDB_AKAS = "title.akas"
# This input replaces all of those files when --imdb is a cinemagoer database.
IMDB_DATABASE = "imdb.database"

GOOGLE_NEWS_VECTORS = Remote(
    "word2vec-google-news-300.gz",
    "https://github.com/piskvorky/gensim-data/releases/download/word2vec-google-news-300/word2vec-google-news-300.gz",
    "cdd97c3b73abcd8e1437ad3837b8faf98fc21258f61f031721fe3e2096ed89d9",
    "--set word2vec.vectors=PATH",
)


def terms_of_use(recipe: Mapping[str, Any]) -> dict[str, str]:
    """Return the terms of use of each source that a dataset's recipe uses, by the source's name."""
    name = recipe["source"]["name"]
    # A dataset that was pulled from another installation may come from a source that this one lacks.
    terms = {name: RELEASES[name].terms if name in RELEASES else "Not known here. Ask the dataset's publisher."}
    if recipe["imdb"]["enabled"] and name != SYNTHETIC:
        terms["IMDb"] = "For personal, non-commercial use. Information courtesy of IMDb (https://www.imdb.com)."
    if recipe["word2vec"]["enabled"] and recipe["word2vec"]["vectors"] == "google-news":
        terms["GoogleNews vectors"] = "Mikolov and others (2013). They state no licence, so do not redistribute them."
    return terms
