"""Creating a new SQLite database for Prefect's server, several times as fast as the server does it.

The server runs over a hundred migrations through an asynchronous driver, which passes each of their 9,000 statements
between threads. The same migrations are run here on a plain connection to a database in memory.
"""

import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import sqlalchemy
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from prefect.server.database import provide_database_interface
from sqlalchemy.exc import SAWarning


def missing_database() -> Path | None:
    """Return the file of the server's database if that is SQLite and does not exist yet."""
    url = sqlalchemy.make_url(provide_database_interface().database_config.connection_url)
    if url.get_backend_name() != "sqlite" or url.query or url.database in (None, "", ":memory:"):
        return None
    file = Path(str(url.database))
    return None if file.exists() else file


def create_database(file: Path) -> None:
    """Write the empty database that the installed Prefect's migrations give."""
    database = provide_database_interface()
    scripts = ScriptDirectory(database.orm.versions_dir, version_locations=[database.orm.versions_dir])
    # The metadata says how constraints are named, and later migrations find them by those names.
    options = {"target_metadata": database.Base.metadata, "transactional_ddl": True}
    with closing(sqlite3.connect(":memory:")) as in_memory, warnings.catch_warnings():
        # Prefect ignores this too. Its migrations make those indexes again by hand.
        warnings.filterwarnings("ignore", "Skipped unsupported reflection of expression-based index", SAWarning)
        with sqlalchemy.create_engine("sqlite://", creator=lambda: in_memory).connect() as connection:
            context = MigrationContext.configure(connection, opts=options)
            with Operations.context(context), context.begin_transaction():
                for script in reversed(list(scripts.walk_revisions())):
                    script.module.upgrade()
                context.stamp(scripts, "head")
        with closing(sqlite3.connect(file)) as on_disk:
            in_memory.backup(on_disk)
