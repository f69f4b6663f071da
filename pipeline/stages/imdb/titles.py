"""Film titles reduced to what MovieLens's and IMDb's spellings have in common."""

import re

import polars as pl

# "(1995)", or a series' "(2005-2008)". Written so that both re and polars take it.
_TRAILING_YEAR = r"\(([0-9]{4})(?:[-\u2013][0-9]{0,4})?\)+$"

_ARTICLES = "the|a|an|la|le|les|l'|il|lo|i|gli|el|los|las|der|die|das|den|det|de|het|un|une|una|ein|eine|en|o|os"
_MOVED_ARTICLE = re.compile(rf"^(.*?),\s+({_ARTICLES})(:.*)?$", re.IGNORECASE)
_YEAR = re.compile(rf"\s*{_TRAILING_YEAR}")
_LAST_BRACKET = re.compile(r"^(.*\S)\s*\(([^()]*)\)$")
_ALIAS_MARK = re.compile(r"^(?:a\.?k\.?a\.?|aka:)\s+", re.IGNORECASE)

# Letters and signs that Unicode does not decompose.
_SPELLED_OUT = {"&": " and ", "ø": "o", "æ": "ae", "œ": "oe", "ß": "ss", "ł": "l", "ð": "d", "þ": "th"}
_NUMBER_WORDS = "one two three four five six seven eight nine ten eleven twelve thirteen".split()  # noqa: SIM905
_ROMAN_NUMBERS = {"ii": 2, "iii": 3, "iv": 4, "v": 5, "vi": 6, "vii": 7, "viii": 8, "ix": 9}
_NUMBERS = {**{word: value for value, word in enumerate(_NUMBER_WORDS, start=1)}, **_ROMAN_NUMBERS}


def year_of(title: pl.Expr) -> pl.Expr:
    return title.str.extract(_TRAILING_YEAR).cast(pl.Int32)


def names_of(title: str) -> list[str]:
    """The main title first, then its alternatives: "Hate (Haine, La) (1995)" is also "La Haine"."""
    whole = main = _YEAR.sub("", title).strip()
    alternatives = []
    while bracket := _LAST_BRACKET.match(main):
        main = bracket[1]
        alternatives.append(_ALIAS_MARK.sub("", bracket[2].strip()))
    # The brackets may also belong to the title.
    names = [_MOVED_ARTICLE.sub(r"\2 \1\3", name) for name in (main, *reversed(alternatives), whole)]
    return list(dict.fromkeys(names))


def title_key(title: pl.Expr) -> pl.Expr:
    """Without case, accents, punctuation, spaces or a leading English article, and with numbers as digits."""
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
