"""Enrich made-up movies from made-up IMDb files."""

from tests import made_up


def enrich(tmp_path, titles, links="", settings=None, **imdb):
    files = {
        "movies.csv": made_up.csv_text("movieId,title,genres", [(n, f'"{t}"', "") for n, t in enumerate(titles)]),
        "ratings.csv": made_up.ratings_csv([(1, movie, 4) for movie in range(len(titles))]),
        "links.csv": f"movieId,imdbId\n{links}",
    }
    folder = imdb.pop("folder", None) or made_up.write_imdb(tmp_path / "imdb", **imdb)
    return made_up.prepare(
        tmp_path, made_up.CSV | files, {"imdb.enabled": True, "imdb.path": folder, **(settings or {})}
    )


def film(number, title, year, kind="movie", original=None):
    return (f"tt{number:07}", kind, title, original or title, year)
