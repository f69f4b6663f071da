"""Whom Ctrl-C reaches. Left alone, that is every child process, but none of the threads that run stages."""

import ctypes
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def call_deaf_to_ctrl_c(start_process: Callable[[], object]) -> None:
    """The child inherits its starting thread's signal mask, while the main thread goes on listening."""

    def masked() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        start_process()

    thread = threading.Thread(target=masked, daemon=True)
    thread.start()
    thread.join()


class Interruption:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads: set[int] = set()
        self._happened = False

    @contextmanager
    def reaches_this_thread(self) -> Iterator[None]:
        with self._lock:
            if self._happened:
                raise KeyboardInterrupt
            self._threads.add(threading.get_ident())
        try:
            yield
        finally:
            with self._lock:
                self._threads.discard(threading.get_ident())

    def send(self) -> None:
        """Each stage unwinds as it would in the main thread, clearing its draft and releasing its lock."""
        with self._lock:
            self._happened = True
            for thread in self._threads:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt))
