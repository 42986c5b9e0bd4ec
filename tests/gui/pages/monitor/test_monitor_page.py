import csv
import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from types import SimpleNamespace as Record

import numpy as np
import pytest
from msgspec.structs import replace
from PySide6.QtCore import QEvent, QObject, QPoint, Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QApplication, QSystemTrayIcon

from gpuscope.bench.events import Step
from gpuscope.devices.local import local_source
from gpuscope.gui.pages.monitor import processes
from gpuscope.gui.pages.monitor.page import MonitorPage
from gpuscope.gui.shell import tray
from gpuscope.gui.shell.dialogs.settings import SettingsDialog
from gpuscope.model.sensors import SampleRow
from gpuscope.monitor.preferences import SECTION, Preferences
from gpuscope.store.history import History
from gpuscope.store.settings import Settings
from tests.fake_nvml import FAULTS, GIB, FakeNvml, error, geforce, h100, process
from tests.made_readings import rows

DAY = 86_400


@pytest.fixture
def nvml():
    return FakeNvml(h100("starved"), geforce("copy"))


@pytest.fixture
def source(nvml, home, monkeypatch):
    monkeypatch.setattr("gpuscope.devices.machine.is_local", lambda pid: pid != 7)
    monkeypatch.setattr("gpuscope.gui.services.feed._MAX_REST_S", 0.3)
    Settings(home).save(SECTION, Preferences(interval_s=0.1, electricity_per_kwh=0.5))
    return local_source(nvml)


@pytest.fixture
def page(qtbot, window, context):
    page = window.pages.open("monitor")
    qtbot.waitUntil(
        lambda: context.feed.monitor.sampler.found and len(context.feed.readings) == len(context.feed.listed)
    )
    qtbot.waitUntil(lambda: len(context.feed.recent(context.feed.device).time) > 2)
    return page


def readouts(page):
    return {card.name: card.readout.text() for card in page.plots.grid.cards if card.isVisible()}


def said(page):
    return f"{page.headline.title.text()}. {page.headline.evidence.text()}"


def texts(card):
    return [[cell.text for cell in row] for row in card.view.table.rows]


def test_it_opens_on_why_the_training_is_slow_and_what_to_try(page):
    assert said(page) == "Probably waiting on the CPU. The GPU has work only 25% of the time."
    assert "gpuscope profile" in page.headline.advice.text()
    assert len(readouts(page)) == 6
    assert (readouts(page)["power_w"], readouts(page)["memory_used_bytes"]) == ("265 / 700 W", "8.86 / 79.6 GiB")


def test_with_several_gpus_the_plots_are_drawn_in_turns_and_all_keep_moving(qtbot, page):
    grid = page.plots.grid

    def points():
        return np.array([sum(len(x) for x, _, _ in card.plot.lines[-1:]) for card in grid.cards])

    qtbot.waitUntil(lambda: not grid.drawing)
    for card in grid.cards:
        card.plot.lines = ()
    page.plots.redraw(routine=True)
    assert grid.drawing and np.count_nonzero(points()) == 1
    qtbot.waitUntil(lambda: bool(points().all()))
    before = points()
    qtbot.waitUntil(lambda: bool((points() > before).all()))


def test_minimized_it_draws_nothing_and_is_up_to_date_the_moment_it_is_restored(qtbot, window, context, page, nvml):
    power = next(card for card in page.plots.grid.cards if card.name == "power_w")
    window.showMinimized()
    qtbot.waitUntil(lambda: not (context.tasks.busy or page.plots.grid.drawing))
    lines, gpu = power.plot.lines, context.feed.device
    nvml.gpus[0].draw(432)
    qtbot.waitUntil(lambda: context.feed.readings[gpu.id].sample.metrics["power_w"] == 432)
    nvml.gpus[0].lost = True
    qtbot.waitUntil(lambda: context.feed.readings[gpu.id].sample.state == "lost")
    assert power.plot.lines is lines and said(page).startswith("Probably waiting")
    window.showNormal()
    assert 432 in power.plot.lines[-1][1] and power.readout.text() == "–"
    assert said(page) == "Lost. It gives no readings."


def test_new_readouts_do_not_lay_the_page_out_again(page):
    class Requests(QObject):
        count = 0

        def eventFilter(self, watched, event):
            self.count += event.type() == QEvent.Type.LayoutRequest
            return False

    for _ in range(12):  # A request climbs one parent at each turn.
        QApplication.sendPostedEvents()
    page.tabs.installEventFilter(requests := Requests())
    page.plots.grid.cards[0].readout.setText("1%")
    page.plots.status.setText("Fan 2%")
    for _ in range(12):
        QApplication.sendPostedEvents()
    assert requests.count == 0


def test_the_evidence_has_just_the_lines_that_it_needs(qtbot, window, context, page):
    context.feed.set_paused(True)
    evidence, line = page.headline.evidence, page.headline.evidence.fontMetrics().height()
    for words, width in ((2, 1024), (2, 1280), (150, 1280), (150, 1024), (2, 1024), (2, 1280)):
        window.resize(width, 800)
        page.headline.show_state(None, "Busy", "word " * words)
        qtbot.waitUntil(lambda: evidence.height() == evidence.heightForWidth(evidence.width()))
        assert (evidence.height() > 2 * line) == (words > 2)


def test_the_window_opens_without_the_libraries_of_other_pages_and_commands():
    program = "import sys, gpuscope.cli.main, gpuscope.gui.shell.app, gpuscope.gui.pages.monitor.page\n"
    program += "print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"pyqtgraph", "rich", "jinja2", "httpx", "gpuscope.planner", "gpuscope.bench.runner"} & set(loaded)


def test_the_rail_chooses_a_device_from_the_keyboard(qtbot, window, page):
    qtbot.keyClick(window.devices, Qt.Key.Key_Down)
    assert said(page).startswith("Probably memory-bandwidth-bound")
    assert "inferred" in page.headline.advice.text()
    qtbot.waitUntil(lambda: readouts(page).get("fan_pct") == "30%")


def test_a_lost_gpu_is_told_once(qtbot, window, context, page, nvml):
    preferences = context.feed.preferences
    at_once = replace(preferences.alerts, lost=replace(preferences.alerts.lost, duration_s=0))
    context.feed.configure(replace(preferences, alerts=at_once))
    nvml.gpus[1].lost = True
    qtbot.waitUntil(lambda: said(page).startswith("GPU 1: Lost") and bool(context.feed.events), timeout=30_000)
    assert (window.notices.texts, page.problem_banner.isVisible()) == ([], False)


def test_the_headline_leads_with_a_faulty_gpu_whose_readings_are_still_shown(qtbot, context, page, nvml):
    FAULTS["xid_48"](nvml.gpus[1])
    qtbot.waitUntil(lambda: said(page).startswith("GPU 1: Faulty"), timeout=30_000)
    assert (page.headline.device.text(), page.headline.title.property("tone")) == ("RTX 4090", "error")
    assert "Reset the GPU" in page.headline.advice.text()
    assert "GPU 0. Probably waiting on the CPU" in page.selected_line.text()
    page.show_worse.click()
    assert (context.feed.device.index, said(page)[:6], page.show_worse.isVisible()) == (1, "Faulty", False)
    qtbot.waitUntil(lambda: readouts(page)["power_w"].startswith("506"))
    qtbot.waitUntil(lambda: page.plots.status.text().startswith("Red: Xid 48"))


@pytest.mark.parametrize("nvml", [FakeNvml(init_error=error("LibraryNotFound"))])
def test_with_no_driver_it_names_the_cause_shows_the_cpu_and_offers_a_marked_replay(qtbot, page, context):
    assert "No NVIDIA driver" in page.problem_banner.label.text()
    assert context.feed.device.kind == "cpu"
    page.problem_banner.button.click()
    qtbot.waitUntil(lambda: readouts(page).get("power_w", "").endswith("/ 700 W"))
    assert "not this machine's hardware" in page.mode_banner.label.text()
    context.feed.history_writer.flush()
    assert [track.device.id for track in context.feed.history_writer.history.read(0, time.time()).tracks] == ["cpu"]
    page.mode_banner.button.click()
    assert (context.feed.device.kind, page.mode_banner.isVisible()) == ("cpu", False)


@pytest.mark.parametrize("nvml", [FakeNvml(init_error=error("DriverNotLoaded"))])
def test_a_driver_that_fails_is_trouble_and_leads_to_the_doctor(qtbot, page, context, monkeypatch):
    asked = []
    monkeypatch.setattr(context.navigation, "run_doctor", asked.append)
    assert page.problem_banner.property("tone") == "warning"
    page.problem_banner.button.click()
    assert asked == [""]


def test_a_call_that_hangs_freezes_neither_the_window_nor_the_other_gpu(qtbot, page, context, nvml):
    released = threading.Event()
    nvml.gpus[0].answers["Temperature"] = lambda _: released.wait() and 43
    nvml.gpus[1].draw(333)
    try:
        qtbot.waitUntil(lambda: said(page).startswith("Not answering"), timeout=20_000)
        assert readouts(page)["power_w"] == "265 / 700 W"
        assert page.plots.grid.cards[0].readout.property("tone") == "muted"
        assert context.feed.readings[nvml.gpus[1].uuid].sample.metrics["power_w"] == 333
    finally:
        released.set()


def test_pause_releases_the_driver_unless_a_benchmark_needs_it(qtbot, page, context, nvml):
    page.pause.click()
    qtbot.waitUntil(lambda: nvml.sessions == 0)
    assert said(page).startswith("Paused.")
    for phase, timed in (("Warming up", False), ("Generating", True)):
        context.feed.on_step(Step("LLM inference: batch 1", "llm", phase, timed, (nvml.gpus[0].uuid,), 0.5, 10))
    qtbot.waitUntil(lambda: nvml.sessions == 1 and len(page.plots.grid.bands) == 3)
    shaded = [(band.label, band.opacity > 0) for band in page.plots.grid.bands]
    assert shaded == [("LLM inference", False), ("Warming up", False), ("Generating", True)]
    assert not page.pause.isEnabled()


def test_a_week_shows_its_peak_and_its_gaps_and_a_selection_sums_it_up(qtbot, page, context, home):
    start, plots = time.time() - 5 * DAY, page.plots
    made = rows(start, 3600, 10, watts=500) + rows(start + DAY, 3600, 10, watts=500)
    made[100] = SampleRow(*made[100][:3], made[0].values | {"power_w": 769})
    with closing(History(home)) as history:
        history.add([(context.feed.device, made)])
        history.thin(time.time(), 10**9)
    plots.spans.activated.emit(plots.spans.findText("1 week"))
    power = next(card for card in plots.grid.cards if card.name == "power_w")

    def drawn():
        return power.plot.lines[-1][1]

    qtbot.waitUntil(lambda: 769 in drawn())
    assert np.isnan(drawn()).sum() == 2
    plot = power.plot
    qtbot.mousePress(plot, Qt.MouseButton.LeftButton, pos=QPoint(plot.area.left() + 2, 50))
    qtbot.mouseRelease(plot, Qt.MouseButton.LeftButton, pos=QPoint(plot.width() * 3 // 4, 50))
    qtbot.waitUntil(plots.panel.isVisible)
    assert [value.text() for value in plots.panel.values.values()] == ["2 h", "1.00 kWh", "0.500 USD", "0 s"]
    assert power.figures.text() == "min 500 · mean 500 · max 769"
    plots.panel.buttons[0].click()
    tab = page.show_tab("Sensors")
    assert ["Power", "500 W", "500 W", "769 W"] in texts(tab.sensors)
    assert tab.span.text().endswith("with 2 h of readings.") and not tab.reset.isVisible()
    tab.clear.click()
    assert ["Power", *["265 W"] * 4] in texts(tab.sensors) and tab.reset.isVisible()


def test_the_keyboard_zooms_points_and_selects(qtbot, page):
    grid, timeline = page.plots.grid, page.plots.timeline
    qtbot.keyClick(grid, Qt.Key.Key_Minus)
    assert page.plots.spans.currentText() == "5 minutes"
    qtbot.keyClick(grid, Qt.Key.Key_Left, Qt.KeyboardModifier.ShiftModifier)
    assert timeline.selection[1] - timeline.selection[0] == pytest.approx(5)
    qtbot.waitUntil(page.plots.panel.isVisible)
    assert "waiting on the CPU" in page.plots.panel.sentence.text()
    qtbot.keyClick(grid, Qt.Key.Key_Escape)
    assert (timeline.selection, page.plots.panel.isVisible()) == (None, False)


def test_a_range_is_exported_with_each_reading_once(qtbot, page, context, tmp_path):
    # The plots, whose range is selected, are drawn less often than readings come.
    qtbot.waitUntil(lambda: len(context.feed.recent(context.feed.device).time) > 12)
    context.feed.history_writer.flush()
    page.plots.select.click()
    for name in ("range.csv", "range.png"):
        page.plots.panel.export(tmp_path / name)
        qtbot.waitUntil((tmp_path / name).exists)
    with (tmp_path / "range.csv").open(encoding="utf-8-sig") as file:
        times = [row["time"] for row in csv.DictReader(file) if row["power_w"] == "265"]
    assert len(times) == len(set(times)) > 1
    assert QImage(str(tmp_path / "range.png")).width() >= 1440


def test_saved_ranges_are_opened_and_overlaid(qtbot, window, page):
    page.plots.select.click()
    for name in ("<i>Before</i>", "After"):
        with qtbot.waitSignal(page.plots.panel.saved):
            page.plots.panel.save(name)
    tab = window.pages.open("recordings")
    qtbot.waitUntil(lambda: len(tab.view.table.rows) == 2)
    tab.view.selectAll()
    tab.overlay.click()
    qtbot.waitUntil(tab.report.isVisible)
    window.context.navigation.open_recording("<i>Before</i>")
    qtbot.waitUntil(lambda: readouts(page).get("power_w") == "mean 506 W")
    assert "“<i>Before</i>”" in page.mode_banner.label.text()
    assert said(page).startswith("Probably memory-bandwidth-bound")
    assert ["Power", *["506 W"] * 3] in texts(page.show_tab("Sensors").sensors)


def test_the_overview_has_every_device_and_details_can_be_copied(page, nvml):
    assert [row[3] for row in texts(page.show_tab("All devices").card)] == ["265 / 700", "506 / 700", "–"]
    page.show_tab("Details").copy.click()
    copied = QApplication.clipboard().text()
    assert f"UUID: {nvml.gpus[0].uuid}\n" in copied
    assert "Power: 265 / 700 W\n" in copied


def test_ending_a_process_asks_first(qtbot, page, nvml, monkeypatch):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        nvml.gpus[0].answers["ComputeRunningProcesses"] = [process(child.pid)]
        tab = page.show_tab("Processes")
        qtbot.waitUntil(lambda: bool(texts(tab.card)))
        assert texts(tab.card)[0][3].endswith("-c input()")
        tab.card.view.selectAll()
        monkeypatch.setattr(processes, "confirm", lambda *_: False)
        tab.buttons.end.click()
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(0.2)
        monkeypatch.setattr(processes, "confirm", lambda *_: True)
        tab.buttons.end.click()
        assert child.wait(20) != 0


def test_processes_stand_beside_the_plots_and_the_chosen_one_is_profiled(qtbot, window, page, nvml, monkeypatch):
    attached, panel = [], page.plots.processes
    monkeypatch.setattr("gpuscope.gui.pages.profile.launcher.Launcher.attach", lambda _, pid: attached.append(pid))
    window.resize(1024, 640)
    assert (panel.note.text(), panel.buttons.end.isEnabled()) == ("None is listed.", False)
    with subprocess.Popen([sys.executable, "-m", "json.tool"], stdin=subprocess.PIPE) as child:
        nvml.gpus[0].answers["ComputeRunningProcesses"] = [process(7, 2 * GIB), process(child.pid, 5 * GIB)]
        qtbot.waitUntil(lambda: [row[:2] for row in panel.rows] == [("json.tool", "5.00 GiB"), ("PID 7", "2.00 GiB")])
        assert panel.isVisible() and page.plots.grid.isVisible() and window.size().toTuple() == (1024, 640)
        panel.buttons.profile.click()
        assert attached == [child.pid] and window.pages.is_open("profile")
        window.pages.open("monitor")
        child.kill()
    nvml.gpus[0].answers["ComputeRunningProcesses"] = [process(os.getpid()), process(7, 2 * GIB)]
    qtbot.waitUntil(lambda: [each.pid for each in panel.processes] == [7, os.getpid()])
    assert (panel.list.currentRow(), panel.buttons.end.isEnabled()) == (-1, False)
    panel.list.setCurrentRow(0)
    assert not panel.buttons.end.isEnabled()
    panel.list.setCurrentRow(1)
    assert panel.buttons.end.isEnabled()


def test_sensors_keep_a_peak_that_came_while_minimized_until_they_are_reset(qtbot, window, context, page, nvml):
    def draw(watts):
        nvml.gpus[0].draw(watts)
        qtbot.waitUntil(lambda: context.feed.readings[nvml.gpus[0].uuid].sample.metrics["power_w"] == watts)

    def power():
        return next(row[1:] for row in texts(tab.sensors) if row[0] == "Power")

    window.showMinimized()
    draw(650)
    draw(333)
    window.showNormal()
    tab = page.show_tab("Sensors")
    current, low, mean, high = power()
    assert (current, low, high) == ("333 W", "265 W", "650 W") and 265 < int(mean[:3]) < 650
    tab.copy.click()
    assert f"Power\t333 W\t265 W\t{mean}\t650 W\n" in QApplication.clipboard().text()
    tab.reset.click()
    qtbot.waitUntil(lambda: power() == ["333 W"] * 4)


@pytest.mark.parametrize(
    ("reasons", "title", "tone", "marked"),
    [(0x4, "Power-limited", "", 2), (0x88, "Hardware slowdown", "error", 6), (0x40, "Too hot", "error", 6)],
)
def test_the_power_limit_is_calm_and_a_fault_is_not(qtbot, page, nvml, reasons, title, tone, marked):
    nvml.gpus[0].answers.update(CurrentClocksEventReasons=reasons, UtilizationRates=Record(gpu=99, memory=31))
    qtbot.waitUntil(lambda: page.headline.title.text() == title, timeout=30_000)
    page.plots.redraw()
    tones = [{band.tone for band in card.plot._bands} for card in page.plots.grid.cards]
    assert page.headline.title.property("tone") == tone
    assert [each for each in tones if each] == [{tone}] * marked


def test_an_alert_notifies_once_and_stays_in_the_event_list(qtbot, window, page, context, nvml):
    notices = []
    context.notified.connect(lambda text, *_: notices.append(text))
    nvml.gpus[1].xids.append(92)
    qtbot.waitUntil(lambda: bool(notices))
    context.feed.history_writer.flush()
    window.notices.banners[0].button.click()
    tab = page.show_tab("Events")
    qtbot.waitUntil(lambda: not context.tasks.busy)
    assert notices == ["GPU 1 (RTX 4090). The driver reported Xid 92 (a high rate of single-bit ECC errors)."]
    assert [row[1] for row in texts(tab.card)] == ["GPU 1 (RTX 4090)"]


def test_settings_take_effect_at_once_and_are_stored(qtbot, window, page, context):
    dialog = SettingsDialog(context, window)
    dialog.interval.setValue(2.5)
    dialog.temperature.setCurrentIndex(1)
    assert dialog.alerts["temperature"].threshold.text() == "185 °F"
    Settings(context.home).save(SECTION, Preferences(history_mb=99), only=["history_mb"])  # Another instance.
    dialog.electricity.edit.setText("1.599")
    dialog.accept()
    assert "could be 1599 or 1.599" in dialog.problem.text()
    dialog.electricity.edit.setText("0,40")
    dialog.accept()
    stored = Preferences.load(context.settings)
    assert (stored.history_mb, stored.electricity_per_kwh) == (99, 0.4)
    assert (context.feed.monitor.sampler.interval_s, stored.interval_s) == (2.5, 2.5)
    assert stored.alerts == Preferences().alerts
    qtbot.waitUntil(lambda: readouts(page)["temperature_c"] == "109 °F")


def test_the_layout_and_the_small_view_are_remembered(qtbot, window, page, context):
    page.plots.timeline.zoom(-2)
    page.plots.grid.cards[5].picked.emit("pcie_rx_gb_per_s")
    window.tray.small.trigger()
    assert window.tray.small_view.windowFlags() & Qt.WindowType.WindowStaysOnTopHint
    context.close()
    again = MonitorPage(context)
    qtbot.addWidget(again)
    assert (again.plots.timeline.span_s, again.plots.grid.chosen["gpu"][5]) == (900, "pcie_rx_gb_per_s")
    assert context.settings.load("small_view", tray.SmallViewLayout).shown


@pytest.fixture
def system_tray(monkeypatch):
    monkeypatch.setattr(QSystemTrayIcon, "isSystemTrayAvailable", lambda: True)


@pytest.mark.qt_log_ignore("No such signal .*systemTrayWindowChanged", extend=True)
def test_the_tray_icon_has_the_diagnosis_and_brings_the_window_back(qtbot, system_tray, window, page):
    icon = window.tray.icon
    qtbot.waitUntil(lambda: "GPU 0: 25%, Probably waiting on the CPU" in icon.toolTip())
    window.hide()
    icon.activated.emit(QSystemTrayIcon.ActivationReason.Trigger)
    assert window.isVisible()


def test_a_history_that_cannot_be_written_says_so_and_monitoring_goes_on(qtbot, page, context, nvml):
    with context.feed.history_writer.history.database.read() as connection:
        connection.execute("PRAGMA max_page_count = 1")
    for row in rows(time.time() - DAY, 500):
        context.feed.history_writer.add(replace(context.feed.device, id="other"), row)
    context.feed.history_writer.flush()
    nvml.gpus[0].draw(333)
    qtbot.waitUntil(lambda: readouts(page)["power_w"] == "333 / 700 W")
    assert "History has stopped" in page.problem_banner.label.text()
