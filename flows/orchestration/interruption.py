"""Ctrl-C for the threads that run stages, which it would not reach by itself."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager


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
