"""Normalise film titles, so that MovieLens's and IMDb's spellings can be compared."""

import re

import polars as pl

# This matches "(1995)", or a series' "(2005-2008)", in a syntax that both re and polars accept.
_TRAILING_YEAR = r"\(([0-9]{4})(?:[-\u2013][0-9]{0,4})?\)+$"

_ARTICLES = "the|a|an|la|le|les|l'|il|lo|i|gli|el|los|las|der|die|das|den|det|de|het|un|une|una|ein|eine|en|o|os"
_MOVED_ARTICLE = re.compile(rf"^(.*?),\s+({_ARTICLES})(:.*)?$", re.IGNORECASE)
_YEAR = re.compile(rf"\s*{_TRAILING_YEAR}")
_LAST_BRACKET = re.compile(r"^(.*\S)\s*\(([^()]*)\)$")
_ALIAS_MARK = re.compile(r"^(?:a\.?k\.?a\.?|aka:)\s+", re.IGNORECASE)

# Unicode normalisation does not decompose these letters and signs.
_SPELLED_OUT = {"&": " and ", "ø": "o", "æ": "ae", "œ": "oe", "ß": "ss", "ł": "l", "ð": "d", "þ": "th"}
_NUMBER_WORDS = "one two three four five six seven eight nine ten eleven twelve thirteen".split()  # noqa: SIM905
_ROMAN_NUMBERS = {"ii": 2, "iii": 3, "iv": 4, "v": 5, "vi": 6, "vii": 7, "viii": 8, "ix": 9}
_NUMBERS = {**{word: value for value, word in enumerate(_NUMBER_WORDS, start=1)}, **_ROMAN_NUMBERS}


def extract_year(title: pl.Expr) -> pl.Expr:
    """Extract the year in brackets at the end of a title, or null if there is none."""
    return title.str.extract(_TRAILING_YEAR).cast(pl.Int32)


def title_variants(title: str) -> list[str]:
    """Return the main title first, and then its alternatives.

    >>> title_variants("Hate (Haine, La) (1995)")
    ['Hate', 'La Haine', 'Hate (Haine, La)']
    """
    whole = main = _YEAR.sub("", title).strip()
    alternatives = []
    while bracket := _LAST_BRACKET.match(main):
        main = bracket[1]
        alternatives.append(_ALIAS_MARK.sub("", bracket[2].strip()))
    # The brackets may also belong to the title.
    names = [_MOVED_ARTICLE.sub(r"\2 \1\3", name) for name in (main, *reversed(alternatives), whole)]
    return list(dict.fromkeys(names))


def title_key(title: pl.Expr) -> pl.Expr:
    """Drop case, accents, punctuation, spaces and a leading English article, and write numbers as digits."""
    words = (
        title.str.normalize("NFKD")
        .str.to_lowercase()
        .str.replace_many(_SPELLED_OUT)
        .str.replace_all(r"[\p{M}'\u2019]", "")
        .str.replace_all(r"[^\p{L}\p{N}]+", "  ")
        .str.strip_chars()
        .str.replace(r"^(?:the|a|an) ", "")
    )
    numbers = {f" {word} ": str(value) for word, value in _NUMBERS.items()}
    return (" " + words + " ").str.replace_many({**numbers, " part ": ""}).str.replace_all(" ", "", literal=True)
