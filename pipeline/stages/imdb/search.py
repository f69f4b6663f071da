"""The imdb-search stage: cinemagoer's search for the movies that no name matched exactly."""

import gzip
import re
import tempfile
from difflib import SequenceMatcher
from pathlib import Path

import polars as pl
from imdb import Cinemagoer
from imdb.parser.s3.importer import import_dir

from pipeline.config.schema import IMDB_ID, ITEM_ID, MATCHES, RAW_ITEMS, TITLE, YEAR
from pipeline.ordering import in_id_order
from pipeline.progress import Progress
from pipeline.sources.catalog import IMDB_AKAS
from pipeline.stages import tables
from pipeline.stages.imdb.films import IMDB_YEAR, by_other_names, by_own_names
from pipeline.stages.imdb.matching import KEY, best_matches, names_left_over, unclaimed
from pipeline.stages.imdb.source import ImdbTables
from pipeline.stages.imdb.titles import title_key
from pipeline.store.stage import BuildContext, StageReport

HITS = 200
# Of two titles' letters, the share that must agree.
SIMILARITY = 0.9
# In a shorter title, one letter more makes another word. cinemagoer also fails on one that is a bare article.
SHORTEST_KEY = 6


def build(context: BuildContext) -> StageReport:
    matches, imdb = tables.read(context, MATCHES), ImdbTables(context)
    names = names_left_over(tables.read(context, RAW_ITEMS), matches)
    if names.height:
        lists = [by_own_names, *([by_other_names] if IMDB_AKAS in imdb else [])]
        films = unclaimed(pl.concat(films_named(imdb, pl.Expr.is_not_null) for films_named in lists), matches)
        years = pl.concat(names[YEAR] + gap for gap in (-1, 0, 1)).unique()
        films = films.filter(pl.col(IMDB_YEAR).is_in(years.implode()))
        hits = _search(names, films.select(IMDB_ID, title_key(pl.col(TITLE)).alias(KEY)))
        # The search goes by sound and ignores the year, so best_matches has yet to check each hit's year and kind.
        matches = pl.concat([matches, best_matches(names, films.join(hits, on=IMDB_ID), "search")])
    tables.write(context, MATCHES, in_id_order(matches, ITEM_ID))
    return {}


def _search(names: pl.DataFrame, films: pl.DataFrame) -> pl.DataFrame:
    """The films that the search finds for each key, if their title is indeed the same.

    It is given keys, since it would read a title's brackets and quotes as marks of its own.
    """
    is_searchable = pl.col(KEY).str.len_chars() >= SHORTEST_KEY
    keys, found = names.filter(is_searchable)[KEY].unique(), []
    # Not in the store, since cinemagoer refuses some characters that a data directory's name may have.
    with tempfile.TemporaryDirectory() as folder:
        uri = _database_of(films.filter(is_searchable).unique().sort(IMDB_ID, KEY), Path(folder))
        searcher, progress = Cinemagoer("s3", uri=uri), Progress("imdb-search", len(keys), "titles")
        for key in keys:
            hits = searcher.search_movie(key, HITS)
            found += [(key, f"tt{int(hit.movieID):07}") for hit in hits if is_same_title(key, hit["title"])]
            progress.advance(1)
    return pl.DataFrame(found, dict.fromkeys((KEY, IMDB_ID), pl.String), orient="row")


def is_same_title(ours: str, theirs: str) -> bool:
    """For two title keys. A sequel differs from its first part in little but a number."""
    same_numbers = re.findall("[0-9]+", ours) == re.findall("[0-9]+", theirs)
    return same_numbers and SequenceMatcher(None, ours, theirs).ratio() >= SIMILARITY


def _database_of(films: pl.DataFrame, folder: Path) -> str:
    """A database of these films alone, a row for each name. Among all of IMDb's titles most hits are episodes."""
    basics = films.select(tconst=IMDB_ID, primaryTitle=KEY)
    with gzip.open(folder / "title.basics.tsv.gz", "wb", compresslevel=1) as stream:
        stream.write(basics.write_csv(separator="\t", quote_style="never").encode())
    (folder / f"{IMDB_AKAS}.tsv.gz").write_bytes(gzip.compress(b"titleId\ttitle\n"))
    uri = f"sqlite:///{folder / 'films.db'}"
    import_dir(str(folder), uri)
    return uri
