"""The database that recmill creates for the embedded server is the one that Prefect would create."""

import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from flows.runtime.prefect_settings import NO_TELEMETRY

BY_RECMILL = """
from flows.runtime.prefect_database import create_database, missing_database
create_database(missing_database())
assert missing_database() is None
"""
BY_PREFECT = """
import asyncio
from prefect.server.database import provide_database_interface
asyncio.run(provide_database_interface().create_db())
"""


def created(program, home):
    """Return the new database's statements, each as its sorted words, since the order of constraints is by chance."""
    home.mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    subprocess.run([sys.executable, "-c", program], env=environment | NO_TELEMETRY | {"PREFECT_HOME": home}, check=True)
    with closing(sqlite3.connect(home / "prefect.db")) as database:
        dump = "\0".join(database.iterdump())
    # The default work pool's row has a random id and the time of its creation.
    dump = re.sub(r"'[0-9a-f-]{36}'|'\d{4}-\d\d-\d\d [\d:.]+'", "?", dump)
    return sorted(sorted(re.findall(r"[^\s,]+", statement)) for statement in dump.split("\0"))


@pytest.mark.processes
def test_the_tables_indexes_and_rows_are_those_of_prefects_own_migrations(tmp_path):
    ours = created(BY_RECMILL, tmp_path / "recmill")
    assert any({"CREATE", "TABLE", "state_type"} <= set(statement) for statement in ours)
    assert ours == created(BY_PREFECT, tmp_path / "prefect")
