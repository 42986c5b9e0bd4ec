"""One GPU's readings."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from . import facts, tenants
from .guard import NOT_SUPPORTED, Guard, Missing, call
from .rates import NEEDS_TWO, Energy, Gpm, NvlinkTraffic

CORE = (
    "utilization_pct",
    "memory_used_bytes",
    "power_w",
    "temperature_c",
    "sm_clock_mhz",
    "memory_clock_mhz",
    "fan_pct",
)
_REASON_BITS = (
    *("idle", "application_clocks", "power_limit", "hardware_slowdown", "sync_boost"),
    *("thermal", "thermal", "power_brake", "display_clock"),
)
_MEMORY_TEMPERATURE, _POWER_INSTANT = 82, 186
PATIENCE_S = 0.5
_NO_FAN = "This GPU has no fan of its own, or does not report it."
_XID_EVENTS = 0x8
_XIDS_KEPT = 64
_PERFORMANCE_STATE_UNKNOWN = 32
# No laptop GPU is allowed more, and many report no limit of their own.
_LAPTOP_LIMIT_W = 175.0
_LINK_BEAT_S, _SHARE_BEAT_S, _HEALTH_BEAT_S = 0.9, 2.9, 9.9


@cache
def reason_names(mask: int) -> tuple[str, ...]:
    names = [
        _REASON_BITS[bit] if bit < len(_REASON_BITS) else f"unknown_{1 << bit:#x}"
        for bit in range(mask.bit_length())
        if mask >> bit & 1
    ]
    return tuple(dict.fromkeys(names))


def absent(device_id: str, reason: str) -> dict[str, Any]:
    """The sample of a GPU that cannot be read."""
    why = dict.fromkeys((*CORE, "clock_reasons"), reason)
    return {
        "device_id": device_id,
        "time": time.time(),
        "state": "lost",
        "metrics": dict.fromkeys(CORE),
        "unavailable": why,
    }


class _Sheet:
    """A sample being filled in."""

    def __init__(self) -> None:
        self.metrics: dict[str, float | None] = {}
        self.unavailable: dict[str, str] = {}

    def put(self, name: str, read: Callable[[], float]) -> None:
        try:
            self.metrics[name] = read()
        except Missing as error:
            self.lack(name, str(error))

    def lack(self, name: str, reason: str) -> None:
        self.metrics[name] = None
        self.unavailable[name] = reason


class Gpu:
    def __init__(self, ask: Guard, index: int) -> None:
        self.ask = ask
        self.device = facts.describe(ask, index)
        self._mig = self.device["facts"].get("MIG") == "On"
        self._gpm, self._nvlink, self._energy = Gpm(ask), NvlinkTraffic(ask), Energy(ask)
        self._beats: dict[str, tuple[float, Any]] = {}
        self._events: Any = None
        self._xids: deque[dict[str, float]] = deque(maxlen=_XIDS_KEPT)
        self._xid_count = 0
        self._remembering = threading.Lock()
        with suppress(Missing):
            self._listen()

    def read(self, depth: str) -> dict[str, Any]:
        """A sample, to the depth that `monitor.source.Depth` describes."""
        sheet = _Sheet()
        sample: dict[str, Any] = {"device_id": self.device["id"], "time": time.time()}
        self._core(sheet, sample)
        if depth == "energy":
            sheet.put("energy_j", self._energy.exact)
            self._processes(sheet, sample)
        elif depth != "core":
            with self._remembering:
                if depth == "full":
                    self._beats.clear()
                paced = partial(self._energy.paced, sheet.metrics["power_w"])
                sheet.put("energy_j", paced if depth == "live" else self._energy.exact)
                self._processes(sheet, sample)
                self._rest(sheet, sample)
        if self.ask.gone:
            sample = absent(self.device["id"], self.ask.gone)
        else:
            sample.update(metrics=sheet.metrics, unavailable=sheet.unavailable)
        sample["xids"] = list(self._xids)
        return sample

    def close(self) -> bool:
        """False if a call is still inside the driver."""
        self.ask.gone = self.ask.gone or "Monitoring is paused."
        if not self._remembering.acquire(timeout=PATIENCE_S):
            return False
        try:
            self._gpm.close()
            events, self._events = self._events, None
            if events is not None:
                with suppress(Missing):
                    call(self.ask.api, "nvmlEventSetFree", events)
        finally:
            self._remembering.release()
        return True

    def _core(self, sheet: _Sheet, sample: dict[str, Any]) -> None:
        ask, put = self.ask, sheet.put
        put("utilization_pct", lambda: self._utilization().gpu)
        put("memory_used_bytes", self._memory_used)
        put("power_limit_w", lambda: ask("nvmlDeviceGetEnforcedPowerLimit") / 1000)
        put("power_w", lambda: self._plausible(ask("nvmlDeviceGetPowerUsage") / 1000, sheet))
        put("temperature_c", lambda: facts.temperature(ask))
        put("sm_clock_mhz", lambda: ask("nvmlDeviceGetClockInfo", 1))
        put("memory_clock_mhz", lambda: ask("nvmlDeviceGetClockInfo", 2))
        # Data-centre cards have no fan, and raising that in each sample is a large part of a sample's cost.
        if ask.refusal("nvmlDeviceGetFanSpeed") == NOT_SUPPORTED:
            sheet.lack("fan_pct", _NO_FAN)
        else:
            put("fan_pct", self._fan)
        try:
            mask = ask.either("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
            sample["clock_reasons"] = reason_names(mask)
        except Missing as error:
            sheet.unavailable["clock_reasons"] = str(error)

    def _rest(self, sheet: _Sheet, sample: dict[str, Any]) -> None:
        ask, put = self.ask, sheet.put
        put("power_instant_w", lambda: self._plausible(ask.fields([_POWER_INSTANT])[0] / 1000, sheet))
        put("memory_temperature_c", self._memory_temperature)
        put("performance_state", self._performance_state)
        put("memory_controller_pct", lambda: self._utilization().memory)
        put("encoder_pct", lambda: ask("nvmlDeviceGetEncoderUtilization")[0])
        put("decoder_pct", lambda: ask("nvmlDeviceGetDecoderUtilization")[0])
        put("pcie_generation", lambda: ask("nvmlDeviceGetCurrPcieLinkGeneration"))
        put("pcie_width", lambda: ask("nvmlDeviceGetCurrPcieLinkWidth"))
        put("xid_count", self._collect_xids)
        self._activity(sheet)
        for part in (
            self._beat("nvlink", _LINK_BEAT_S, self._links),
            self._beat("health", _HEALTH_BEAT_S, self._health),
        ):
            sheet.metrics.update(part.metrics)
            sheet.unavailable.update(part.unavailable)
        if self._mig:
            sample["instances"] = self._beat("instances", _LINK_BEAT_S, lambda: tenants.instances(ask))
        if sample.get("processes"):
            self._shares(sample["processes"])

    def _beat(self, name: str, seconds: float, read: Callable[[], Any]) -> Any:
        """A slow reading, which stands until its next beat."""
        due, value = self._beats.get(name, (None, None))
        now = self.ask.clock()
        if due is None or now >= due:
            value = read()
            self._beats[name] = (now + seconds, value)
        return value

    def _activity(self, sheet: _Sheet) -> None:
        try:
            rates, why = self._gpm.read(), NEEDS_TWO
        except Missing as error:
            rates, why = {}, str(error)
        for name in ("sm_activity_pct", "tensor_activity_pct", "dram_activity_pct"):
            if name in rates:
                sheet.metrics[name] = rates[name]
            else:
                sheet.lack(name, "This GPU does not report it." if rates else why)
        for counter, name in enumerate(("pcie_tx_gb_per_s", "pcie_rx_gb_per_s")):
            if name in rates:
                sheet.metrics[name] = rates[name]
            else:
                # This call blocks for 20 ms while the driver counts.
                blocking = partial(self._pcie_traffic, counter)
                sheet.put(name, partial(self._beat, name, _LINK_BEAT_S, blocking))

    def _pcie_traffic(self, counter: int) -> float:
        return round(float(self.ask("nvmlDeviceGetPcieThroughput", counter)) * 1024 / 1e9, 4)

    def _links(self) -> _Sheet:
        sheet = _Sheet()
        for name in ("nvlink_rx_gb_per_s", "nvlink_tx_gb_per_s"):
            sheet.put(name, partial(self._nvlink.read, name))
        return sheet

    def _health(self) -> _Sheet:
        ask, sheet = self.ask, _Sheet()
        sheet.put("ecc_corrected", lambda: ask("nvmlDeviceGetTotalEccErrors", 0, 0))
        sheet.put("ecc_uncorrected", lambda: ask("nvmlDeviceGetTotalEccErrors", 1, 0))
        sheet.put("retired_pages", lambda: sum(len(ask("nvmlDeviceGetRetiredPages", cause)) for cause in (0, 1)))
        sheet.put("remapped_rows", lambda: sum(ask("nvmlDeviceGetRemappedRows")[:2]))
        sheet.put("memory_repair_pending", self._repair_pending)
        sheet.put("memory_repair_failed", lambda: ask("nvmlDeviceGetRemappedRows")[3])
        sheet.put("pcie_replays", lambda: ask("nvmlDeviceGetPcieReplayCounter"))
        return sheet

    def _repair_pending(self) -> float:
        rows = self.ask.maybe("nvmlDeviceGetRemappedRows")
        return int(rows[2] if rows else self.ask("nvmlDeviceGetRetiredPagesPendingStatus"))

    def _processes(self, sheet: _Sheet, sample: dict[str, Any]) -> None:
        try:
            sample["processes"] = tenants.processes(self.ask)
        except Missing as error:
            sheet.unavailable["processes"] = str(error)

    def _shares(self, processes: list[dict[str, Any]]) -> None:
        try:
            shares = self._beat("shares", _SHARE_BEAT_S, lambda: tenants.gpu_shares(self.ask))
            for process in processes:
                process["gpu_pct"] = shares.get(process["pid"], 0)
        except Missing as error:
            for process in processes:
                process["unavailable"]["gpu_pct"] = str(error)

    def _utilization(self) -> Any:
        try:
            return self.ask("nvmlDeviceGetUtilizationRates")
        except Missing as error:
            raise Missing("The GPU is split with MIG, which has no utilization.") if self._mig else error from None

    def _memory_used(self) -> float:
        try:
            return int(facts.memory(self.ask).used)
        except Missing as error:
            if self._mig:
                raise Missing("The GPU is split with MIG: see each instance's memory.") from error
            if error.code == NOT_SUPPORTED and not self.device.get("memory_total_bytes"):
                raise Missing("This GPU shares its memory with the host: see the CPU's memory.") from error
            raise

    def _plausible(self, watts: float, sheet: _Sheet) -> float:
        limits = self.device["limits"]
        known = (sheet.metrics["power_limit_w"], limits.get("max_power_limit_w"), limits.get("default_power_limit_w"))
        limit = max(value or 0 for value in known) or (_LAPTOP_LIMIT_W if "Laptop" in self.device["name"] else 0)
        if limit and watts > 2 * limit:
            raise Missing(f"The driver gave {watts:.0f} W, far above what this card can draw.")
        return watts

    def _fan(self) -> float:
        try:
            return int(self.ask("nvmlDeviceGetFanSpeed"))
        except Missing as error:
            if error.code == NOT_SUPPORTED:
                raise Missing(_NO_FAN) from error
            raise

    def _memory_temperature(self) -> float:
        degrees = self.ask.fields([_MEMORY_TEMPERATURE])[0]
        if not degrees:
            raise Missing("This GPU does not report it.")
        return degrees

    def _performance_state(self) -> float:
        state = int(self.ask("nvmlDeviceGetPerformanceState"))
        if state == _PERFORMANCE_STATE_UNKNOWN:
            raise Missing("The driver does not know it.")
        return state

    def _listen(self) -> None:
        events = call(self.ask.api, "nvmlEventSetCreate")
        try:
            self.ask("nvmlDeviceRegisterEvents", _XID_EVENTS, events)
        except Missing:
            call(self.ask.api, "nvmlEventSetFree", events)
            raise
        self._events = events

    def _collect_xids(self) -> float:
        if self._events is None:
            raise Missing("The driver does not report Xid errors here; it does so only on Linux.")
        # An empty queue answers with a timeout.
        with suppress(Missing):
            for _ in range(_XIDS_KEPT):
                event = call(self.ask.api, "nvmlEventSetWait", self._events, 0)
                self._xids.append({"time": time.time(), "code": event.eventData})
                self._xid_count += 1
        return self._xid_count
