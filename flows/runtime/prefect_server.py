"""A Prefect server on loopback that ends with the process that started it, however that one ends.

Prefect's own embedded server outlives a parent that is killed.
"""

import atexit
import gc
import importlib
import os
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from uuid import UUID

from flows.runtime.prefect_settings import bypass_proxy_for_loopback
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.locks import locked, locked_if_free
from pipeline.store.size_limit import process_size_limit

HOST = "127.0.0.1"
STARTUP_SECONDS, STOP_SECONDS = 300, 10
RECORD_SECONDS, POLL_SECONDS = 60, 0.1
# The server's process prints its address, or this and the reason why it cannot listen.
_REFUSED = "refused: "
_is_embedded = ContextVar("is_embedded", default=False)


@contextmanager
def connect_to_server(ui_port: int | None = None, preload: Iterable[str] = ()) -> Iterator[bool]:
    """Use the server at PREFECT_API_URL, or else start one, and yield whether it is this process's own.

    Args:
        ui_port: If given, a server that is started listens there, and has the UI and the scheduler.
        preload: Modules that the caller will need, which are imported while a server starts.
    """
    bypass_proxy_for_loopback()
    # The server reads this variable, even if it was set after this process had imported Prefect.
    home = Path(folder).expanduser() if (folder := os.environ.get("PREFECT_HOME")) else None
    server = None
    if home and ui_port is None and not os.environ.get("PREFECT_API_URL"):
        # Both processes need seconds to import Prefect, so they do it at the same time.
        server = _ServerProcess(home, ui_port)
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

    settings = get_current_settings()
    if settings.api.url:
        # A profile or a file of settings can name a server too.
        if server:
            server.stop()
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise RecmillError(
                    f"The Prefect server at PREFECT_API_URL does not answer ({error}).\n"
                    "Start it, or unset the variable to use a local one."
                )
        yield False
        return
    home = home or settings.home
    with ExitStack() as stack:
        if ui_port is None:
            log.info("Starting Prefect's embedded server (--no-prefect does without it)")
        elif not stack.enter_context(locked_if_free(home / "scheduler.lock")):
            raise RecmillError(
                f"Another schedule has a server running on {home}.\n"
                f"Share it: set PREFECT_API_URL to its address, which by default is http://{HOST}:4200/api."
            )
        address = (server or _ServerProcess(home, ui_port)).start(preload)
        if ui_port is not None:
            log.info("Prefect's UI is at %s", address)
        stack.enter_context(temporary_settings({PREFECT_API_URL: f"{address}/api"}))
        stack.callback(_is_embedded.reset, _is_embedded.set(ui_port is None))
        yield True


def wait_until_recorded(task_run_ids: Collection[UUID]) -> None:
    """Wait until the embedded server, if it is in use, has saved the last state of each of these finished tasks.

    It takes their states from a queue in its memory, and drops what is still there when it is stopped.
    """
    if not (_is_embedded.get() and task_run_ids):
        return
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.filters import TaskRunFilter

    waiting, deadline = set(task_run_ids), time.monotonic() + RECORD_SECONDS
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            runs = client.read_task_runs(task_run_filter=TaskRunFilter.model_validate({"id": {"any_": list(waiting)}}))
            waiting -= {run.id for run in runs if run.state and run.state.is_final()}
            if not waiting:
                return
            time.sleep(POLL_SECONDS)
    log.warning("Prefect has not recorded the end of %d tasks, which its UI may show as running.", len(waiting))


class _ServerProcess:
    """A process that imports Prefect's server at once, but does not open the database before `start`."""

    def __init__(self, home: Path, ui_port: int | None) -> None:
        self._home, self._port, self._log_file = home, ui_port or 0, home / "server.log"
        has_ui = ui_port is not None
        environment = {
            "PREFECT_SERVER_UI_ENABLED": str(has_ui),
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
            # Only automations need blocks, and registering them takes seconds.
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(has_ui),
            "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": str(has_ui),
            # A library of the server's would otherwise spend its import on adding type checks to its functions.
            "PY_KEY_VALUE_DISABLE_BEARTYPE": "true",
        }
        home.mkdir(parents=True, exist_ok=True)
        with self._log_file.open("ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(self._port), *(["ui"] if has_ui else [])],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                env=os.environ | environment,
                # It must outlast a Ctrl-C, or Prefect would go on trying to send it the run's last events.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        # Prefect sends those events when the interpreter ends, before this is called.
        atexit.register(self.stop)

    def start(self, preload: Iterable[str]) -> str:
        """Let the server start, import the modules meanwhile, wait until it answers, and return its address."""
        import httpx

        address = self._read_address()
        try:
            with locked(self._home / "start.lock", "Prefect's database"), _guard_database_creation(self._home):
                assert self._process.stdin
                self._process.stdin.write(b"\n")
                for module in preload:
                    importlib.import_module(module)
                httpx.get(f"{address}/api/health", timeout=STARTUP_SECONDS, trust_env=False).raise_for_status()
        except (httpx.HTTPError, BrokenPipeError):
            self.stop()
            remedy = f"Check that {self._home} can be written and has room"
            if (limit := process_size_limit()) is not None:
                database = self._home / "prefect.db"
                remedy = f"{database} may not grow beyond {limit:,} bytes. Raise that limit with ulimit -f"
            raise RecmillError(
                f"Prefect's server did not start. {self._log_file} may say why.\n{remedy}, or add --no-prefect."
            ) from None
        return address

    def stop(self) -> None:
        """Ask the process to end, and kill it if it does not."""
        self._process.terminate()
        try:
            self._process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()

    def _read_address(self) -> str:
        assert self._process.stdout
        with self._process.stdout:
            answers = (line.decode().strip() for line in self._process.stdout)
            # A hook of the interpreter's may print something first.
            address = next((line for line in answers if line.startswith(("http://", _REFUSED))), "")
        if address.startswith(_REFUSED):
            raise RecmillError(
                f"Port {self._port} cannot be used ({address.removeprefix(_REFUSED)}).\n"
                "Choose another --port, or set PREFECT_API_URL if a Prefect server is running there."
            )
        return address


@contextmanager
def _guard_database_creation(home: Path) -> Iterator[None]:
    """Delete a database whose creation was cut short. It cannot be opened, and holds no run yet."""
    unfinished = home / "database-unfinished"
    if unfinished.exists() or not (home / "prefect.db").exists():
        unfinished.touch()
        for file in (*home.glob("prefect.db"), *home.glob("prefect.db-*"), *home.glob("memo_store.toml")):
            file.unlink()
    yield
    unfinished.unlink(missing_ok=True)


def _serve(port: int, has_ui: bool) -> None:
    # The server opens its own socket, because Windows cannot pass one to a child as a file descriptor.
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        print(f"{_REFUSED}{os.strerror(error.errno or 0)}")
        return
    address = f"http://{HOST}:{listener.getsockname()[1]}"
    print(address, flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # Or any web page that the user opens could start runs.
    os.environ["PREFECT_SERVER_CORS_ALLOWED_ORIGINS"] = address
    # On Windows, a thread that waits on standard input itself can block the loading of libraries.
    parent = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    may_start = threading.Event()

    def follow_parent() -> None:
        # The system closes the parent's end of the pipe even after SIGKILL.
        while os.read(parent, 1):
            may_start.set()
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    # Nearly all that the imports create lasts as long as the process, so the collector would walk it in vain.
    gc.disable()
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import PREFECT_API_DATABASE_MIGRATE_ON_START, temporary_settings

    app = create_app(ephemeral=not has_ui)
    may_start.wait()
    must_migrate = PREFECT_API_DATABASE_MIGRATE_ON_START.value() and not _create_missing_database()
    gc.freeze()
    gc.enable()
    with temporary_settings({PREFECT_API_DATABASE_MIGRATE_ON_START: must_migrate}):
        uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on")).run([listener])


def _create_missing_database() -> bool:
    """Create the database if there is none, and return whether it was created."""
    from flows.runtime.prefect_database import create_database, missing_database

    if (file := missing_database()) is None:
        return False
    try:
        create_database(file)
    except Exception:
        # A later Prefect may have a migration that only its own server can run.
        traceback.print_exc()
        file.unlink(missing_ok=True)
        return False
    return True


if __name__ == "__main__":
    _serve(int(sys.argv[1]), has_ui=len(sys.argv) > 2)
