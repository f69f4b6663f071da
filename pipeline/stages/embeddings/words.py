"""Split a tag into words, and list the ways in which the GoogleNews vocabulary might spell them."""

import re

_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*")
_LONG_NUMBER = re.compile(r"\d{2,}")


def split_words(tag: str) -> list[str]:
    """Return the tag's words. An apostrophe inside a word does not split it."""
    return _WORD.findall(tag.replace("\u2019", "'"))


def spellings(text: str) -> list[str]:
    """Return the spellings to try, best first. GoogleNews is case-sensitive, and writes 1980s as ####s."""
    cases = [text, text.lower(), text.title(), text.capitalize(), text.upper()]
    masked = [_LONG_NUMBER.sub(lambda number: "#" * len(number[0]), case) for case in cases]
    return list(dict.fromkeys(cases + masked))


def phrase_spellings(tag: str) -> list[str]:
    """Return spellings of the whole tag as one entry, such as Tom_Hanks for "tom hanks" and Sci_Fi for "sci-fi"."""
    phrases = ("_".join(tag.split()), "_".join(split_words(tag)))
    candidates = []
    for phrase in dict.fromkeys(phrases):
        if phrase:
            candidates += spellings(phrase)
    return candidates
