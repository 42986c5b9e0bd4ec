"""Polls sources. Each device has a thread, so a call that is slow or hangs holds up no other device and no caller."""

import math
import threading
import time
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from gpuscope.devices.local import LocalSource
from gpuscope.devices.source import Depth, Source
from gpuscope.model.devices import Device, Problem, Sample
from gpuscope.model.sensors import unanswered

Listener = Callable[[Device, Sample], None]

_DISCOVERY_INTERVAL_S = 2.0
_SLOW_LISTING_S = 2.5
_NOT_ANSWERING = "The device has stopped answering."
_DRIVER_HUNG = Problem("driver_error", "A GPU driver is not answering. If this lasts, restart the machine.")


class _Polled:
    """One source, and what is known of it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.devices: list[Device] = [source.cpu] if isinstance(source, LocalSource) else []
        self.failure: Problem | None = None
        """Why its devices could not be listed."""
        self.found = False
        self.listing_since: float | None = None
        self.stop = threading.Event()
        self.thread: threading.Thread | None = None


class Sampler:
    """`listen` is called with each sample on its device's thread, and must be quick.

    A device is stale once a reading is `stale_after_s` overdue.
    """

    def __init__(
        self, sources: Iterable[Source], interval_s: float, listen: Listener | None = None, stale_after_s: float = 3.0
    ) -> None:
        self.running = False
        self.depth: Depth = "live"
        self._interval_s = interval_s
        self._listen = listen
        self._stale_after_s = stale_after_s
        self._polled = [_Polled(source) for source in sources]
        self._latest: dict[str, tuple[float, Sample | None]] = {}
        self._arrived = threading.Condition()
        self._awaited: list[Callable[[], bool]] = []
        """What each caller of `wait_for` waits for. It is woken once, and not by every device."""
        self._retimed = threading.Condition()
        self._origin = time.monotonic()

    @property
    def interval_s(self) -> float:
        return self._interval_s

    @interval_s.setter
    def interval_s(self, seconds: float) -> None:
        if seconds != self._interval_s:
            self._reset_staleness()
        with self._retimed:
            self._interval_s, self._origin = seconds, time.monotonic()
            self._retimed.notify_all()

    def start(self) -> None:
        if not self.running:
            self.running, self._origin = True, time.monotonic()
            self._reset_staleness()
            for polled in self._polled:
                self._start_source(polled)

    def stop(self, wait_s: float = 2.0) -> None:
        """Also closes the sources. `start` opens them again."""
        self.running = False
        for polled in self._polled:
            self._stop_source(polled)
        deadline = time.monotonic() + wait_s
        for polled in self._polled:
            if polled.thread:
                polled.thread.join(max(deadline - time.monotonic(), 0))

    def add(self, source: Source) -> None:
        polled = _Polled(source)
        self._polled = [*self._polled, polled]
        if self.running:
            self._start_source(polled)

    def remove(self, source: Source) -> None:
        """It is closed on its own thread."""
        for polled in self._polled:
            if polled.source is source:
                self._polled = [other for other in self._polled if other is not polled]
                self._stop_source(polled)

    @property
    def found(self) -> bool:
        """Whether every source has said what devices it has."""
        return all(polled.found for polled in self._polled)

    def has_listed(self, source: Source) -> bool:
        return any(polled.found for polled in self._polled if polled.source is source)

    def devices(self) -> list[Device]:
        return [device for polled in self._polled for device in polled.devices]

    def problems(self) -> list[Problem]:
        late = time.monotonic() - self._stale_after_s
        silent = any(isinstance(p.source, LocalSource) and (p.listing_since or math.inf) < late for p in self._polled)
        found = [_DRIVER_HUNG] * silent
        for polled in self._polled:
            found += [polled.failure] if polled.failure else polled.source.problems()
        return found

    def latest(self, device: Device) -> Sample | None:
        """None until its first reading is in or overdue."""
        arrived, sample = self._latest.get(device.id, (math.inf, None))
        if not self.running or time.monotonic() - arrived < self._interval_s + self._stale_after_s:
            return sample
        return replace(sample or unanswered(device.id, _NOT_ANSWERING), state="stale")

    def next_tick(self) -> float:
        """When the devices are next read, on the monotonic clock."""
        ticks = math.floor((time.monotonic() - self._origin) / self._interval_s) + 1
        return self._origin + ticks * self._interval_s

    def next_stale(self) -> float:
        """The soonest that a device can be stale, on the monotonic clock. It is past if one already is."""
        now = time.monotonic()
        oldest = min((self._latest.get(device.id, (now, None))[0] for device in self.devices()), default=now)
        return oldest + self._interval_s + self._stale_after_s

    def read_now(self, timeout_s: float) -> None:
        """Moves the next tick to this moment, and waits for its readings.

        It waits for an overdue device too: they all are, just after a call that held the GIL for seconds.
        """
        asked = time.monotonic()
        self.interval_s = self._interval_s
        self.wait_for(asked, timeout_s, skip_overdue=False)

    def wait_for(self, since: float, timeout_s: float, *, skip_overdue: bool = True) -> bool:
        """Until each device that still answers has a reading from after `since`, on the monotonic clock."""

        def fresh(device: Device) -> bool:
            arrived, sample = self._latest.get(device.id, (math.inf, None))
            overdue = time.monotonic() - arrived > self._interval_s + self._stale_after_s
            return (overdue and skip_overdue) or (sample is not None and arrived >= since)

        def all_fresh() -> bool:
            return self.found and all(map(fresh, self.devices()))

        with self._arrived:
            self._awaited.append(all_fresh)
            try:
                return self._arrived.wait_for(all_fresh, timeout_s)
            finally:
                self._awaited.remove(all_fresh)

    def _reset_staleness(self) -> None:
        """Time spent paused, or on a longer interval, does not make a reading stale."""
        with self._arrived:
            self._latest.update({key: (time.monotonic(), sample) for key, (_, sample) in list(self._latest.items())})

    def _start_source(self, polled: _Polled) -> None:
        polled.stop = threading.Event()
        arguments = (polled, polled.stop, polled.thread)
        polled.thread = threading.Thread(target=self._discover, args=arguments, name="gpuscope-source", daemon=True)
        polled.thread.start()

    def _stop_source(self, polled: _Polled) -> None:
        with self._retimed:
            polled.stop.set()
            self._retimed.notify_all()

    def _discover(self, polled: _Polled, stop: threading.Event, earlier: threading.Thread | None) -> None:
        if earlier:
            earlier.join()
        readers: dict[str, threading.Thread] = {}
        while not stop.is_set():
            self._start_readers(polled, stop, readers)
            listed = self._list(polled) if polled.found else self._list_first(polled, stop, readers)
            before, polled.devices = polled.devices, listed
            self._start_readers(polled, stop, readers)
            if not polled.found or listed != before:
                with self._arrived:
                    polled.found = True
                    self._arrived.notify_all()
            stop.wait(_DISCOVERY_INTERVAL_S)
        deadline = time.monotonic() + self._stale_after_s
        for reader in readers.values():
            reader.join(max(deadline - time.monotonic(), 0))
        # Shutting the driver down under a call that is still inside it would crash the process.
        if not any(reader.is_alive() for reader in readers.values()):
            polled.source.close()

    def _list(self, polled: _Polled) -> list[Device]:
        polled.listing_since = time.monotonic()
        try:
            listed, polled.failure = list(polled.source.devices()), None
        except Exception as error:
            polled.failure = Problem("driver_error", f"Devices could not be listed: {error}")
            listed = polled.devices
        polled.listing_since = None
        return listed

    def _list_first(self, polled: _Polled, stop: threading.Event, readers: dict[str, threading.Thread]) -> list[Device]:
        meanwhile = threading.Timer(_SLOW_LISTING_S, self._start_listed, (polled, stop, readers))
        meanwhile.daemon = True
        meanwhile.start()
        listed = self._list(polled)
        meanwhile.cancel()
        meanwhile.join()
        return listed

    def _start_listed(self, polled: _Polled, stop: threading.Event, readers: dict[str, threading.Thread]) -> None:
        """One driver that is slow to start holds up no other's GPUs."""
        if isinstance(polled.source, LocalSource):
            polled.devices = list(polled.source.listed())
            self._start_readers(polled, stop, readers)

    def _start_readers(self, polled: _Polled, stop: threading.Event, readers: dict[str, threading.Thread]) -> None:
        for key in (device.id for device in polled.devices):
            if key not in readers or not readers[key].is_alive():
                self._latest[key] = (time.monotonic(), self._latest.get(key, (0, None))[1])
                arguments = (polled, key, stop)
                readers[key] = threading.Thread(target=self._read, args=arguments, name="gpuscope-device", daemon=True)
                readers[key].start()

    def _read(self, polled: _Polled, key: str, stop: threading.Event) -> None:
        while not stop.is_set() and (device := next((d for d in polled.devices if d.id == key), None)):
            began, origin = time.monotonic(), self._origin
            try:
                sample = polled.source.read(device, self.depth)
            except Exception as error:
                sample = unanswered(device.id, f"The reading failed: {error}")
            if self._listen:
                self._listen(device, sample)
            with self._arrived:
                self._latest[key] = (began, sample)
                if any(is_in() for is_in in self._awaited):
                    self._arrived.notify_all()
            with self._retimed:
                due = self.next_tick()
                while not stop.is_set() and origin == self._origin and (left := due - time.monotonic()) > 0:
                    self._retimed.wait(left)
