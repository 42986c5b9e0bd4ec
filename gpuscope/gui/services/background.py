"""Runs slow work on a thread, and hands its outcome back to the GUI thread."""

import functools
import gc
import itertools
import threading
from collections.abc import Callable
from typing import TypeVar

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from gpuscope.errors import GpuScopeError

Outcome = TypeVar("Outcome")
_JOIN_TIMEOUT_S = 5.0
_COLLECTION_S, _FULL_COLLECTION_S = 10, 300


class Background(QObject):
    _arrived = Signal(object)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._threads: set[threading.Thread] = set()
        self._closed = False
        self._arrived.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    @property
    def busy(self) -> bool:
        return bool(self._threads)

    def start(
        self, work: Callable[[], Outcome], done: Callable[[Outcome], object], failed: Callable[[GpuScopeError], object]
    ) -> None:
        """`failed` gets the errors meant for users. Any other is a bug: it gets a summary, and the bug is raised."""

        def attempt() -> None:
            reply: Callable[[], object]
            try:
                reply = functools.partial(done, work())
            except GpuScopeError as error:
                reply = functools.partial(failed, error)
            except Exception as bug:
                reply = functools.partial(_report_bug, failed, bug)
            if not self._closed:
                self._arrived.emit((thread, reply))

        thread = threading.Thread(target=attempt, name="background", daemon=True)
        self._threads.add(thread)
        thread.start()

    def close(self) -> None:
        """Gives running work, such as an export, a moment to finish. Its outcome is dropped."""
        self._closed = True
        while self._threads:
            self._threads.pop().join(_JOIN_TIMEOUT_S)

    def _deliver(self, arrival: tuple[threading.Thread, Callable[[], object]]) -> None:
        thread, reply = arrival
        thread.join()
        self._threads.discard(thread)
        if not self._closed:
            reply()


def collect_garbage_on_this_thread(owner: QObject) -> None:
    """Python collects on whichever thread happens to allocate, and a QObject destroyed on another can crash."""
    seconds = itertools.count(_COLLECTION_S, _COLLECTION_S)
    timer = QTimer(owner, interval=1000 * _COLLECTION_S)
    timer.timeout.connect(lambda: gc.collect(1 if next(seconds) % _FULL_COLLECTION_S else 2))
    timer.start()
    gc.disable()
    gc.freeze()  # What is loaded by now stays, and looking through it again would stall the window.


def _report_bug(failed: Callable[[GpuScopeError], object], bug: Exception) -> None:
    failed(GpuScopeError(f"That did not work, through a fault in GPUScope ({type(bug).__name__}: {bug})."))
    raise bug
