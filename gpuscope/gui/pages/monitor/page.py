"""The Monitor page: the diagnosis, above the plots and the tables."""

from collections.abc import Callable, Iterable
from typing import cast

import msgspec
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QTabWidget, QVBoxLayout, QWidget

from gpuscope.devices.replay import h100_run
from gpuscope.gui.pages.monitor.headline import Headline
from gpuscope.gui.pages.monitor.plot_data import RecordedData
from gpuscope.gui.pages.monitor.plots_tab import PlotsTab
from gpuscope.gui.pages.monitor.processes import ProcessesTab
from gpuscope.gui.pages.monitor.table_tabs import DetailsTab, EventsTab, OverviewTab
from gpuscope.gui.services.context import Context
from gpuscope.gui.services.stores import with_store
from gpuscope.gui.widgets.card import Action, Banner
from gpuscope.gui.widgets.layouts import column, on_screen, row
from gpuscope.gui.widgets.sensor_plots.curves import Band
from gpuscope.gui.widgets.sensor_plots.timeline import SPANS_S
from gpuscope.gui.widgets.text import Label, button, literal, plain_tip
from gpuscope.model.devices import Device, Problem
from gpuscope.model.recording import Recording
from gpuscope.monitor.live import Reading, worst_first
from gpuscope.reports.blocks import Tone

_TABS = ("Plots", "Sensors", "All devices", "Processes", "Details", "Events")
_SECTION = "monitor_page"


class MonitorLayout(msgspec.Struct, frozen=True):
    tab: str = _TABS[0]
    span_s: float = SPANS_S[0]
    cards: dict[str, list[str]] = {}


class MonitorPage(QWidget):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context, self._feed = context, context.feed
        layout = self._saved = context.settings.load(_SECTION, MonitorLayout)
        self._banner_state: object = None
        self._dismissed: list[Problem] = []
        self._built: dict[str, QWidget] = {}
        self.problem_banner, self.mode_banner = Banner(), Banner(closable=False)
        self.headline = Headline()
        self._worse: Reading | None = None
        self.selected_line = Label(tone="muted", wrap=True)
        self.show_worse = button("", self._select_worse)
        self.pause = button("Pause", lambda: self._feed.set_paused(not self._feed.paused), flat=True)
        self.play = button("Play", self._play_recording, flat=True)
        self.pause.setToolTip(plain_tip("Stops sampling and releases the driver, so that a laptop's GPU can sleep."))
        self.plots = PlotsTab(context, layout.span_s, layout.cards)
        self.tabs = self._make_tabs()
        lines = column(self.headline, self.selected_line, spacing=2)
        diagnosis = row(lines, self.show_worse, spacing=8, grow=lines)
        column(self.problem_banner, self.mode_banner, diagnosis, self.tabs, on=self, spacing=8, grow=self.tabs)
        self.show_tab(layout.tab if layout.tab in _TABS else _TABS[0])
        self.problem_banner.dismissed.connect(lambda: self._dismissed.extend(self._feed.monitor.problems()))
        self.plots.saved.connect(self._on_saved)
        self.plots.sensors_requested.connect(lambda: self.show_tab("Sensors"))
        self._feed.selected.connect(self._leave_recording)
        self._feed.updated.connect(self._advance)
        for signal in (self._feed.selected, self._feed.configured, self.plots.summarized):
            signal.connect(self._show_diagnosis)
        context.navigation.recording_requested.connect(self.show_recording)
        context.navigation.replay_requested.connect(self._play)
        context.navigation.trace_requested.connect(self.open_trace)
        context.navigation.events_requested.connect(lambda: self.show_tab("Events"))
        context.closing.connect(self._remember)
        self._show_diagnosis()

    def show_tab(self, name: str) -> QWidget:
        self.tabs.setCurrentIndex(_TABS.index(name))
        return self._build(_TABS.index(name))

    def show_recording(self, name: str) -> None:
        from gpuscope.store.recordings import RecordingStore

        with_store(self._context, RecordingStore, lambda store: store.get(name), self.open_recording)

    def open_recording(self, recording: Recording | None) -> None:
        """Shows it in the plots, whether it is saved or not. None goes back to the live devices."""
        self.plots.open_recording(recording)
        self.show_tab("Plots")
        self._show_diagnosis()

    def open_trace(
        self, recording: Recording, phases: Iterable[tuple[float, float, str]], timed: tuple[float, float] | None
    ) -> None:
        """A result's readings, with its timed work selected: the wait for it to start would mislead the diagnosis."""
        self.plots.open_recording(recording, [Band(*phase, "muted", 0, "benchmark") for phase in phases])
        self.plots.timeline.select(timed)
        self.show_tab("Plots")
        self._show_diagnosis()

    def showEvent(self, event: QShowEvent) -> None:
        self._show_diagnosis()

    def _advance(self) -> None:
        if on_screen(self):
            self._show_diagnosis()

    def _make_tabs(self) -> QTabWidget:
        tabs, corner = QTabWidget(), QWidget()
        tabs.setObjectName("monitor_tabs")
        tabs.tabBar().setAccessibleName("Views of the monitor")
        for name in _TABS:
            holder = QWidget()
            column(on=holder)
            tabs.addTab(holder, name)
        row(self.play, self.pause, on=corner).setContentsMargins(0, 0, 0, 2)
        tabs.setCornerWidget(corner)
        tabs.currentChanged.connect(self._build)
        return tabs

    def _build(self, place: int) -> QWidget:
        """A tab is made when it is first shown."""
        name = _TABS[place]
        if name not in self._built:
            kinds: tuple[Callable[[Context], QWidget], ...]
            kinds = (lambda _: self.plots, self._sensors_tab, OverviewTab, ProcessesTab, DetailsTab, EventsTab)
            tab = self._built[name] = kinds[place](self._context)
            holder = self.tabs.widget(place)
            assert holder
            cast(QVBoxLayout, holder.layout()).addWidget(tab)
            tab.show()
            if isinstance(tab, OverviewTab):
                tab.opened.connect(lambda: self.open_recording(None))
        if name in _TABS[2:5]:
            self._leave_recording()
        return self._built[name]

    def _sensors_tab(self, context: Context) -> QWidget:
        from gpuscope.gui.pages.monitor.sensors_tab import SensorsTab

        return SensorsTab(context, self.plots)

    def _leave_recording(self) -> None:
        if isinstance(self.plots.data, RecordedData):
            self.plots.open_recording(None)
            self._show_diagnosis()

    def _play(self, recording: Recording | None) -> None:
        self._feed.play(recording)
        self.open_recording(None)

    def _play_recording(self) -> None:
        if isinstance(self.plots.data, RecordedData):
            self._play(self.plots.data.recording)

    def _select_worse(self) -> None:
        if self._worse:
            self._feed.select(self._worse.device.id)

    def _on_saved(self, name: str) -> None:
        self._context.notify(f"Saved the recording “{name}”.", "good", ("Open", lambda: self.show_recording(name)))

    def _show_headline(self) -> Device | None:
        """Returns the live device whose condition it has told."""
        feed, device, headline = self._feed, self.plots.data.device, self.headline
        reading = feed.readings.get(device.id) if device else None
        self._worse = None
        if isinstance(self.plots.data, RecordedData):
            if summary := self.plots.summary:
                headline.show_diagnosis(device, summary.verdict.diagnosis, summary.verdict.title)
            else:
                headline.show_state(device, "Reading it…" if self.plots.is_summarizing else "No readings here")
        elif feed.paused:
            headline.show_state(device, "Paused", "Nothing is read, and the driver is released.")
        elif reading is None:
            headline.show_state(device, "Waiting for readings")
        elif worse := _worse_gpu(feed.readings.values(), reading):
            self._worse = worse
            headline.show_diagnosis(worse.device, worse.diagnosis, f"{worse.device.title}: {worse.diagnosis.title}")
            self.selected_line.setText(f"Shown below: {reading.device.title}. {reading.diagnosis.title}.")
            self.show_worse.setText(literal(f"Show {worse.device.title}"))
            return worse.device
        else:
            headline.show_diagnosis(device, reading.diagnosis)
            return device
        return None

    def _show_diagnosis(self) -> None:
        feed, data, told = self._feed, self.plots.data, self._show_headline()
        recorded = isinstance(data, RecordedData)
        for widget in (self.selected_line, self.show_worse):
            widget.setVisible(self._worse is not None)
        self.pause.setText("Resume" if feed.paused else "Pause")
        self.pause.setEnabled(not feed.benchmarking)
        self.pause.setVisible(not recorded)
        self.play.setVisible(recorded)
        problems = [problem for problem in feed.monitor.problems() if problem not in self._dismissed]
        problems = [problem for problem in problems if not told or problem.device_id != told.id]
        if any(device.host and device.kind == "gpu" for device in feed.listed):
            # Whoever rents their GPUs need not hear at every start that their laptop has none.
            problems = [problem for problem in problems if problem.code != "no_driver" or problem.host]
        state = (problems, data, feed.replay, feed.device)
        if state != self._banner_state:
            self._banner_state = state
            self._show_banners(problems)

    def _show_banners(self, problems: list[Problem]) -> None:
        feed, data = self._feed, self.plots.data
        replaying = feed.replay if feed.device and feed.device.replay else None
        action: Action | None = None
        text = failure = ""
        if isinstance(data, RecordedData):
            recording = data.recording
            about = " ".join(
                (f"{recording.origin.capitalize()}{recording.source and ' from '}{recording.source}.", *recording.notes)
            )
            text, action = f"This is the recording “{recording.name}”. {about}", ("Back to live", self._leave_recording)
            failure = recording.failure
        elif replaying:
            text = f"This is a replay of “{replaying.name}”, not this machine's hardware."
            action = ("Stop the replay", lambda: self._play(None))
        self.mode_banner.show_message(f"{failure} {text}".strip(), "error" if failure else "", action)
        no_gpu = not any(device.kind == "gpu" for device in feed.listed)
        # To have no GPU is no trouble. A driver that fails is.
        tone: Tone = "" if no_gpu and [problem.code for problem in problems] == ["no_driver"] else "warning"
        offer: Action | None = ("Play the recorded H100 run", lambda: self._play(h100_run())) if no_gpu else None
        if failed := next((problem for problem in problems if problem.code in ("driver_error", "no_gpu")), None):
            offer = ("Run Doctor", lambda: self._context.navigation.run_doctor(failed.host))
        self.problem_banner.show_message("" if text else "\n".join(each.text for each in problems), tone, offer)

    def _remember(self) -> None:
        layout = MonitorLayout(_TABS[self.tabs.currentIndex()], self.plots.live_span_s, self.plots.grid.chosen)
        if layout != self._saved:
            self._context.remember(_SECTION, layout)


def _worse_gpu(readings: Iterable[Reading], selected: Reading) -> Reading | None:
    """The GPU in most trouble on the selected device's machine, if that is another one."""
    machine = (selected.device.host, selected.device.replay)
    gpus = (
        each for each in readings if each.device.kind == "gpu" and (each.device.host, each.device.replay) == machine
    )
    return next((each for each in worst_first(gpus) if each.diagnosis.severity > selected.diagnosis.severity), None)
