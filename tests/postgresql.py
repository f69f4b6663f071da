"""A real PostgreSQL server on loopback, which asks for a password."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.servers import eventually, free_ports, running

PASSWORD = "Tr0ub4dor-and-3"


def execute(database, *statements):
    """Run statements, each in its own transaction, and return the last one's rows."""
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(database, autocommit=True) as connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def server():
    """Yield the URL of a new server, without a database's name."""
    # Debian keeps the server's programs off the PATH.
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb:
        pytest.skip("needs PostgreSQL's initdb on PATH: micromamba install -c conda-forge postgresql")
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's own temporary folders.
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as name:
        folder, [port] = Path(name), free_ports(1)
        (folder / "password").write_text(PASSWORD)
        for path in (folder, folder / "password") if owner else ():
            shutil.chown(path, **owner)
        options = ["--username=shop", "--pwfile=password", "--auth=scram-sha-256", "--no-locale", "--encoding=UTF8"]
        subprocess.run([initdb, "--no-sync", *options, "data"], cwd=folder, check=True, capture_output=True, **owner)
        # The zone is not UTC, so that a time which is read in the server's zone comes out wrong.
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "timezone=Asia/Tokyo"]
        command = [Path(initdb).with_name("postgres"), "-D", "data", "-p", port, *(f"--{line}" for line in settings)]
        with running(command, folder / "log", cwd=folder, **owner) as process:

            def is_ready():
                assert process.poll() is None, (folder / "log").read_text()
                return "ready to accept connections" in (folder / "log").read_text()

            eventually(is_ready)
            try:
                yield f"postgresql://shop@127.0.0.1:{port}"
            finally:
                # Its workers have process groups of their own, and only the server can free its shared memory.
                process.send_signal(signal.SIGQUIT)
                process.wait()


def new_database(server_url):
    """Create an empty database, and return its URL."""
    name = f"test_{uuid.uuid4().hex[:8]}"
    execute(f"{server_url}/postgres", f"CREATE DATABASE {name}")
    return f"{server_url}/{name}"
