"""A Prefect server on loopback that ends with the process that started it, however that one ends.

Prefect's own embedded server outlives a parent that is killed.
"""

import atexit
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from flows.runtime.prefect_settings import bypass_proxy_for_loopback
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.locks import locked, locked_if_free
from pipeline.store.size_limit import process_size_limit

HOST = "127.0.0.1"
STARTUP_SECONDS, STOP_SECONDS = 300, 10
# The server's process prints its address, or this and the reason why it cannot listen.
_REFUSED = "refused: "


@contextmanager
def connect_to_server(ui_port: int | None = None) -> Iterator[bool]:
    """Use the server at PREFECT_API_URL, or else start one, and yield whether it is this process's own.

    With `ui_port`, a server that is started has the UI and the scheduler.
    """
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

    bypass_proxy_for_loopback()
    settings = get_current_settings()
    with ExitStack() as stack:
        if settings.api.url:
            with get_client(sync_client=True) as client:
                if error := client.api_healthcheck():
                    raise RecmillError(
                        f"The Prefect server at PREFECT_API_URL does not answer ({error}).\n"
                        "Start it, or unset the variable to use a local one."
                    )
        elif ui_port is None:
            log.info("Starting Prefect's embedded server (--no-prefect does without it)")
            stack.enter_context(temporary_settings({PREFECT_API_URL: f"{_start_server(settings.home, 0, False)}/api"}))
        else:
            if not stack.enter_context(locked_if_free(settings.home / "scheduler.lock")):
                raise RecmillError(
                    f"Another schedule has a server running on {settings.home}.\n"
                    f"Share it: set PREFECT_API_URL to its address, which by default is http://{HOST}:4200/api."
                )
            address = _start_server(settings.home, ui_port, True)
            log.info("Prefect's UI is at %s", address)
            stack.enter_context(temporary_settings({PREFECT_API_URL: f"{address}/api"}))
        yield not settings.api.url


def _start_server(home: Path, port: int, has_ui: bool) -> str:
    """Start the server, wait until it answers, and return its address."""
    import httpx

    log_file = home / "server.log"
    environment = {
        "PREFECT_SERVER_UI_ENABLED": str(has_ui),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        # Only automations need blocks, and registering them takes seconds.
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(has_ui),
        "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": str(has_ui),
    }
    with (
        locked(home / "start.lock", "Prefect's database"),
        _guard_database_creation(home),
        log_file.open("ab") as output,
    ):
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(port), *(["ui"] if has_ui else [])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            env=os.environ | environment,
            # It must outlast a Ctrl-C, or Prefect would go on trying to send it the run's last events.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        # Prefect sends those events when the interpreter ends, before this is called.
        atexit.register(_stop, process)
        assert process.stdout
        with process.stdout:
            answers = (line.decode().strip() for line in process.stdout)
            # A hook of the interpreter's may print something first.
            address = next((line for line in answers if line.startswith(("http://", _REFUSED))), "")
        if address.startswith(_REFUSED):
            raise RecmillError(
                f"Port {port} cannot be used ({address.removeprefix(_REFUSED)}).\n"
                "Choose another --port, or set PREFECT_API_URL if a Prefect server is running there."
            )
        try:
            httpx.get(f"{address}/api/health", timeout=STARTUP_SECONDS, trust_env=False).raise_for_status()
        except httpx.HTTPError:
            remedy = f"Check that {home} can be written and has room"
            if (limit := process_size_limit()) is not None:
                remedy = f"{home / 'prefect.db'} may not grow beyond {limit:,} bytes. Raise that limit with ulimit -f"
            raise RecmillError(
                f"Prefect's server did not start. {log_file} may say why.\n{remedy}, or add --no-prefect."
            ) from None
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


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()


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

    def end_with_parent() -> None:
        # The system closes the parent's end of the pipe even after SIGKILL.
        os.read(parent, 1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(create_app(ephemeral=not has_ui, final=True), log_level="error", lifespan="on")
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    _serve(int(sys.argv[1]), has_ui=len(sys.argv) > 2)
