"""The generate stage: a small synthetic dataset in the raw formats of MovieLens and IMDb.

Every film, person and rating is made up. Each film has a theme, which shows in its genre, tags and credits,
and each user likes two themes, so a model that learns tastes beats popularity.
"""

import csv
import gzip
import io
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.sources.catalog import IMDB_FILES, SYNTHETIC_ARCHIVE
from pipeline.stages.randomness import generator
from pipeline.store.stage import BuildContext, StageReport

N_USERS, N_FILMS = 400, 240
THEMES = {
    "Sci-Fi": ("space", "robots", "time travel", "aliens", "dystopia", "distant future"),
    "Comedy": ("funny", "witty", "slapstick", "satire", "feel good", "quirky"),
    "Horror": ("scary", "ghosts", "zombies", "haunted house", "creepy", "gore"),
    "Romance": ("love story", "wedding", "bittersweet", "first love", "tender", "letters"),
    "Crime": ("heist", "detective", "mafia", "twist ending", "prison", "revenge"),
    "Animation": ("talking animals", "family", "fairy tale", "songs", "colorful", "magic"),
}
PRAISE, BLAME = ("masterpiece", "great acting", "classic"), ("boring", "overrated", "too long")
ADJECTIVES = (
    "Amber Brittle Crooked Drowsy Elastic Feral Gilded Hollow Idle Jagged Knotted Lunar Mossy Nimble Opal Paper"
)
NOUNS = "Abacus Beacon Café Dynamo Easel Ferry Gazebo Harp Inkwell Jetty Kettle Lantern Mitten Nettle Orrery"
# Of each theme's people, this many direct and the rest act.
DIRECTORS, PEOPLE = 4, 14
FIRST_RATING_TIME = 1_500_000_000

Row = Sequence[object]


@dataclass(frozen=True)
class Film:
    movie_id: int
    name: str
    year: int
    theme: int
    genres: tuple[str, ...]
    quality: float
    director: int
    cast: tuple[int, ...]

    @property
    def imdb_number(self) -> str:
        # Far above any real title's.
        return str(990_000_000 + self.movie_id)


def build(context: BuildContext) -> StageReport:
    write_synthetic(context.out, N_USERS, N_FILMS)
    return {}


def write_synthetic(folder: Path, n_users: int, n_films: int) -> None:
    # The recipe's seed varies the split, not the source, as with real data.
    rng = generator("synthetic")
    films = _films(n_films, rng)
    ratings, tags = _opinions(films, n_users, rng)
    movielens: dict[str, list[Row]] = {
        "ratings.csv": [("userId", "movieId", "rating", "timestamp"), *ratings],
        "tags.csv": [("userId", "movieId", "tag", "timestamp"), *tags],
        "movies.csv": [
            ("movieId", "title", "genres"),
            *((film.movie_id, f"{film.name}, The ({film.year})", "|".join(film.genres)) for film in films),
        ],
        # Every fourth film has no link, and has to be found by its title.
        "links.csv": [
            ("movieId", "imdbId", "tmdbId"),
            *((film.movie_id, film.imdb_number, "") for film in films if film.movie_id % 4),
        ],
    }
    with zipfile.ZipFile(folder / SYNTHETIC_ARCHIVE, "w") as archive:
        for name, rows in movielens.items():
            text = io.StringIO()
            csv.writer(text).writerows(rows)
            # A ZipInfo has a fixed date, so the bytes repeat.
            archive.writestr(zipfile.ZipInfo(f"ml-synthetic/{name}"), text.getvalue())
    for name, (header, rows_of_file) in _imdb(films).items():
        path = folder / IMDB_FILES[name].file
        path.parent.mkdir(exist_ok=True)
        lines = ("\t".join(map(str, row)) + "\n" for row in [header.split(), *rows_of_file])
        path.write_bytes(gzip.compress("".join(lines).encode(), mtime=0))


def _films(count: int, rng: np.random.Generator) -> list[Film]:
    names = [f"{adjective} {noun}" for adjective in ADJECTIVES.split() for noun in NOUNS.split()]
    films = []
    for movie_id, name in enumerate(rng.permutation(names)[:count].tolist(), start=1):
        theme = int(rng.integers(len(THEMES)))
        cast = theme * PEOPLE + rng.choice(np.arange(DIRECTORS, PEOPLE), 4, replace=False)
        films.append(
            Film(
                movie_id,
                name,
                year=int(rng.integers(1970, 2020)),
                theme=theme,
                genres=(list(THEMES)[theme], *(["Drama"] if rng.random() < 0.3 else [])),
                quality=float(rng.normal(0, 0.4)),
                director=theme * PEOPLE + int(rng.integers(DIRECTORS)),
                cast=tuple(cast.tolist()),
            )
        )
    return films


def _opinions(films: list[Film], n_users: int, rng: np.random.Generator) -> tuple[list[Row], list[Row]]:
    quality, themes = np.array([film.quality for film in films]), np.array([film.theme for film in films])
    theme_tags = list(THEMES.values())
    ratings: list[Row] = []
    tags: list[Row] = []
    for user in range(1, n_users + 1):
        liked = np.isin(themes, rng.choice(len(THEMES), 2, replace=False))
        appeal = np.exp(1.5 * quality + 1.5 * liked)
        count = int(rng.integers(25, 55))
        for position in np.sort(rng.choice(len(films), count, replace=False, p=appeal / appeal.sum())):
            film, time = films[position], FIRST_RATING_TIME + int(rng.integers(100_000_000))
            stars = np.clip(np.round(2 * rng.normal(2.5 + film.quality + 1.6 * liked[position], 0.5)) / 2, 0.5, 5)
            ratings.append((user, film.movie_id, float(stars), time))
            if rng.random() < 0.1:
                verdicts = PRAISE if stars > 3 else BLAME
                tags.append((user, film.movie_id, rng.choice([*theme_tags[film.theme] * 2, *verdicts]), time + 60))
    return ratings, tags


def _imdb(films: list[Film]) -> dict[str, tuple[str, Iterable[Row]]]:
    def person(number: int) -> str:
        return f"nm{990_000_000 + number}"

    null = "\\N"
    titles = [(f"tt{film.imdb_number}", f"The {film.name}", film) for film in films]
    return {
        "title.basics": (
            "tconst titleType primaryTitle originalTitle isAdult startYear endYear runtimeMinutes genres",
            ((id_, "movie", name, name, 0, film.year, null, 100, ",".join(film.genres)) for id_, name, film in titles),
        ),
        "title.crew": ("tconst directors writers", ((id_, person(film.director), null) for id_, _, film in titles)),
        "title.principals": (
            "tconst ordering nconst category job characters",
            (
                (id_, order, person(number), "actor", null, null)
                for id_, _, film in titles
                for order, number in enumerate(film.cast, start=1)
            ),
        ),
        "name.basics": (
            "nconst primaryName birthYear deathYear primaryProfession knownForTitles",
            ((person(n), f"Synthetic Person {n + 1}", null, null, null, null) for n in range(len(THEMES) * PEOPLE)),
        ),
    }
