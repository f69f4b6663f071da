"""Generate a small synthetic dataset in the raw formats of MovieLens and IMDb.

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
POSITIVE_TAGS, NEGATIVE_TAGS = ("masterpiece", "great acting", "classic"), ("boring", "overrated", "too long")
ADJECTIVES = (
    "Amber Brittle Crooked Drowsy Elastic Feral Gilded Hollow Idle Jagged Knotted Lunar Mossy Nimble Opal Paper"
)
NOUNS = "Abacus Beacon Café Dynamo Easel Ferry Gazebo Harp Inkwell Jetty Kettle Lantern Mitten Nettle Orrery"
# Each theme has its own people, of whom the first are directors and the rest are actors.
DIRECTORS_PER_THEME, PEOPLE_PER_THEME = 4, 14
FIRST_RATING_TIME = 1_500_000_000

Row = Sequence[object]


@dataclass(frozen=True)
class Film:
    """A synthetic film has a theme and a quality, which decide who rates it and how highly."""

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
        """Return the film's IMDb id without its "tt" prefix."""
        # The offset keeps it from colliding with a real title's id.
        return str(990_000_000 + self.movie_id)


def build(context: BuildContext) -> StageReport:
    """Write the demo's raw files."""
    write_synthetic(context.out, N_USERS, N_FILMS)
    return {}


def write_synthetic(folder: Path, n_users: int, n_films: int) -> None:
    """Write a MovieLens archive and IMDb's TSV files. The same arguments always give the same bytes.

    Args:
        folder: An existing folder to write into.
        n_users: The number of users.
        n_films: The number of films, from 54 to 240.
    """
    # The recipe's seed varies the split, not the source, as with real data.
    rng = generator("synthetic")
    films = _sample_films(n_films, rng)
    ratings, tags = _sample_ratings_and_tags(films, n_users, rng)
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
            # A ZipInfo has a fixed date, so every run writes the same bytes.
            archive.writestr(zipfile.ZipInfo(f"ml-synthetic/{name}"), text.getvalue())
    for name, (header, imdb_rows) in _imdb_tables(films).items():
        path = folder / IMDB_FILES[name].file
        path.parent.mkdir(exist_ok=True)
        lines = ("\t".join(map(str, row)) + "\n" for row in [header.split(), *imdb_rows])
        path.write_bytes(gzip.compress("".join(lines).encode(), mtime=0))


def _sample_films(count: int, rng: np.random.Generator) -> list[Film]:
    names = [f"{adjective} {noun}" for adjective in ADJECTIVES.split() for noun in NOUNS.split()]
    films = []
    for movie_id, name in enumerate(rng.permutation(names)[:count].tolist(), start=1):
        theme = int(rng.integers(len(THEMES)))
        cast = theme * PEOPLE_PER_THEME + rng.choice(np.arange(DIRECTORS_PER_THEME, PEOPLE_PER_THEME), 4, replace=False)
        films.append(
            Film(
                movie_id,
                name,
                year=int(rng.integers(1970, 2020)),
                theme=theme,
                genres=(list(THEMES)[theme], *(["Drama"] if rng.random() < 0.3 else [])),
                quality=float(rng.normal(0, 0.4)),
                director=theme * PEOPLE_PER_THEME + int(rng.integers(DIRECTORS_PER_THEME)),
                cast=tuple(cast.tolist()),
            )
        )
    return films


def _sample_ratings_and_tags(films: list[Film], n_users: int, rng: np.random.Generator) -> tuple[list[Row], list[Row]]:
    """Return the rows of ratings.csv and of tags.csv."""
    quality, themes = np.array([film.quality for film in films]), np.array([film.theme for film in films])
    theme_tags = list(THEMES.values())
    ratings: list[Row] = []
    tags: list[Row] = []
    for user in range(1, n_users + 1):
        liked = np.isin(themes, rng.choice(len(THEMES), 2, replace=False))
        weights = np.exp(1.5 * quality + 1.5 * liked)
        count = int(rng.integers(25, 55))
        for position in np.sort(rng.choice(len(films), count, replace=False, p=weights / weights.sum())):
            film, time = films[position], FIRST_RATING_TIME + int(rng.integers(100_000_000))
            stars = np.clip(np.round(2 * rng.normal(2.5 + film.quality + 1.6 * liked[position], 0.5)) / 2, 0.5, 5)
            ratings.append((user, film.movie_id, float(stars), time))
            if rng.random() < 0.1:
                opinion_tags = POSITIVE_TAGS if stars > 3 else NEGATIVE_TAGS
                tags.append((user, film.movie_id, rng.choice([*theme_tags[film.theme] * 2, *opinion_tags]), time + 60))
    return ratings, tags


def _imdb_tables(films: list[Film]) -> dict[str, tuple[str, Iterable[Row]]]:
    """Return the header and the rows of each IMDb file."""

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
            (
                (person(n), f"Synthetic Person {n + 1}", null, null, null, null)
                for n in range(len(THEMES) * PEOPLE_PER_THEME)
            ),
        ),
    }
