import gc
import random
import tempfile
import threading

import psutil
import pytest
from PySide6.QtCore import QObject

from gpuscope.gui.services.background import collect_garbage_on_this_thread
from tests.gui.conftest import nothing_leaks  # noqa: F401
from tests.scripted_worker import stand_in
from tests.strain.rounds import held, start_and_cancel


def test_rounds_of_start_and_cancel_leave_nothing_behind(window, tmp_path, monkeypatch):
    stand_in(monkeypatch.setattr)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    chance = random.Random(1)
    test_servers = len(psutil.Process().children(recursive=True))
    start_and_cancel(window, 3, chance)
    before = held(window)
    caught = start_and_cancel(window, 15, chance)
    assert held(window) == before
    assert (before["processes"], before["scratch folders"]) == (test_servers, 0)
    assert caught.keys() >= {"Before the first step", "Measuring"}


@pytest.fixture
def owner(qapp):
    yield QObject()
    gc.enable()
    gc.unfreeze()


def test_garbage_is_collected_on_the_windows_thread_whichever_allocates(qtbot, owner, monkeypatch):
    class Cycle:
        def __del__(self):
            collected_on.append(threading.current_thread())

    def allocate():
        garbage = Cycle()
        garbage.itself = garbage
        del garbage
        return [[] for _ in range(10_000)]

    monkeypatch.setattr("gpuscope.gui.services.background._COLLECTION_S", 1)
    collected_on = []
    collect_garbage_on_this_thread(owner)
    thread = threading.Thread(target=allocate)
    thread.start()
    thread.join()
    qtbot.waitUntil(lambda: bool(collected_on))
    assert collected_on == [threading.main_thread()]
