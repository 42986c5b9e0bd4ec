"""Live readings as tables and as JSON, the same for the window and the terminal."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from gpuscope.model.devices import Device, GpuProcess, MigInstance, Problem, Sample
from gpuscope.model.events import Event
from gpuscope.model.gpu.spill import seems_spilled
from gpuscope.model.jobs.engines import is_own_benchmark
from gpuscope.model.sensors import CORE, LIMITS, READINGS, SENSORS, reason_words
from gpuscope.model.topology import pcie_name
from gpuscope.model.units import DASH, moment
from gpuscope.monitor.live import Reading
from gpuscope.monitor.preferences import Units
from gpuscope.reports.blocks import Cell, Column, Table, Tone

THROTTLE_TONES: dict[str, Tone] = {
    "throttle_power_pct": "",
    "throttle_target_pct": "",
    "throttle_locked_pct": "warning",
    "throttle_thermal_pct": "error",
    "throttle_hardware_pct": "error",
}
"""The causes of throttling, by their columns. Those with no tone are normal running."""
_SECONDARY = (
    "hotspot_temperature_c",
    "memory_clock_mhz",
    "fan_pct",
    "memory_controller_pct",
    "sm_activity_pct",
    "pcie_rx_gb_per_s",
)
_SECONDARY_IF_NONZERO = ("nvlink_rx_gb_per_s", "encoder_pct", "decoder_pct", "ecc_uncorrected")
_PROGRAM = re.compile(r'"?(?:[A-Za-z]:\\(?:(?! [-/]).)*?\.exe|\S+)', re.IGNORECASE)
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*[tw]?", re.IGNORECASE)
_SCRIPT = re.compile(r"(?:\s+-[a-zA-Z]+)*?\s+(?:-m\s+(\S+)|(?!-)((?:(?! -).)*?\.py\b|\S+))")
_NOT_READ = "This device does not report it."
_SHARED_RAM = "The system RAM that the GPU holds for the process: what spilled out of VRAM, and pinned buffers."


def limit_of(name: str, device: Device, metrics: dict[str, float | None]) -> float | None:
    """A reading's limit, such as the power limit for power."""
    return {
        "memory_used_bytes": device.memory_total_bytes,
        "power_w": metrics.get("power_limit_w"),
        "power_instant_w": metrics.get("power_limit_w"),
        "temperature_c": device.limits.get("slowdown_temperature_c"),
        "sm_clock_mhz": device.limits.get("max_sm_clock_mhz"),
        "memory_clock_mhz": device.limits.get("max_memory_clock_mhz"),
        "shared_memory_used_bytes": device.limits.get("shared_memory_total_bytes"),
        "pcie_generation": device.limits.get("max_pcie_generation"),
        "pcie_width": device.limits.get("max_pcie_width"),
    }.get(name)


def sensor_cell(name: str, device: Device) -> Cell:
    """A sensor's or a limit's label, in its vendor's words."""
    sensor = SENSORS.get(name) or LIMITS[name]
    return Cell(sensor.label_for(device.kind, device.vendor), tip=sensor.help_for(device.vendor))


def why_missing(name: str, sample: Sample) -> str:
    whole = sample.unavailable.get("utilization_pct") if sample.sleep or not sample.is_live else None
    return sample.unavailable.get(name) or whole or _NOT_READ


def missing_notes(names: Sequence[str], device: Device, sample: Sample) -> list[str]:
    """Why these sensors have no reading, in a line for each reason."""
    labels: dict[str, list[str]] = {}
    for name in names:
        labels.setdefault(why_missing(name, sample), []).append(sensor_cell(name, device).text)
    return [f"{', '.join(each)}: {reason}" for reason, each in labels.items()]


def naming_notes(device: Device) -> list[str]:
    """For a card that Linux's lists do not have, which is named by its PCI ID."""
    is_unnamed = device.pci_id and device.name.endswith(device.pci_id)
    return ["The system's list of PCI names lacks this card. Run `sudo update-pciids`."] if is_unnamed else []


def secondary_readings(reading: Reading, units: Units, leave_out: Sequence[str]) -> list[str]:
    """A few words each for the readings that are worth a line but not a plot."""
    metrics = {name: value for name, value in reading.sample.metrics.items() if value is not None}
    names = [name for name in _SECONDARY if name in metrics and name not in leave_out]
    names += [name for name in _SECONDARY_IF_NONZERO if metrics.get(name) and name not in leave_out]
    if seems_spilled(reading.device, metrics) and "shared_memory_used_bytes" not in leave_out:
        names.insert(0, "shared_memory_used_bytes")
    parts = [f"{SENSORS[name].label} {units.text(name, metrics[name])}" for name in names]
    if "pcie_generation" in metrics and "pcie_width" in metrics:
        parts.append(pcie_name(metrics["pcie_generation"], metrics["pcie_width"]))
    return [*parts, *(f"{instance.name} {mig_memory(instance, units)}" for instance in reading.sample.instances)]


def mig_memory(instance: MigInstance, units: Units) -> str:
    return units.text("memory_used_bytes", instance.memory_used_bytes, instance.memory_total_bytes)


def overview_table(readings: Sequence[Reading], units: Units, names: Sequence[str] = CORE) -> Table:
    rows = []
    for device, sample, diagnosis in readings:
        cells = [
            Cell(
                f"{device.title}: {device.short_name}",
                note=diagnosis.title,
                tip=diagnosis.sentence,
                tone=diagnosis.tone,
            )
        ]
        for name in names:
            value, limit = sample.metrics.get(name), limit_of(name, device, sample.metrics)
            full = 100 if name == "utilization_pct" else limit if name in ("memory_used_bytes", "power_w") else None
            if value is None:
                cells.append(Cell(DASH, tip=why_missing(name, sample), tone="muted"))
            else:
                text = units.digits(name, value) + (f" / {units.digits(name, limit)}" if full and limit else "")
                bar = min(value / full, 1) if full else None
                cells.append(Cell(text, value, tone="" if sample.is_live else "muted", bar=bar))
        rows.append(cells)
    columns = [_overview_column(name, readings, units) for name in names]
    return Table([Column("Device"), *columns], rows, keys=[reading.device.id for reading in readings])


def shared_label(name: str, devices: Sequence[Device]) -> str:
    """For several devices at once: NVIDIA's word only where no GPU is another maker's."""
    return SENSORS[name].label_for("gpu", next((each.vendor for each in devices if each.is_amd_or_intel), None))


def _overview_column(name: str, readings: Sequence[Reading], units: Units) -> Column:
    helps = {SENSORS[name].help_for(device.vendor) for device, *_ in readings if device.kind == "gpu"}
    tip = "" if len(helps) > 1 else next(iter(helps), SENSORS[name].help)
    return Column(shared_label(name, [reading.device for reading in readings]), units.scale(name)[2], True, tip)


def process_key(device: Device, process: GpuProcess) -> str:
    return f"{device.id} {process.pid}"


@functools.lru_cache(maxsize=1024)
def program_name(command: str) -> str:
    """What tells one job from another: the program without its folder, or for Python the script or module."""

    def file_name(path: str) -> str:
        return re.split(r"[\\/]", path.strip('"'))[-1]

    if is_own_benchmark(command):
        return "GPUScope benchmark"
    if not (program := _PROGRAM.search(command)):
        return ""
    name = re.sub(r"(?i)\.exe$", "", file_name(program[0]))
    rest = command[program.end() :].lstrip('"')
    if _PYTHON.fullmatch(name) and not rest.startswith(" -c ") and (script := _SCRIPT.match(rest)):
        return script[1] or file_name(script[2]) or name
    return name or program[0]


def process_table(readings: Sequence[Reading], units: Units) -> Table:
    rows, keys, notes = [], [], []
    has_shared = any(p.shared_memory_bytes is not None for _, sample, _ in readings for p in sample.processes or ())
    for device, sample, _ in readings:
        if sample.sleep:
            continue
        if device.kind == "gpu" and sample.processes is None:
            notes.append(f"{device.title}: its processes cannot be listed. {why_missing('processes', sample)}")
        elif "processes" in sample.unavailable:
            notes.append(f"{device.title}: {sample.unavailable['processes']}")
        for process in sorted(sample.processes or (), key=lambda process: -(process.memory_bytes or 0)):
            texts = {
                "user": process.user,
                "command": process.command,
                "memory_bytes": units.digits("memory_used_bytes", process.memory_bytes),
                "shared_memory_bytes": units.digits("memory_used_bytes", process.shared_memory_bytes),
                "gpu_pct": units.digits("utilization_pct", process.gpu_pct),
                "cpu_pct": units.digits("utilization_pct", process.cpu_pct),
            }
            if not has_shared:
                del texts["shared_memory_bytes"]
            cells = [_process_cell(process, name, text) for name, text in texts.items()]
            rows.append([Cell(device.title), Cell(str(process.pid), process.pid), *cells])
            keys.append(process_key(device, process))
            notes += [reason for name, reason in process.unavailable.items() if name in ("command", "memory_bytes")]
    columns = [
        *(Column("Device"), Column("PID", numeric=True), Column("User"), Column("Command")),
        Column("VRAM", units.memory, True, "The GPU memory that the process holds."),
        *[Column("Shared RAM", units.memory, True, _SHARED_RAM)] * has_shared,
        Column("GPU", "%", True, "The share of recent time in which the process had work on the GPU."),
        Column("CPU", "%", True, "The CPU time that the process uses; 100% is one core."),
    ]
    return Table(columns, rows, "Processes", list(dict.fromkeys(notes)), keys)


def _process_cell(process: GpuProcess, name: str, text: str | None) -> Cell:
    value = getattr(process, name)
    if value is None or text is None:
        return Cell(DASH, tip=process.unavailable.get(name, _NOT_READ), tone="muted")
    return Cell(text[:200], tip=text[:2000]) if isinstance(value, str) else Cell(text, value)


def static_facts(device: Device) -> dict[str, str]:
    """A device's modes, versions and other facts, by label. One stored by version 1 has them all in `facts`."""
    modes = {"ECC": device.ecc_enabled, "MIG": device.mig_enabled}
    versions = {"Newest CUDA for this driver": device.max_cuda, "VBIOS": device.vbios}
    facts = {label: text for label, text in versions.items() if text} | device.facts
    return facts | {label: "On" if enabled else "Off" for label, enabled in modes.items() if enabled is not None}


def facts_table(device: Device, units: Units) -> Table:
    capability, memory = device.compute_capability, device.memory_total_bytes
    facts = {
        "Name": device.name,
        "UUID": device.id if device.id.startswith("GPU-") else None,
        "Host": device.host,
        "VRAM" if device.kind == "gpu" and not device.is_integrated else "RAM": memory
        and units.text("memory_used_bytes", memory),
        "Driver": device.driver,
        "Compute capability": capability and f"{capability[0]}.{capability[1]}",
        **static_facts(device),
    }
    rows = [[Cell(label), Cell(str(text))] for label, text in facts.items() if text]
    return Table([Column("Fact"), Column("Value")], rows, f"About {device.title}", naming_notes(device))


def limits_table(device: Device, units: Units) -> Table:
    limits = {name: device.limits[name] for name in LIMITS if name in device.limits}
    rows = [[sensor_cell(name, device), Cell(units.text(name, value))] for name, value in limits.items()]
    return Table([Column("Limit"), Column("Value", numeric=True)], rows, f"Limits of {device.title}")


def readings_table(reading: Reading, units: Units) -> Table:
    device, sample, _ = reading
    rows = []
    for name in (name for name in READINGS if name in sample.metrics):
        value = sample.metrics[name]
        text = units.text(name, value, limit_of(name, device, sample.metrics))
        cell = Cell(DASH, note=why_missing(name, sample), tone="muted") if value is None else Cell(text)
        rows.append([sensor_cell(name, device), cell])
    why = sample.unavailable.get("clock_reasons")
    reasons = Cell(DASH, note=why, tone="muted") if why else Cell(reason_words(sample.clock_reasons) or "none")
    rows.append([Cell("Throttle reasons", tip="Why the clock is below its maximum."), reasons])
    for instance in sample.instances:
        rows.append([Cell(instance.name, note=instance.id), Cell(mig_memory(instance, units))])
    return Table([Column("Sensor"), Column("Reading")], rows, f"Readings of {device.title}")


def event_table(events: Sequence[Event]) -> Table:
    rows = [[Cell(moment(event.time), event.time), Cell(event.device), Cell(event.text)] for event in events]
    return Table([Column("When"), Column("Device"), Column("What happened")], rows, "Events")


def status_data(readings: Sequence[Reading], problems: Sequence[Problem]) -> dict[str, Any]:
    """What `status --json` prints."""
    devices = [
        {
            "id": device.id,
            "kind": device.kind,
            "name": device.name,
            "vendor": device.vendor,
            "is_integrated": device.is_integrated,
            "state": sample.state,
            "sleep": sample.sleep,
            "faults": sample.faults,
            "index": device.index,
            "memory_total_bytes": device.memory_total_bytes,
            **({"host": device.host} if device.host else {}),
            **({"replay": True} if device.replay else {}),
            "metrics": {name: _plain(value) for name, value in sample.metrics.items()},
            "unavailable": sample.unavailable,
            "clock_reasons": sample.clock_reasons,
            "diagnosis": diagnosis.as_data(),
            "processes": sample.processes and [_process_data(process) for process in sample.processes],
            "instances": sample.instances,
        }
        for device, sample, diagnosis in readings
    ]
    return {"devices": devices, "problems": [problem.text for problem in problems]}


def _process_data(process: GpuProcess) -> dict[str, Any]:
    names = ("pid", "user", "command", "memory_bytes", "shared_memory_bytes", "gpu_pct", "cpu_pct", "unavailable")
    return {name: getattr(process, name) for name in names}


def _plain(value: float | None) -> float | None:
    return int(value) if value is not None and value == int(value) else value
