"""The plots, with the controls for their time range, and beside them the processes or a range's totals."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtCore import Signal
from PySide6.QtGui import QKeySequence, QPalette, QPixmap, QShowEvent
from PySide6.QtWidgets import QHBoxLayout, QWidget

from gpuscope.gui.pages.monitor.plot_data import SUMMARY_ROWS, LiveData, Reader, RecordedData
from gpuscope.gui.pages.monitor.processes import ProcessPanel
from gpuscope.gui.services.context import Context
from gpuscope.gui.widgets.controls import add_action, combo_box
from gpuscope.gui.widgets.layouts import STRETCH, FixedLine, column, on_screen, row
from gpuscope.gui.widgets.sensor_plots.curves import Band
from gpuscope.gui.widgets.sensor_plots.grid import KEYS_HELP, PlotGrid
from gpuscope.gui.widgets.sensor_plots.timeline import SPANS_S, Timeline
from gpuscope.gui.widgets.text import Label, button, plain_tip
from gpuscope.model.recording import Recording, Summary, Track
from gpuscope.reports.blocks import Cell
from gpuscope.reports.devices import secondary_readings

if TYPE_CHECKING:
    from gpuscope.gui.pages.monitor.range_panel import RangePanel
    from gpuscope.monitor.range_diagnosis import RangeDiagnosis

_SPAN_NAMES = ("1 minute", "5 minutes", "15 minutes", "1 hour", "6 hours", "1 day", "3 days", "1 week")
_REDRAWS_PER_SPAN = 600
_SIDE_CHARACTERS = 30
_SHADES = {"": "Grey bar", "warning": "Amber", "error": "Red"}


class RangeSummary(NamedTuple):
    verdict: "RangeDiagnosis"
    summary: Summary
    figures: dict[str, Cell]


class PlotsTab(QWidget):
    summarized = Signal()
    """The figures of the selection, or of the open recording, have come or gone."""
    saved = Signal(str)
    sensors_requested = Signal()

    def __init__(self, context: Context, span_s: float, chosen: dict[str, list[str]]) -> None:
        super().__init__()
        self._context, self._feed = context, context.feed
        self.timeline = Timeline()
        self.timeline.follow(span_s)
        self.live_span_s = self.timeline.span_s
        self.live = LiveData(context, self.timeline, self.redraw)
        self.data: LiveData | RecordedData = self.live
        self.summary: RangeSummary | None = None
        self.is_summarizing = False
        """`summary` is then still that of the range or the device before."""
        self._request_id = 0
        self._drawn_at = 0.0
        self.grid = PlotGrid(self.timeline, chosen)
        self.status = Label(role="small", tone="muted", elide=True)
        status = FixedLine(self.status, QPalette.ColorRole.Window)
        self.processes = ProcessPanel(context)
        plots = column(self._controls(), self.grid, spacing=8, grow=self.grid)
        self._both = row(plots, self.processes, spacing=8, grow=plots)
        column(self._both, status, on=self, spacing=8, grow=self._both)
        self.processes.setFixedWidth(self.fontMetrics().horizontalAdvance("0") * _SIDE_CHARACTERS)
        self._show_side(has_range=False)
        self.timeline.moved.connect(self._moved)
        self.timeline.cursor_moved.connect(self._show_status)
        self.timeline.selected.connect(self._summarize)
        self.grid.rearranged.connect(self.redraw)
        self._feed.updated.connect(self._advance)
        for signal in (self._feed.selected, self._feed.configured, self._feed.devices_changed):
            signal.connect(self._summarize)
        self._moved()

    @cached_property
    def panel(self) -> "RangePanel":
        """Made when there is first a range, so that the page opens without it."""
        from gpuscope.gui.pages.monitor.range_panel import RangePanel

        panel = RangePanel(self._context, self._reader, self._picture)
        panel.setFixedWidth(self.processes.maximumWidth())
        panel.hide()
        panel.saved.connect(self.saved)
        panel.sensors_requested.connect(self.sensors_requested)
        self._both.addWidget(panel)
        return panel

    def open_recording(self, recording: Recording | None, phases: Sequence[Band] = ()) -> None:
        """None goes back to the live devices."""
        self.data = RecordedData(self._context, recording, phases) if recording else self.live
        self.summary = None
        self.tracks.clear()
        if isinstance(self.data, RecordedData) and recording:
            self.tracks.addItems([f"{track.device.title}: {track.device.short_name}" for track in recording.tracks])
            self.tracks.setCurrentIndex(list(recording.tracks).index(self.data.track))
            self.timeline.fit(recording.start, recording.end, has_clock=recording.has_clock)
        else:
            self.timeline.follow(self.live_span_s)
            self.timeline.select(None)

    def redraw(self, *, routine: bool = False) -> None:
        if self.isVisible() and (scene := self.data.scene()):
            scene.stats = self.summary.summary.metrics if self.summary else {}
            self._drawn_at = self.timeline.now
            self.grid.draw(scene, staggered=routine and len(scene.tracks) > 1)
            self._show_status()

    def showEvent(self, event: QShowEvent) -> None:
        self.timeline.now = time.time()
        self.redraw()

    def _controls(self) -> QHBoxLayout:
        timeline = self.timeline
        self.spans = combo_box("Time range", dict(zip(SPANS_S, _SPAN_NAMES, strict=True)))
        self.spans.setToolTip(
            plain_tip(f"Turn the wheel over a plot to zoom, and drag with Shift to move. {KEYS_HELP}")
        )
        self.spans.activated.connect(lambda place: timeline.show(SPANS_S[place], timeline.end))
        self.tracks = combo_box("Device of the recording")
        self.tracks.setMinimumWidth(120)
        self.tracks.activated.connect(self._choose_track)
        self.earlier = button("Earlier", lambda: timeline.pan(-0.5), flat=True)
        self.later = button("Later", lambda: timeline.pan(0.5), flat=True)
        self.present = button("Now", lambda: timeline.show(timeline.span_s, None), flat=True)
        self.whole = button("Show all", lambda: timeline.show(float("inf"), None), flat=True)
        self.select = button("Select all in view", self._toggle_selection, flat=True)
        self.select.setToolTip(plain_tip("Or drag across a plot, for a range's minimum, mean, maximum and energy."))
        add_action(self, "Select all that the plots show", QKeySequence.StandardKey.SelectAll, self._select_all)
        moves = (self.earlier, self.later, self.present, self.whole)
        return row(self.spans, self.tracks, *moves, STRETCH, self.select, spacing=4)

    def _select_all(self) -> None:
        self.timeline.select((self.timeline.left, self.timeline.right))

    def _toggle_selection(self) -> None:
        self.timeline.select(None if self.timeline.selection else (self.timeline.left, self.timeline.right))

    def _choose_track(self, place: int) -> None:
        if isinstance(self.data, RecordedData):
            self.data.track = self.data.recording.tracks[place]
            self._summarize()

    def _moved(self) -> None:
        timeline, live = self.timeline, self.data is self.live
        if live:
            self.live_span_s = timeline.span_s
            self.spans.setCurrentIndex(min(range(len(SPANS_S)), key=lambda n: abs(SPANS_S[n] - timeline.span_s)))
        first, last = timeline.bounds or (0.0, float("inf"))
        self.spans.setVisible(live)
        self.tracks.setVisible(not live)
        self.present.setVisible(live and timeline.end is not None)
        self.whole.setVisible(not live and timeline.span_s < last - first)
        self.earlier.setEnabled(timeline.left > first + 1e-3)
        self.later.setEnabled(timeline.end is not None and timeline.end < last)
        self.redraw()

    def _advance(self) -> None:
        timeline = self.timeline
        if self.data is not self.live or not on_screen(self):
            return
        timeline.now = time.time()
        due = timeline.now - self._drawn_at >= timeline.span_s / _REDRAWS_PER_SPAN
        if due and timeline.end is None and not self.grid.drawing:
            self.redraw(routine=True)
        elif self.live.device and (reading := self._feed.readings.get(self.live.device.id)):
            self.grid.show_readouts(reading.sample)
            self._show_status()

    def _show_status(self) -> None:
        """The line under the plots: what is under the crosshair, or else the readings that have no card."""
        timeline, cursor, device = self.timeline, self.timeline.cursor, self.data.device
        bands = [band for band in self.grid.bands if cursor is None or band.start <= cursor <= band.end]
        causes = {band.label: band.tone for band in bands if band.kind in ("throttling", "xid")}
        parts = [f"{_SHADES[tone]}: {label}" for label, tone in sorted(causes.items(), key=lambda cause: not cause[1])]
        if cursor is not None:
            parts = [timeline.time_text(cursor), *(band.label for band in bands if band.label not in causes), *parts]
        elif self.data is self.live and device and (reading := self._feed.readings.get(device.id)):
            carded = [card.name for card in self.grid.cards if card.isVisible()]
            timed = ["Grey: timed work"] if any(band.kind == "phase" and band.opacity for band in bands) else []
            parts = [*parts, *timed, *secondary_readings(reading, self._feed.preferences.units, carded)]
        self.status.setText("  ·  ".join(parts))

    def summarized_range(self) -> tuple[float, float] | None:
        """The selection, or else all of the open recording."""
        return self.timeline.selection or self.timeline.bounds

    def _reader(self) -> Reader:
        return self.data.reader(*self.summarized_range() or (self.timeline.left, self.timeline.right))

    def _front(self, recording: Recording, device_id: str) -> Track | None:
        return next((track for track in recording.tracks if track.device.id == device_id), None)

    def _picture(self, recording: Recording) -> QPixmap:
        from gpuscope.gui.widgets.sensor_plots.png import picture

        device, phases = self.data.device, [band for band in self.grid.bands if band.kind != "throttling"]
        front = (device and self._front(recording, device.id)) or recording.busiest()
        return picture(recording, front, self._feed.preferences.units, self.grid.chosen, phases)

    def _summarize(self) -> None:
        self._request_id += 1
        request_id, device, preferences, home = (
            self._request_id,
            self.data.device,
            self._feed.preferences,
            self._context.home,
        )
        self.select.setText("Clear the selection" if self.timeline.selection else "Select all in view")
        self.is_summarizing = self.summarized_range() is not None and device is not None
        if not self.is_summarizing or device is None:
            self.summary = None
            self._show_side(has_range=False)
            self.redraw()
            self.summarized.emit()
            return
        read = self._reader()

        def work() -> RangeSummary | None:
            from gpuscope.monitor.range_diagnosis import diagnose_range
            from gpuscope.reports.ranges import totals
            from gpuscope.store.prices import load_prices

            track = self._front(read(SUMMARY_ROWS), device.id)
            if track is None:
                return None
            figures = totals(track, preferences, load_prices(home).currency)
            return RangeSummary(diagnose_range(track, preferences.units), track.summary(), figures)

        self._context.background(
            work, lambda summary: self._show_summary(summary) if request_id == self._request_id else None
        )

    def _show_summary(self, summary: RangeSummary | None) -> None:
        self.summary, self.is_summarizing = summary, False
        start, end = map(self.timeline.time_text, self.summarized_range() or (0, 0))
        sentence = "There are no readings." if summary is None else summary.verdict.sentence
        if summary and self.data is not self.live:
            sentence = summary.verdict.breakdown  # The page's headline has the sentence.
        elif summary:
            sentence = f"{sentence}\n\n{summary.verdict.diagnosis.advice}".strip()
        heading = "Selection" if self.timeline.selection else "Whole recording"
        self.panel.show_figures(heading, f"{start} to {end}", sentence, summary.figures if summary else {})
        self._show_side(has_range=True)
        self.redraw()
        self.summarized.emit()

    def _show_side(self, *, has_range: bool) -> None:
        """A range takes the place of the processes, which are those of now. A CPU and a replay have none."""
        device = self.data.device
        has_processes = not has_range and device is not None and device.kind == "gpu" and not device.replay
        # Hiding comes first, so that the plots are never laid out beside both.
        if not has_range and "panel" in vars(self):
            self.panel.hide()
        self.processes.setVisible(has_processes)
        if has_range:
            self.panel.show()
