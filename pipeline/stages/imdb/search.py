"""Use cinemagoer's fuzzy search for the movies that no title matched exactly."""

import gzip
import re
import tempfile
from difflib import SequenceMatcher
from pathlib import Path

import polars as pl
from imdb import Cinemagoer
from imdb.parser.s3.importer import import_dir

from pipeline.config.schema import IMDB_ID, ITEM_ID, MATCHES, RAW_ITEMS, TITLE, YEAR
from pipeline.progress import Progress
from pipeline.sorting import sort_by_id
from pipeline.sources.catalog import IMDB_AKAS
from pipeline.stages import tables
from pipeline.stages.imdb.candidates import IMDB_YEAR, candidates_by_aka, candidates_by_title
from pipeline.stages.imdb.matching import KEY, best_matches, drop_matched_films, unmatched_names
from pipeline.stages.imdb.source import ImdbTables
from pipeline.stages.imdb.titles import title_key
from pipeline.store.stage import BuildContext, StageReport

MAX_HITS = 200
# This share of two titles' letters must agree.
MIN_SIMILARITY = 0.9
# In a shorter title, one letter more makes another word. cinemagoer also fails on one that is a bare article.
MIN_KEY_LENGTH = 6


def build(context: BuildContext) -> StageReport:
    """Write the earlier matches together with those that the search adds."""
    matches, imdb = tables.read(context, MATCHES), ImdbTables(context)
    names = unmatched_names(tables.read(context, RAW_ITEMS), matches)
    if names.height:
        candidates = [candidates_by_title(imdb, pl.Expr.is_not_null)]
        if IMDB_AKAS in imdb:
            candidates.append(candidates_by_aka(imdb, pl.Expr.is_not_null))
        films = drop_matched_films(pl.concat(candidates), matches)
        years = pl.concat(names[YEAR] + gap for gap in (-1, 0, 1)).unique()
        films = films.filter(pl.col(IMDB_YEAR).is_in(years.implode()))
        hits = _search(names, films.select(IMDB_ID, title_key(pl.col(TITLE)).alias(KEY)))
        # The search is phonetic and ignores the year, so best_matches has yet to check each hit's year and kind.
        matches = pl.concat([matches, best_matches(names, films.join(hits, on=IMDB_ID), "search")])
    tables.write(context, MATCHES, sort_by_id(matches, ITEM_ID))
    return {}


def _search(names: pl.DataFrame, films: pl.DataFrame) -> pl.DataFrame:
    """Return the (key, IMDb id) pairs that the search finds and `is_same_title` confirms.

    The search is given title keys, because it would interpret a title's brackets and quotes as its own syntax.
    """
    is_searchable = pl.col(KEY).str.len_chars() >= MIN_KEY_LENGTH
    keys, found = names.filter(is_searchable)[KEY].unique(), []
    # The database is outside the store, since cinemagoer refuses some characters that the store's path may have.
    with tempfile.TemporaryDirectory() as folder:
        uri = _build_database(films.filter(is_searchable).unique().sort(IMDB_ID, KEY), Path(folder))
        searcher, progress = Cinemagoer("s3", uri=uri), Progress("imdb-search", len(keys), "titles")
        for key in keys:
            hits = searcher.search_movie(key, MAX_HITS)
            found += [(key, f"tt{int(hit.movieID):07}") for hit in hits if is_same_title(key, hit["title"])]
            progress.advance(1)
    return pl.DataFrame(found, dict.fromkeys((KEY, IMDB_ID), pl.String), orient="row")


def is_same_title(first: str, second: str) -> bool:
    """Return whether two title keys are nearly equal. Their numbers must agree, or a sequel would match."""
    same_numbers = re.findall("[0-9]+", first) == re.findall("[0-9]+", second)
    return same_numbers and SequenceMatcher(None, first, second).ratio() >= MIN_SIMILARITY


def _build_database(films: pl.DataFrame, folder: Path) -> str:
    """Build a database of just these films and return its URI. In all of IMDb, most hits are episodes."""
    basics = films.select(tconst=IMDB_ID, primaryTitle=KEY)
    with gzip.open(folder / "title.basics.tsv.gz", "wb", compresslevel=1) as stream:
        stream.write(basics.write_csv(separator="\t", quote_style="never").encode())
    (folder / f"{IMDB_AKAS}.tsv.gz").write_bytes(gzip.compress(b"titleId\ttitle\n"))
    uri = f"sqlite:///{folder / 'films.db'}"
    import_dir(str(folder), uri)
    return uri
