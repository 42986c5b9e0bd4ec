"""What the window leaves out to save CPU, and that nobody can tell."""

import subprocess
import sys
import threading
import time
from types import SimpleNamespace as Record

import pytest
from PySide6.QtWidgets import QApplication, QSystemTrayIcon

from gpuscope.devices.local import local_source
from gpuscope.gui.services import feed as feed_module
from gpuscope.gui.shell import device_list
from gpuscope.monitor.preferences import SECTION, AlertRule, AlertRules, Preferences
from gpuscope.store.settings import Settings
from tests.fake_nvml import FakeNvml, h100


@pytest.fixture
def nvml():
    return FakeNvml(h100("starved"))


@pytest.fixture
def source(nvml, home):
    Settings(home).save(SECTION, Preferences(interval_s=0.1, alerts=AlertRules(lost=AlertRule(0, 0))))
    return local_source(nvml)


@pytest.fixture
def feed(qtbot, window, context, monkeypatch):
    """Left to itself, it would rest for longer than any test."""
    window.pages.open("monitor")
    feed = context.feed
    qtbot.waitUntil(lambda: feed.monitor.sampler.found and len(feed.readings) == len(feed.listed))
    qtbot.wait(feed_module._FIRST_RATES_MS)
    monkeypatch.setattr(feed_module, "_MAX_REST_S", 600)
    feed.monitor.sampler._stale_after_s = 600
    return feed


def minimize(window):
    window.showMinimized()
    QApplication.processEvents()
    window.context.feed.refresh()


def watts(feed):
    return feed.readings[feed.device.id].sample.metrics["power_w"]


def test_minimized_it_samples_on_and_refreshes_for_an_alert_or_when_restored(qtbot, window, feed, nvml):
    def draw_unseen(power):
        nvml.gpus[0].draw(power)
        qtbot.waitUntil(lambda: list(feed.recent(feed.device).column("power_w")).count(power) > 4)
        assert watts(feed) != power

    minimize(window)
    draw_unseen(432)
    with qtbot.waitSignal(feed.event_raised):
        nvml.gpus[0].xids.append(92)
    assert watts(feed) == 432
    draw_unseen(333)
    window.showNormal()
    assert watts(feed) == 333


def test_a_device_that_hangs_ends_the_rest(qtbot, window, feed, nvml):
    released = threading.Event()
    feed.monitor.sampler._stale_after_s = 0.5
    minimize(window)
    nvml.gpus[0].answers["UtilizationRates"] = lambda: released.wait(30) and Record(gpu=1, memory=1)
    try:
        qtbot.waitUntil(lambda: any(event.kind == "lost" for event in feed.events))
    finally:
        released.set()


@pytest.fixture(params=["tray icon", "small view"])
def watcher(request, monkeypatch):
    monkeypatch.setattr(QSystemTrayIcon, "isSystemTrayAvailable", lambda: request.param == "tray icon")
    return request.param


@pytest.mark.qt_log_ignore("No such signal .*systemTrayWindowChanged", extend=True)
def test_whatever_still_shows_the_readings_gets_each(qtbot, watcher, window, feed, nvml):
    minimize(window)
    window.tray.small.setChecked(watcher == "small view")
    nvml.gpus[0].draw(432)
    qtbot.waitUntil(lambda: watts(feed) == 432)


def test_cards_whose_figures_alone_were_painted_look_as_if_painted_whole(qtbot, window, feed, nvml, monkeypatch):
    def on_screen():
        QApplication.processEvents()
        return window.screen().grabWindow(window.winId(), 0, 0, window.devices.width(), window.height()).toImage()

    def repainted():
        window.update()
        return on_screen()

    feed.monitor.sampler.stop()
    feed.monitor.sampler.running = True  # It is not paused, but no more readings come.
    now = time.time()
    monkeypatch.setattr(device_list, "time", Record(time=lambda: now))
    feed.refresh()
    before = repainted()
    now += 30
    feed.refresh()
    after = on_screen()
    assert before != after == repainted()
    feed.set_paused(True)
    assert after != on_screen() == repainted()


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
def test_a_signal_wakes_an_event_loop_that_has_nothing_to_do():
    program = """
import os, signal, threading
from PySide6.QtCore import QCoreApplication, QTimer
from gpuscope.gui.shell.app import _waking_for_signals
app = QCoreApplication([])
signal.signal(signal.SIGTERM, lambda *_: app.exit(7))
QTimer.singleShot(0, threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start)
with _waking_for_signals():
    os._exit(app.exec())
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60, check=False).returncode == 7
