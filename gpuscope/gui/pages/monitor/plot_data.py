"""The data that the plots show: the live devices with their history, or a recording."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gpuscope.errors import GpuScopeError
from gpuscope.gui.services.context import Context
from gpuscope.gui.services.feed import RECENT_S, RunPhase
from gpuscope.gui.widgets.sensor_plots.curves import Band
from gpuscope.gui.widgets.sensor_plots.grid import Scene, recording_scene
from gpuscope.gui.widgets.sensor_plots.timeline import Timeline
from gpuscope.model.devices import Device, Xid
from gpuscope.model.recording import Recording, Track
from gpuscope.spec.benchmarks import benchmarks

Reader = Callable[[int], Recording]
"""Reads the range in at most so many rows per device, on a background thread."""
SUMMARY_ROWS = 4000
_PLOTTED_ROWS = 3000
_MAX_BEHIND = 15


def _bands(phases: Iterable[RunPhase]) -> list[Band]:
    """One for each benchmark from its start to its end, and one for each phase. Only timed work is shaded."""
    spans: list[Band] = []
    parts = []
    for phase in phases:
        title = benchmarks()[phase.benchmark].title
        if spans and (spans[-1].label, spans[-1].end) == (title, phase.start):
            spans[-1] = spans[-1]._replace(end=phase.end)
        else:
            spans.append(Band(phase.start, phase.end, title, "muted", 0, "benchmark"))
        parts.append(Band(phase.start, phase.end, phase.name, "muted", 0.14 * phase.timed, "phase"))
    return [*spans, *parts]


def _xid_band(xid: Xid) -> Band:
    return Band(xid.time, xid.time, f"Xid {xid.code}", "error", 1, "xid")


class LiveData:
    """The selected device, with the other GPUs of its host behind it. `loaded` is called when history has come."""

    def __init__(self, context: Context, timeline: Timeline, loaded: Callable[[], None]) -> None:
        self._context, self._feed, self._timeline, self._loaded = context, context.feed, timeline, loaded
        self._history: dict[str, Track] = {}
        self._wanted: object = None
        self._asked_at = -math.inf
        self.loading = False

    @property
    def device(self) -> Device | None:
        return self._feed.device

    def scene(self) -> Scene | None:
        feed, timeline, front = self._feed, self._timeline, self.device
        if front is None:
            return None
        behind = [device for device in self._same_host(front) if device.kind == front.kind and device.id != front.id]
        devices = [*behind[:_MAX_BEHIND], front]
        self._load(devices)
        tracks = []
        for device in devices:
            history = self._history.get(device.id)
            since = float(history.time[-1]) + 1e-3 if history else -math.inf
            tracks.append([*([history] if history else []), feed.recent(device, since)])
        in_view = (p for p in feed.phases if p.end > timeline.left and p.start < timeline.right)
        phases = _bands(phase for phase in in_view if front.id in phase.device_ids)
        reading = feed.readings.get(front.id)
        xids = reading.sample.xids if reading else ()
        phases += [_xid_band(xid) for xid in xids if timeline.left < xid.time <= timeline.right]
        colors = [feed.color(device) for device in devices]
        return Scene(front, tracks, colors, feed.preferences.units, reading and reading.sample, phases)

    def reader(self, start: float, end: float) -> Reader:
        recent = [self._feed.recent(device) for device in (self._same_host(self.device) if self.device else ())]
        name = (
            f"Replay of {self._feed.replay.name}"
            if self._feed.replay and recent and recent[0].device.replay
            else "History"
        )
        return lambda most_rows: Recording(name, self._feed.read_range(recent, start, end, most_rows))

    def _same_host(self, front: Device) -> list[Device]:
        return [device for device in self._feed.listed if (device.host, device.replay) == (front.host, front.replay)]

    def _load(self, devices: list[Device]) -> None:
        timeline = self._timeline
        wanted = (timeline.span_s, timeline.end, frozenset(device.id for device in devices))
        # What came since the last load is in memory for only so long.
        age_s = abs(time.time() - self._asked_at)
        outrun = timeline.end is None and timeline.span_s > RECENT_S and age_s > RECENT_S / 2
        if self.loading or (wanted == self._wanted and not outrun):
            return
        self._wanted, self._asked_at, self.loading = wanted, time.time(), True
        start, end = timeline.left - timeline.span_s / 20, timeline.right + timeline.span_s / 20
        self._context.background(
            lambda: self._feed.read_history(devices, start, end, _PLOTTED_ROWS), self._arrive, self._fail
        )

    def _arrive(self, recording: Recording) -> None:
        self._history, self.loading = {track.device.id: track for track in recording.tracks}, False
        self._loaded()

    def _fail(self, error: GpuScopeError) -> None:
        self.loading = False
        if self._timeline.end is not None or self._timeline.span_s > RECENT_S:
            self._context.notify(f"History cannot be shown. {error}", "warning")


class RecordedData:
    def __init__(self, context: Context, recording: Recording, phases: Sequence[Band] = ()) -> None:
        self.recording = recording
        self._phases = phases
        self.track = recording.busiest()
        self._feed = context.feed

    @property
    def device(self) -> Device:
        return self.track.device

    def scene(self) -> Scene:
        return replace(recording_scene(self.recording, self.track, self._feed.preferences.units), phases=self._phases)

    def reader(self, start: float, end: float) -> Reader:
        return lambda _: self.recording.between(start, end)
