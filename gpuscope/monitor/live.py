"""Monitoring as a whole, for the window and the command line alike: samples in; diagnoses, alerts and history out."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from gpuscope.devices.source import Source
from gpuscope.model.devices import Device, Problem, Sample
from gpuscope.model.events import Event
from gpuscope.model.sensors import SampleRow, is_late, next_row
from gpuscope.monitor.alerts import Alert, Alerts
from gpuscope.monitor.diagnoser import Diagnoser
from gpuscope.monitor.diagnosis import Diagnosis
from gpuscope.monitor.history_writer import HistoryWriter
from gpuscope.monitor.notifications import Notifier
from gpuscope.monitor.preferences import Preferences
from gpuscope.monitor.sampler import Sampler
from gpuscope.monitor.stragglers import COMPARED, WINDOW_S, Straggler, find_straggler, job_of

_START_TIMEOUT_S = 5.0
_FIRST_RATE_S = 0.25
_BURST_WATCH_S = 2.0


class Reading(NamedTuple):
    device: Device
    sample: Sample
    diagnosis: Diagnosis


class _DeviceState:
    def __init__(self, device: Device, preferences: Preferences) -> None:
        self.row: SampleRow | None = None
        self.diagnoser = Diagnoser(device, preferences.units)
        self.alerts = Alerts(device)
        self.lock = threading.Lock()


class Monitor:
    """`on_row` is called on the sampler's threads. With `notifies`, alerts also go to the notification URLs."""

    def __init__(
        self,
        sources: Iterable[Source],
        preferences: Preferences,
        history_writer: HistoryWriter | None = None,
        on_row: Callable[[Device, SampleRow], None] | None = None,
        *,
        notifies: bool = False,
    ) -> None:
        self.preferences = preferences
        self.history_writer = history_writer
        self.sampler = Sampler(sources, preferences.interval_s, self.add_sample)
        self.on_row = on_row
        self.on_events: Callable[[], None] | None = None
        """Called, on any thread, when `new_events` has more."""
        self._notifies, self._notifier = notifies, Notifier(preferences.notify)
        self._states: dict[str, _DeviceState] = {}
        self._events: deque[Alert] = deque(maxlen=1000)
        self._straggler_ids: set[str] = set()

    def start(self) -> None:
        """Returns when each device has had the two readings that rates need, or is overdue."""
        self.sampler.start()
        if self.sampler.wait_for(0, _START_TIMEOUT_S):
            time.sleep(_FIRST_RATE_S)
        self.sampler.read_now(1.0)

    def resume(self) -> None:
        """Starts the sampler without waiting for it. The time for which it was stopped is a gap, however short."""
        for state in list(self._states.values()):
            with state.lock:
                state.row = None
        self.sampler.start()

    def close(self) -> None:
        self.sampler.stop()
        if self.history_writer:
            self.history_writer.close()
        self._notifier.close()

    def configure(self, preferences: Preferences) -> None:
        self.preferences = preferences
        self._notifier.configure(preferences.notify)
        if preferences.interval_s != self.sampler.interval_s:
            self.sampler.interval_s = preferences.interval_s
        if self.history_writer:
            self.history_writer.limit_mb = preferences.history_mb

    def add_sample(self, device: Device, sample: Sample) -> None:
        state, preferences = self._state_of(device), self.preferences
        with state.lock:
            # A card that was asleep when it was listed has its limits only now.
            state.diagnoser.device = state.alerts.device = device
            if state.row and sample.time == state.row.time and sample.is_live:
                return  # A remote source had nothing newer.
            row = state.row = next_row(sample, state.row, preferences.interval_s)
            watched_s = 0.0 if is_late(row.seconds, preferences.interval_s) else row.seconds
            if row.values:
                state.diagnoser.units = preferences.units
                state.diagnoser.add(row.time, row.values, after_gap=not watched_s)
                if self.on_row:
                    self.on_row(device, row)
            if device.replay:
                return
            if row.values and self.history_writer and preferences.history:
                self.history_writer.add(device, row)
            self._add_events(state.alerts.check(sample, watched_s, preferences))

    def readings(self) -> list[Reading]:
        """The latest of each device that has been read."""
        found = []
        for device in self.sampler.devices():
            if sample := self.sampler.latest(device):
                state = self._state_of(device)
                if sample.state == "stale":
                    with state.lock:
                        self._add_events(state.alerts.check_lost(sample, time.time(), self.preferences))
                found.append(Reading(device, sample, _condition(sample) or state.diagnoser.shown))
        return self._with_stragglers(found)

    def snapshot(self) -> list[Reading]:
        """For a single look. A GPU that seems idle while a job holds it may be between bursts, so it is watched."""
        paused = {
            device.id
            for device, sample, diagnosis in self.readings()
            if diagnosis.kind == "idle" and any(not process.draws for process in sample.processes or ())
        }
        end = time.monotonic() + _BURST_WATCH_S
        while paused and time.monotonic() < end:
            time.sleep(_FIRST_RATE_S)
            self.sampler.read_now(1.0)
        return [
            self._overall(each) if each.device.id in paused and each.diagnosis.kind != "straggler" else each
            for each in self.readings()
        ]

    def ticks(self, duration_s: float | None = None) -> Iterator[list[Reading]]:
        """The readings now, and then at each tick of the sampler."""
        end = None if duration_s is None else time.monotonic() + duration_s
        while True:
            yield self.readings()
            tick = self.sampler.next_tick()
            if end is not None and tick > end:
                time.sleep(max(end - time.monotonic(), 0))
                return
            self.sampler.wait_for(tick, tick - time.monotonic() + 0.8 * self.sampler.interval_s)
            if (early_s := tick - time.monotonic()) > 0:
                time.sleep(early_s)

    def add_event(self, event: Event) -> None:
        """Lists and notifies an event that was noticed elsewhere. On any thread."""
        self._add_events([(event, True)])

    def new_events(self) -> list[Alert]:
        """Those since the last call, each with whether to notify."""
        return [self._events.popleft() for _ in range(len(self._events))]

    def problems(self) -> list[Problem]:
        of_history = (self.history_writer.problem, self.history_writer.notice) if self.history_writer else ()
        history = [Problem("history_error", text) for text in of_history if text]
        return [*self.sampler.problems(), *history, *self._notifier.problems()]

    def _with_stragglers(self, readings: list[Reading]) -> list[Reading]:
        if sum(reading.device.kind == "gpu" for reading in readings) < 2:
            return readings
        jobs: dict[tuple[str, str, str | None], list[Device]] = defaultdict(list)
        for device, sample, _ in readings:
            if device.kind == "gpu" and sample.state == "ok":
                jobs[device.host, device.name, job_of(sample)].append(device)
        found: dict[str, Straggler] = {}
        for (*_, job), devices in jobs.items():
            gpus = [(device, self._recent(device)) for device in devices if len(devices) > 1]
            units = self.preferences.units
            if straggler := find_straggler(gpus, units, one_job=job is not None, current=self._straggler_ids):
                found |= dict.fromkeys((device.id for device in devices), straggler)
        self._straggler_ids = {straggler.device.id for straggler in found.values()}
        return [
            Reading(device, sample, found[device.id].applied(device, own) if device.id in found else own)
            for device, sample, own in readings
        ]

    def _recent(self, device: Device) -> dict[str, float]:
        state = self._state_of(device)
        with state.lock:
            return state.diagnoser.recent(COMPARED, WINDOW_S)

    def _overall(self, reading: Reading) -> Reading:
        state = self._state_of(reading.device)
        with state.lock:
            return reading._replace(diagnosis=_condition(reading.sample) or state.diagnoser.overall())

    def _state_of(self, device: Device) -> _DeviceState:
        found = self._states.get(device.id)
        return found or self._states.setdefault(device.id, _DeviceState(device, self.preferences))

    def _add_events(self, events: list[Alert]) -> None:
        self._events.extend(events)
        for event, notify in events:
            if self.history_writer:
                self.history_writer.add_event(event)
            if notify and self._notifies:
                self._notifier.send(event)
        if events and (on_events := self.on_events):
            on_events()


def worst_first(readings: Iterable[Reading]) -> list[Reading]:
    """GPUs in trouble, and then the rest in their own order."""
    return sorted(readings, key=lambda reading: -reading.diagnosis.severity if reading.device.kind == "gpu" else 0)


def _condition(sample: Sample) -> Diagnosis | None:
    """The diagnosis of a device that is broken, which no reading of its work may hide, or that was not read."""
    if sample.state == "ok" and sample.sleep == "suspended":
        return Diagnosis("asleep", "it has powered down, and reading its sensors would wake it")
    if sample.state == "ok" and sample.sleep:
        return Diagnosis("idle", "it is not being read for a few seconds, so that it can go to sleep")
    if sample.state == "ok":
        return None
    if sample.state == "faulty":
        return Diagnosis("faulty", sample.fault_evidence, "".join(fault.advice for fault in sample.faults[:1]))
    if any(value is not None for value in sample.metrics.values()):
        evidence = f"these readings are from {time.strftime('%H:%M:%S', time.localtime(sample.time))}"
        return Diagnosis(sample.state, evidence, "If this lasts, the driver or the connection has hung.")
    return Diagnosis(sample.state, "it gives no readings", sample.unavailable.get("utilization_pct", ""))
