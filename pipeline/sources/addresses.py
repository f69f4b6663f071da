"""Tell apart what a source or a table may be given as: a path, a URL or a query."""

import re
from pathlib import Path

from pipeline.errors import RecmillError
from pipeline.sources.databases.address import has_password, is_query, parse_database_url

S3 = "s3://"
# JDBC's URLs have two schemes, as in jdbc:postgresql://.
_SCHEME = re.compile(r"([a-z][\w+.:-]+)://", re.IGNORECASE)


def is_s3(address: object) -> bool:
    """Return whether a value is an S3 address."""
    return isinstance(address, str) and address.startswith(S3)


def is_absolute_path(text: str) -> bool:
    """Return whether a table's setting is an absolute path. A query that starts with a /* comment */ is none."""
    return Path(text).is_absolute() and not is_query(text)


def resolve_source(value: str | Path, base: Path) -> str | Path:
    """Return source.path as a URL, or as an absolute path that starts from `base`. No error repeats a secret."""
    text = str(value)
    if re.match("https?://", text):
        return text
    if database := parse_database_url(text, base):
        return database
    if address := _parse_s3_address("source.path", text):
        return address
    path = (base / Path(value).expanduser()).absolute()
    if _SCHEME.match(text) or (has_password(text) and not path.exists()):
        raise RecmillError(
            "source.path is an address of a kind that cannot be read.\nGive a path, postgresql://USER@HOST/DATABASE "
            "without the password, s3://BUCKET/PREFIX or an https:// URL."
        )
    return path


def resolve_table(key: str, value: str | Path) -> str:
    """Return a setting such as source.items. A relative path stays so, as it starts from the source."""
    text = str(value)
    if not text or is_query(text):
        return text
    if address := _parse_s3_address(key, text):
        return address
    if _SCHEME.match(text):
        raise RecmillError(
            f"{key} is an address of a kind that cannot be read.\nGive a path or s3://BUCKET/PREFIX. For a database, "
            f"put its URL in source.path, and a table's name or a query in {key}."
        )
    return str(Path(value).expanduser())


def _parse_s3_address(key: str, text: str) -> str | None:
    # Spark's users know the same addresses as s3a://.
    if not (match := re.fullmatch(r"s3a?://(.*)", text, re.IGNORECASE | re.DOTALL)):
        return None
    if not re.match(r"[\w.-]+(/|$)", match[1]) or re.search(r"\?\w+=", match[1]):
        raise RecmillError(
            f"{key} is not of the form s3://BUCKET/PREFIX.\nLeave keys and options out of it, and set "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL in the environment."
        )
    return S3 + match[1]
