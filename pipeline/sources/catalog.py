"""What recmill can download: addresses, pinned checksums and layouts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Remote:
    # Its place under data/raw, and under a mirror's address.
    file: str
    url: str
    sha256: str | None
    # The option that takes a copy from elsewhere.
    alternative: str


@dataclass(frozen=True)
class Release:
    # None for the synthetic one, which is generated.
    remote: Remote | None
    reader: str
    # The files that an archive must hold, and those that are read if it does.
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    encoding: str = "utf-8"

    @property
    def has_tags(self) -> bool:
        return any(name.startswith("tags.") for name in self.required)


def _grouplens(name: str, sha256: str) -> Remote:
    url = f"https://files.grouplens.org/datasets/movielens/{name}.zip"
    return Remote(f"{name}.zip", url, sha256, "--source PATH")


SYNTHETIC_ARCHIVE = "ml-synthetic.zip"

_READ_DAT = "pipeline.sources.movielens:read_dat_release"


def _csv_release(remote: Remote | None) -> Release:
    reader = "pipeline.sources.movielens:read_csv_release"
    return Release(remote, reader, ("ratings.csv", "movies.csv", "tags.csv"), optional=("links.csv",))


RELEASES = {
    "synthetic": _csv_release(None),
    "ml-1m": Release(
        _grouplens("ml-1m", "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20"),
        _READ_DAT,
        ("ratings.dat", "movies.dat", "users.dat"),
        encoding="latin-1",
    ),
    "ml-10m": Release(
        _grouplens("ml-10m", "813c411ccb6122564edfe752e7f80c4dcc5aa25fa94c93622f6877a7ba252862"),
        _READ_DAT,
        ("ratings.dat", "movies.dat", "tags.dat"),
    ),
    "ml-20m": _csv_release(_grouplens("ml-20m", "96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3")),
    "ml-25m": _csv_release(_grouplens("ml-25m", "8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa")),
    "ml-32m": _csv_release(_grouplens("ml-32m", "e4a68655d7386b8f95f2f2424b2ff975dfdd15ffd59e0d864a14dca43e99d6ee")),
    # The build of September 2018. GroupLens may replace it in place.
    "ml-latest-small": _csv_release(
        _grouplens("ml-latest-small", "696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436")
    ),
}

# IMDb replaces these daily and publishes no checksums.
IMDB_FILES = {
    name: Remote(f"imdb/{name}.tsv.gz", f"https://datasets.imdbws.com/{name}.tsv.gz", None, "--imdb FOLDER")
    for name in ("title.basics", "title.crew", "title.principals", "name.basics")
}

GOOGLE_NEWS_VECTORS = Remote(
    "word2vec-google-news-300.gz",
    "https://github.com/piskvorky/gensim-data/releases/download/word2vec-google-news-300/word2vec-google-news-300.gz",
    "cdd97c3b73abcd8e1437ad3837b8faf98fc21258f61f031721fe3e2096ed89d9",
    "--set word2vec.vectors=PATH",
)
