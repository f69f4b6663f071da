"""The ids of the users to forget, and how they are recognised in a column or in a message."""

import json
import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import RecmillError

REDACTED = "[forgotten]"
# JSON and Markdown put backslashes before some characters, and a log inside JSON has both.
_QUOTE = r"""\\*['"]"""
# A path such as /Users/me/items.csv does not speak of users.
_USER = re.compile(r"(?<![/\\])(user|customer|visitor)", re.IGNORECASE)
_OTHER_THAN_USER = re.compile(rf"\b(item|rating|tag)(\\*_id)? {_QUOTE}$", re.IGNORECASE)


class UserIds:
    """Holds the ids, and notes which of them have been met."""

    def __init__(self, ids: Iterable[str | int]) -> None:
        self.ids = list(dict.fromkeys(str(one).strip() for one in ids))
        if not self.ids or "" in self.ids:
            raise RecmillError("A user's id is missing.\nGive at least one, as the source has it.")
        self.found: set[str] = set()
        self._values = pa.array(self.ids, pa.large_string())
        spellings = {text for one in self.ids for text in (one, repr(one)[1:-1], json.dumps(one)[1:-1])}
        any_id = "|".join(r"\\*".join(map(re.escape, text)) for text in sorted(spellings))
        self._quoted = re.compile(rf"(?P<start>{_QUOTE})\\*(?:{any_id})(?P<end>{_QUOTE})")

    def are_in(self, column: pa.Array) -> bool:
        """Tell whether a column of user ids has any of them."""
        # A dictionary may keep the id of a row that was left out.
        values = column.dictionary if pa.types.is_dictionary(column.type) else column
        distinct = pc.unique(values.cast(pa.large_string()))
        present = distinct.filter(pc.is_in(distinct, self._values)).to_pylist()
        self.found.update(present)
        return bool(present)

    def are_quoted_in(self, text: str) -> bool:
        """Tell whether a message gives any of them as a user."""
        return self.redact(text) != text

    def are_among_quotes(self, text: str) -> bool:
        """Tell whether a text has any of them in quotes, as whatever it may be."""
        return bool(self._quoted.search(text))

    def redact(self, text: str) -> str:
        """Replace each id that stands in quotes on a line that has spoken of users, unless it is given as an item.

        >>> UserIds(["7"]).redact("The rating 7 of user '7' for item '7' is unlike that of user '17'.")
        "The rating 7 of user '[forgotten]' for item '7' is unlike that of user '17'."
        """

        def replacement(found: re.Match[str]) -> str:
            before = text[text.rfind("\n", 0, found.start()) + 1 : found.end("start")]
            is_user = _USER.search(before) and not _OTHER_THAN_USER.search(before)
            return f"{found['start']}{REDACTED}{found['end']}" if is_user else found[0]

        return self._quoted.sub(replacement, text)
