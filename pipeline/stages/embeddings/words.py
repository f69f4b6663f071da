"""How a tag is split into words, and how the GoogleNews vocabulary might spell them."""

import re

_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*")
_LONG_NUMBER = re.compile(r"\d{2,}")


def words_of(tag: str) -> list[str]:
    return _WORD.findall(tag.replace("\u2019", "'"))


def spellings(text: str) -> list[str]:
    """In order of preference. GoogleNews is case-sensitive, and writes 1980s as ####s."""
    cases = [text, text.lower(), text.title(), text.capitalize(), text.upper()]
    masked = [_LONG_NUMBER.sub(lambda number: "#" * len(number[0]), case) for case in cases]
    return list(dict.fromkeys(cases + masked))


def phrase_spellings(tag: str) -> list[str]:
    """The whole tag as one entry: "tom hanks" is there as Tom_Hanks, and "sci-fi" as Sci_Fi."""
    phrases = ("_".join(tag.split()), "_".join(words_of(tag)))
    return [spelling for phrase in dict.fromkeys(phrases) if phrase for spelling in spellings(phrase)]
