"""The live feed: the monitor's samples and events, brought onto the GUI thread a few times per second at most."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from gpuscope.bench.events import Step
from gpuscope.devices.replay import ReplaySource
from gpuscope.devices.source import Source
from gpuscope.errors import FileError
from gpuscope.gui.widgets.theme import theme
from gpuscope.model.devices import Device
from gpuscope.model.events import Event
from gpuscope.model.recording import Recording, Track
from gpuscope.model.running_stats import RunningStats
from gpuscope.model.sensors import SampleRow
from gpuscope.model.track_buffer import TrackBuffer, joined
from gpuscope.monitor.history_writer import HistoryWriter
from gpuscope.monitor.live import Monitor, Reading
from gpuscope.monitor.preferences import Preferences
from gpuscope.store.settings import Settings

RECENT_S = 660.0
"""How much is kept in memory. Anything older comes from history."""
_MIN_REFRESH_S, _MAX_REFRESH_S, _READ_TIME_S = 0.24, 1.1, 0.07
_MAX_REST_S = 4.0
_FIRST_RATES_MS = 300
_STARTING_S = 2.0
_SLOT_S = 0.002
_MOST_WAITING_ROWS = 100


@dataclass
class RunPhase:
    start: float
    end: float
    benchmark: str
    name: str
    timed: bool
    device_ids: Sequence[str]


class Feed(QObject):
    """Sampling starts when it is made."""

    devices_changed = Signal()
    updated = Signal()
    selected = Signal()
    configured = Signal()
    """The preferences, the pause or the replay changed."""
    event_raised = Signal(object, bool)
    """An Event, and whether to notify."""
    _events_waiting = Signal()

    def __init__(self, home: Path, settings: Settings, source: Source) -> None:
        super().__init__()
        self.source = source
        self.readings: dict[str, Reading] = {}
        self.listed: list[Device] = []
        """Every device, those of a replay among them."""
        self.lists_this_machine = False
        """Whether `listed` has all of this machine's devices yet. The CPU comes before a slow driver's GPUs."""
        self.phases: deque[RunPhase] = deque(maxlen=2000)
        self.events: deque[Event] = deque(maxlen=1000)
        self.replay: ReplaySource | None = None
        self.benchmarking = False
        self.watchers: list[Callable[[], bool]] = []
        """Each says whether it needs every reading. While all say no, the feed rests: it refreshes every few seconds,
        and at once for an event. Sampling, diagnosis, alerts and history go on at every tick."""
        self._is_resting = False
        self._chosen: str | None = None
        self._series: dict[str, TrackBuffer] = {}
        self._stats: dict[str, RunningStats] = defaultdict(RunningStats)
        self._arrivals: deque[tuple[Device, SampleRow]] = deque(maxlen=100_000)
        preferences = Preferences.load(settings)
        self.history_writer = HistoryWriter(home, preferences.history_mb)
        self.monitor = Monitor([source], preferences, self.history_writer, self.add_row, notifies=True)
        self._timer = QTimer(self, singleShot=True, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self.refresh)
        self._events_waiting.connect(self._wake_soon, Qt.ConnectionType.QueuedConnection)
        self.monitor.on_events = self._events_waiting.emit
        self._start()

    @property
    def preferences(self) -> Preferences:
        return self.monitor.preferences

    @property
    def paused(self) -> bool:
        return not self.monitor.sampler.running

    @property
    def device(self) -> Device | None:
        """The one that the user chose, or else the first GPU, which on a laptop may be a remote host's."""
        return min(self.listed, key=lambda device: (device.id != self._chosen, device.kind != "gpu"), default=None)

    def devices(self) -> list[Device]:
        """The devices that are not replayed."""
        return [device for device in self.monitor.sampler.devices() if not device.replay]

    def select(self, device_id: str) -> None:
        if device_id != self._chosen:
            self._chosen = device_id
            self.selected.emit()

    def color(self, device: Device) -> str:
        """A GPU has its number's colour on every host."""
        if device.kind == "cpu":
            gpus = any(other.kind == "gpu" for other in self.listed)
            return theme().colors.muted if gpus else theme().series(0)
        return theme().series(device.index or 0)

    def add_source(self, source: Source) -> None:
        self.monitor.sampler.add(source)
        self._timer.start(100)

    def remove_source(self, source: Source) -> None:
        self.monitor.sampler.remove(source)
        self.refresh()

    def play(self, recording: Recording | None) -> None:
        """Begins a replay, in place of any other. None ends it."""
        if self.replay:
            self.remove_source(self.replay)
        self.replay = ReplaySource(recording) if recording else None
        if self.replay and recording:
            self._chosen = self.replay.devices()[list(recording.tracks).index(recording.busiest())].id
            self.set_paused(False)
            self.add_source(self.replay)
        self.configured.emit()

    def configure(self, preferences: Preferences) -> None:
        self.monitor.configure(preferences)
        self.configured.emit()
        self.refresh()

    def set_paused(self, paused: bool) -> None:
        """Pausing releases the driver, so that a laptop's GPU can sleep. A benchmark needs it, and so prevents it."""
        if paused == self.paused or (paused and self.benchmarking):
            return
        if paused:
            self.monitor.sampler.stop(wait_s=0)
        else:
            self._start()
        self.configured.emit()
        self.refresh()

    def on_step(self, step: Step) -> None:
        now, last = time.time(), self.phases[-1] if self.benchmarking and self.phases else None
        if not self.benchmarking:
            self.benchmarking = True
            self.set_paused(False)
            self.configured.emit()
        if last and (last.benchmark, last.name, last.timed) == (step.benchmark, step.phase, step.timed):
            return
        if last:
            last.end = now
        self.phases.append(RunPhase(now, math.inf, step.benchmark, step.phase, step.timed, step.device_ids))

    def on_run_ended(self) -> None:
        if self.benchmarking:
            self.benchmarking = False
            self.phases[-1].end = time.time()
            self.configured.emit()

    def recent(self, device: Device, since: float = -math.inf) -> Track:
        self._take_arrivals()
        return (self._series.get(device.id) or TrackBuffer(device)).track(since)

    def stats(self, device: Device) -> RunningStats:
        """Since the window opened, or since `reset_stats`. A host that drops and comes back keeps them."""
        self._take_arrivals()
        return self._stats[device.id]

    def reset_stats(self) -> None:
        self._take_arrivals()
        self._stats.clear()

    def read_history(self, devices: Sequence[Device], start: float, end: float, most_rows: int) -> Recording:
        """History as it is on disk. For a background thread."""
        return self.history_writer.history.read(start, end, [device.id for device in devices], most_rows)

    def read_range(self, recent: Sequence[Track], start: float, end: float, most_rows: int) -> list[Track]:
        """A range, from `recent` as far as that goes and from history before it. For a background thread."""
        tracks = []
        for track in recent:
            begins = float(track.time[0]) if len(track.time) else math.inf
            parts = [track.between(start, end)]
            if start < begins:
                # Without its history file, the range is still what was seen since the start.
                with suppress(FileError):
                    # Up to and with the row before the first in memory, and never that one too.
                    until = min(end, begins - max(float(track.seconds[:1].sum()) - _SLOT_S, _SLOT_S))
                    parts[:0] = self.read_history([track.device], start, until, most_rows).tracks
            if any(len(part.time) for part in parts):
                tracks.append(joined(parts))
        return tracks

    def add_row(self, device: Device, row: SampleRow) -> None:
        """On any thread. The row is shown at the next `refresh`."""
        self._arrivals.append((device, row))

    def refresh(self) -> None:
        if len(self._arrivals) >= _MOST_WAITING_ROWS:
            self._take_arrivals()
        self.lists_this_machine = self.monitor.sampler.has_listed(self.source)
        self.readings = {reading.device.id: reading for reading in self.monitor.readings()}
        listed = sorted(self.monitor.sampler.devices(), key=lambda device: not device.replay)
        if listed != self.listed:
            self.listed = listed
            self._take_arrivals()
            self._series = {device.id: self._series[device.id] for device in listed if device.id in self._series}
            self.devices_changed.emit()
        for event, notify in self.monitor.new_events():
            self.events.append(event)
            self.event_raised.emit(event, notify)
        self.updated.emit()
        is_wanted = self.benchmarking or not self.watchers or any(is_watching() for is_watching in self.watchers)
        self._is_resting = not (is_wanted or self.paused)
        if not self.paused:
            self._timer.start(round(1000 * max(self._delay_s(), self._rest_s())))

    def wake(self) -> None:
        """For a watcher that may have begun to need the readings."""
        if self._is_resting:
            self.refresh()

    def close(self) -> None:
        self._is_resting, self.monitor.on_events = False, None
        self._timer.stop()
        self.monitor.close()

    def _take_arrivals(self) -> None:
        """Put off until the rows are wanted: while nothing is drawn, a batch costs far less than a row at each tick."""
        for _ in range(len(self._arrivals)):
            device, row = self._arrivals.popleft()
            if device.id not in self._series:
                self._series[device.id] = TrackBuffer(device, RECENT_S)
            self._series[device.id].add(row)
            self._stats[device.id].add(row)

    def _start(self) -> None:
        self.monitor.resume()
        self._started_at = time.monotonic()
        self._timer.start(20)
        QTimer.singleShot(_FIRST_RATES_MS, self, self._read_again)

    def _read_again(self) -> None:
        """Rates need a second reading, which at a long interval would be long in coming."""
        if not self.paused:
            self.monitor.sampler.read_now(0)
            self._timer.start(round(1000 * _READ_TIME_S))

    def _wake_soon(self) -> None:
        """An event comes just before the reading that caused it."""
        if self._is_resting:
            self._is_resting = False
            self._timer.start(round(1000 * _READ_TIME_S))

    def _rest_s(self) -> float:
        """A device that hangs sends no event, so a rest ends when one could be stale."""
        return min(self.monitor.sampler.next_stale() - time.monotonic(), _MAX_REST_S) if self._is_resting else 0

    def _delay_s(self) -> float:
        """Until just after the next readings are in."""
        sampler = self.monitor.sampler
        incomplete = len(self.readings) < len(self.listed) or not sampler.found
        if incomplete and time.monotonic() - self._started_at < _STARTING_S:
            return _READ_TIME_S
        if incomplete or sampler.interval_s <= _MIN_REFRESH_S:
            return _MIN_REFRESH_S
        return min(max(sampler.next_tick() - time.monotonic(), 0) + _READ_TIME_S, _MAX_REFRESH_S)
