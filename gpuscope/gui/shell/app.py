"""Starts the window."""

import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from PySide6.QtCore import QSocketNotifier, QTimer
from PySide6.QtWidgets import QApplication

from gpuscope import paths
from gpuscope.gui.services.background import collect_garbage_on_this_thread
from gpuscope.gui.services.context import Context
from gpuscope.gui.shell import crash
from gpuscope.gui.shell.main_window import MainWindow


def run_window(files: Sequence[Path] = ()) -> int:
    app = QApplication.instance() or QApplication(sys.argv[:1])
    app.setApplicationName("GPUScope")
    QApplication.setDesktopFileName("gpuscope")
    with crash.reporting(paths.home()) as reporter, closing(Context(paths.home())) as context:
        window = MainWindow(context)
        reporter.run_doctor = context.navigation.run_doctor
        context.closing.connect(app.exit)
        # Ctrl-C, a polite kill or a closed terminal ends it tidily and asks nothing. Under nohup it stays.
        stop_signals = [signal.SIGINT, signal.SIGTERM]
        if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            stop_signals.append(signal.SIGHUP)
        for number in stop_signals:
            signal.signal(number, lambda *_: QTimer.singleShot(0, context.close))
        collect_garbage_on_this_thread(window)
        window.show()
        if files:
            QTimer.singleShot(0, lambda: window.importer.open(files))
        with _waking_for_signals():
            return app.exec()


@contextmanager
def _waking_for_signals() -> Iterator[None]:
    """Python handles a signal only when it next runs, which in a resting window may be seconds later."""
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        notifier = QSocketNotifier(reader.fileno(), QSocketNotifier.Type.Read)
        notifier.activated.connect(lambda: reader.recv(64))
        before = signal.set_wakeup_fd(writer.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
            notifier.setEnabled(False)
