"""Real servers on loopback, and waiting for them."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [held.getsockname()[1] for held in sockets]
    for held in sockets:
        held.close()
    return ports


def eventually(probe, seconds=180, every=0.05):
    """The first answer that is true."""
    deadline = time.monotonic() + seconds
    while not (answer := probe()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(every)
    return answer


@contextmanager
def running(command, log=None, env=None, **options):
    """In a process group of its own, all of which is killed at the end."""

    def accept_ctrl_c():
        # A shell starts a background job with it ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with open(log or os.devnull, "w") as output:  # noqa: PTH123
        options = {"stdout": output, "stderr": output, "env": os.environ | (env or {})} | options
        with subprocess.Popen([*map(str, command)], preexec_fn=accept_ctrl_c, process_group=0, **options) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
