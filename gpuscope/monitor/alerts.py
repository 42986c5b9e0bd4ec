"""Alerts: a condition that lasts for its duration gives one event, and no other until it has cleared."""

import math
from collections import defaultdict, deque

from gpuscope.devices.nvidia.xids import xid_words
from gpuscope.model.devices import Device, GpuProcess, Sample
from gpuscope.model.events import Event, Kind
from gpuscope.model.jobs.engines import engine_kind, is_own_benchmark
from gpuscope.model.sensors import THROTTLE_COLUMNS, main_engine, reason_words, row_of
from gpuscope.model.units import duration
from gpuscope.monitor.diagnosis import IDLE_PCT
from gpuscope.monitor.diagnosis_rules import spins
from gpuscope.monitor.preferences import AlertRule, AlertRules, Preferences

Alert = tuple[Event, bool]
"""An event, and whether to notify."""
_CLEAR_S = 30.0
_JOB_S = 20.0
_JOB_PCT = 30.0
_BY_DESIGN = ("power_limit", "temperature_target", "locked_clocks")
_TARGET_OVERSHOOT_C = 3
_USUAL_HOT_C = AlertRules().temperature.threshold


class _Latch:
    def __init__(self) -> None:
        self._since: float | None = None
        self._last_true = 0.0
        self._notified = False

    def fires(self, time: float, holds: bool, rule: AlertRule, slack_s: float = 0.0) -> bool:
        """A break shorter than `slack_s` does not count, as throttling comes and goes between readings."""
        if not holds:
            if abs(time - self._last_true) >= slack_s:
                self._since = None
            # A reading that hovers at the threshold is still the same episode.
            self._notified = self._notified and abs(time - self._last_true) < _CLEAR_S
            return False
        self._last_true = time
        if self._since is None:
            self._since = time
        if self._notified or not rule.on or time - self._since < rule.duration_s:
            return False
        self._notified = True
        return True

    def restart(self) -> None:
        self._since = None


class Alerts:
    """For one device."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._latches: dict[Kind, _Latch] = defaultdict(_Latch)
        self._worked_s = 0.0
        self._process_work_s: dict[int, float] = {}
        self._job_ended = False
        self._was_asleep = False
        self._xids_seen: tuple[object, ...] = ()
        self._xid_times: deque[float] = deque(maxlen=200)
        self._xid_notified = False
        self._fault_times: dict[str, float] = {}

    def check(self, sample: Sample, seconds: float, preferences: Preferences) -> list[Alert]:
        """`seconds` is the time since the last sample, or 0 after a gap."""
        found = self._xids(sample, preferences.alerts.xid)
        found += self._faults(sample, preferences.alerts.lost)
        if sample.is_live:
            found += self._ended_jobs(sample, seconds, preferences.alerts)
            found += self._readings(sample, seconds, preferences)
        return found + self.check_lost(sample, sample.time, preferences)

    def check_lost(self, sample: Sample, time: float, preferences: Preferences) -> list[Alert]:
        """Separate, because a device that hangs sends no more samples."""
        # A remote host that drops gives one event of its own, and not one for each of its GPUs.
        gone = sample.state == "lost" or (sample.state == "stale" and not self.device.host)
        if self.device.kind == "cpu" or not self._latches["lost"].fires(time, gone, preferences.alerts.lost):
            return []
        return [self._alert(time, "lost", "It is lost." if sample.state == "lost" else "It has stopped answering.")]

    def _faults(self, sample: Sample, rule: AlertRule) -> list[Alert]:
        """Each kind of fault is listed at once, and again only after it has cleared."""
        times = self._fault_times
        new = [fault for fault in sample.faults if abs(sample.time - times.get(fault.code, -math.inf)) >= _CLEAR_S]
        times |= dict.fromkeys((fault.code for fault in sample.faults), sample.time)
        if not new:
            return []
        text = f"It is faulty: {sample.fault_evidence}. {sample.faults[0].advice}"
        return [self._alert(sample.time, "faulty", text, rule.on)]

    def _ended_jobs(self, sample: Sample, seconds: float, rules: AlertRules) -> list[Alert]:
        """Only a process's parent gets its exit status. From here, a failure shows only in the driver's errors."""
        if sample.processes is None:
            return []
        busy, before = sample.metrics.get("utilization_pct") or 0, self._process_work_s
        jobs = list(filter(_is_job, sample.processes))
        # Not every driver gives each process its share.
        working = [each for each in sample.processes if each.gpu_pct] or jobs
        self._process_work_s = {
            job.pid: before.get(job.pid, 0) + seconds * (busy >= IDLE_PCT and job in working) for job in jobs
        }
        listed = {process.pid for process in sample.processes}
        gone = [pid for pid, work_s in before.items() if pid not in listed and work_s >= rules.finished.duration_s]
        if not gone:
            return []
        worked = duration(max(before[pid] for pid in gone))
        ended = f"Its job (PID {', '.join(map(str, gone))}) ended after {worked} of work"
        xids = [xid for xid in sample.xids if abs(sample.time - xid.time) < _CLEAR_S]
        if xids or sample.faults:
            cause = f"the driver reported {xid_words(xids[-1].code)}" if xids else sample.fault_evidence
            kind: Kind = "failed"
            text = f"{ended}, and probably failed: {cause}."
        else:
            kind, text = "finished", f"{ended}. Only `gpuscope record` and `profile` see a job's exit status."
        self._job_ended = getattr(rules, kind).on
        return [self._alert(sample.time, kind, text)] if self._job_ended else []

    def _readings(self, sample: Sample, seconds: float, preferences: Preferences) -> list[Alert]:
        # A card that is left to sleep gives no rows, but is known to be idle all the while.
        was_asleep, self._was_asleep = self._was_asleep, bool(sample.sleep)
        if not seconds:
            for kind, latch in self._latches.items():
                if kind != "idle" or not (sample.sleep or was_asleep):
                    latch.restart()
        rules, units, metrics = preferences.alerts, preferences.units, sample.metrics
        degrees, busy = metrics.get("temperature_c"), sample.load_pct
        used, total = metrics.get("memory_used_bytes"), self.device.memory_total_bytes
        # A desktop alone can keep an integrated GPU busy.
        has_job = not self.device.is_integrated or any(not process.draws for process in sample.processes or ())
        has_job = has_job and not any(is_own_benchmark(process.command or "") for process in sample.processes or ())
        if has_job and busy is not None and busy >= max(_JOB_PCT, rules.idle.threshold):
            self._worked_s += seconds
            self._job_ended = self._job_ended and not self._process_work_s
        elif self._worked_s < _JOB_S:
            # Odd moments of work, as on a desktop, never add up to a job.
            self._worked_s = max(self._worked_s - seconds / 4, 0)
        causes = self._throttling(sample, rules.throttling)
        holds: dict[Kind, bool] = {
            "temperature": _is_hot(sample, rules.temperature),
            "memory": 100 * (used or 0) >= rules.memory.threshold * (total or 0) > 0
            and main_engine(sample.processes or ()) is None,
            "hung": self.device.kind == "gpu" and spins(self.device, row_of(sample)),
            "throttling": bool(causes),
            "idle": self.device.kind == "gpu"
            and self._worked_s >= _JOB_S
            and busy is not None
            and busy < rules.idle.threshold,
        }
        events = []
        for kind, held in holds.items():
            rule: AlertRule = getattr(rules, kind)
            slack_s = rule.duration_s / 10 if kind == "throttling" else 0
            if self._latches[kind].fires(sample.time, held, rule, slack_s):
                lasted = f" for {duration(rule.duration_s)}" if rule.duration_s else ""
                text = {
                    "temperature": f"It has been at {units.text('temperature_c', rule.threshold)} or more{lasted}, "
                    f"and is now at {units.text('temperature_c', degrees)}.",
                    "memory": f"Memory has been {rule.threshold:g}% full or more{lasted}: "
                    f"{units.text('memory_used_bytes', used, total)}.",
                    "throttling": f"It has been throttled{lasted} by {reason_words(causes)}.",
                    "hung": f"Its job seems hung: it has been fully utilized{lasted} with no memory traffic, "
                    f"at {units.text('power_w', metrics.get('power_w'))}, as when a collective waits for a rank.",
                    "idle": f"Its job went idle: utilization has been below {rule.threshold:g}%{lasted}.",
                }[kind]
                events.append(self._alert(sample.time, kind, text, not (kind == "idle" and self._job_ended)))
                if kind == "idle":
                    self._worked_s = 0
                    self._latches[kind] = _Latch()
        return events

    def _throttling(self, sample: Sample, rule: AlertRule) -> list[str]:
        clock, highest = sample.metrics.get("sm_clock_mhz"), self.device.limits.get("max_sm_clock_mhz")
        if highest and self.device.is_laptop:
            highest /= 2  # It reports the desktop chip's highest clock, and sustains little over half of that.
        # Every card meets one of its limits under heavy work. That is worth an alert only when it costs a lot.
        costly = bool(clock and highest and 100 * clock <= rule.threshold * highest) or rule.threshold >= 100
        costly = costly and (sample.metrics.get("utilization_pct") or 0) >= _JOB_PCT
        return [r for r in sample.clock_reasons if r in THROTTLE_COLUMNS and (r not in _BY_DESIGN or costly)]

    def _xids(self, sample: Sample, rule: AlertRule) -> list[Alert]:
        """Each is listed, alert or no alert. A storm of them notifies once."""
        new = dict.fromkeys(xid for xid in sample.xids if xid not in self._xids_seen)
        self._xids_seen = sample.xids or self._xids_seen
        found = []
        for xid in new:
            quiet = not self._xid_times or abs(xid.time - self._xid_times[-1]) > max(rule.duration_s, _CLEAR_S)
            self._xid_times.append(xid.time)
            recent = sum(time >= xid.time - rule.duration_s for time in self._xid_times)
            if quiet:
                self._xid_notified = False
            notify = rule.on and recent >= rule.threshold and not self._xid_notified
            if notify:
                self._xid_notified = True
            found.append(self._alert(xid.time, "xid", f"The driver reported {xid_words(xid.code)}.", notify))
        return found

    def _alert(self, time: float, kind: Kind, text: str, notify: bool = True) -> Alert:
        name = f"{self.device.title} ({self.device.short_name})"
        return Event(time=time, device_id=self.device.id, device=name, kind=kind, text=text), notify


def _is_job(process: GpuProcess) -> bool:
    """Whether its end is news. Ollama ends its runner whenever it unloads a model, and a benchmark reports itself."""
    command = process.command or ""
    return not process.draws and engine_kind(command) != "ollama" and not is_own_benchmark(command)


def _is_hot(sample: Sample, rule: AlertRule) -> bool:
    """The default threshold gives way to a higher target, such as a laptop's 87 °C. The user's own does not."""
    degrees, target = sample.metrics.get("temperature_c"), sample.metrics.get("temperature_target_c")
    if degrees is None or (target and rule.threshold == _USUAL_HOT_C and degrees <= target + _TARGET_OVERSHOOT_C):
        return False
    return degrees >= rule.threshold
