"""What sensors and the process list say of a job: idle tensor cores, a hang, a straggler, an LLM engine, its end."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from gpuscope.llama_cpp.seeded_gguf import LLAMA_2_7B
from gpuscope.model.devices import GpuProcess
from gpuscope.model.jobs.engines import engine_kind
from gpuscope.model.recording import Recording
from gpuscope.model.sensors import row_of
from gpuscope.monitor.diagnosis_rules import diagnose
from gpuscope.monitor.preferences import AlertRule, AlertRules, Preferences, Units
from gpuscope.monitor.range_diagnosis import diagnose_recording
from gpuscope.reports.devices import program_name
from gpuscope.runtime.worker_process import boot_command
from tests.fake_nvml import GIB, geforce, h100, process
from tests.made_readings import GPU, NOON, Machine, recording, rows

FP32 = {"tensor_activity_pct": 0, "fp32_activity_pct": 70}
LLAMA = "/opt/bin/llama-server -m a.gguf -ngl 24"


def running(command, gib=70, pid=7):
    return GpuProcess(pid=pid, memory_bytes=gib * GIB, local=True, user="ann", command=command)


def read(machine, index=0, processes=(), after_s=1.0, **changes):
    sample = machine.read(index, after_s)
    return replace(sample, processes=tuple(processes), metrics=sample.metrics | changes)


def judged(load, make=h100, processes=(), **changes):
    machine = Machine(make)
    machine.gpu.load(load)
    machine.read()
    return diagnose(machine.device(), row_of(read(machine, 0, processes, **changes)), Units())


@pytest.mark.parametrize(
    ("load", "make", "command", "changes", "title"),
    [
        ("matmul", h100, None, FP32, "Tensor cores idle"),
        ("matmul", h100, None, FP32 | {"fp32_activity_pct": None}, "Tensor cores idle"),
        ("matmul", h100, None, FP32 | {"tensor_activity_pct": 40}, "Power-limited"),
        ("matmul", h100, None, {"tensor_activity_pct": 0, "fp64_activity_pct": 80}, "Power-limited"),
        ("matmul", h100, LLAMA, FP32, "Power-limited"),
        ("copy", h100, None, FP32, "Memory-bandwidth-bound"),
        ("hung", h100, None, {}, "Probably hung"),
        ("hung", h100, None, {"memory_used_bytes": 83e9}, "Probably hung"),
        ("hung", h100, None, {"fp32_activity_pct": 0.17}, "Possibly hung"),
        ("hung", geforce, None, {}, "Possibly hung"),
        ("hung", h100, None, {"nvlink_rx_gb_per_s": 200}, "Busy"),
        ("hung", h100, None, {"fp32_activity_pct": 2}, "Busy"),
        ("hung", geforce, None, {"power_w": 380}, "Busy"),
        ("hung", geforce, None, {"memory_controller_pct": None}, "Busy"),
        ("starved", geforce, LLAMA, {"process_cpu_pct": 790}, "Probably running layers on the CPU"),
        (
            "starved",
            h100,
            LLAMA,
            {"process_cpu_pct": 790, "memory_used_bytes": 83e9},
            "Probably running layers on the CPU",
        ),
        ("idle", h100, LLAMA, {"process_cpu_pct": 790}, "Probably running layers on the CPU"),
        ("idle", h100, LLAMA, {}, "Idle"),
        ("starved", h100, LLAMA, {}, "Possibly running layers on the CPU"),
        ("starved", h100, LLAMA, {"process_cpu_pct": 30}, "Busy"),
        ("starved", h100, "VLLM::EngineCore", {"process_cpu_pct": 300}, "Busy"),
        ("starved", h100, "python train.py", {"process_cpu_pct": 790}, "Waiting on the CPU"),
        ("idle", h100, "VLLM::EngineCore", {"memory_used_bytes": 83e9}, "Idle"),
        ("idle", h100, "python train.py", {"memory_used_bytes": 83e9}, "Memory nearly full"),
    ],
)
def test_each_workload_is_told_from_those_that_look_like_it(load, make, command, changes, title):
    assert judged(load, make, [running(command)] if command else [], **changes).title == title


def test_where_sensors_cannot_tell_they_say_so_and_offer_profile():
    for found in (judged("starved"), judged("hung"), judged("matmul", geforce), judged("matmul", **FP32)):
        assert "gpuscope profile" in found.advice + found.caveat
    assert "cannot tell" in judged("starved").advice and "workers" not in judged("starved").advice


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        (r"C:\Program Files\Ollama\ollama.exe runner --model x", "ollama"),
        ("./build/bin/llama-bench -m a.gguf", "llama.cpp"),
        ("python -u -m llama_cpp.server --model a.gguf", "llama.cpp"),
        ("/env/bin/python3 /env/bin/vllm serve org/model", "server"),
        ("python -m vllm.entrypoints.openai.api_server", "server"),
        ("sglang::scheduler_TP0", "server"),
        ("/envs/vllm/bin/python train.py --backend vllm", None),
        ("python vllm_eval.py", None),
    ],
)
def test_an_engine_is_known_by_its_program(command, kind):
    assert engine_kind(command) == kind


@pytest.mark.parametrize(("engine_gib", "alerts"), [(75, 0), (30, 1)])
def test_an_engines_reserved_memory_is_no_alert_but_a_neighbours_is(engine_gib, alerts):
    machine = Machine()
    machine.gpu.used = 77 * GIB
    processes = [running("VLLM::EngineCore", engine_gib), running("python train.py", 76 - engine_gib, 8)]
    for _ in range(40):
        machine.monitor.add_sample(machine.device(), read(machine, 0, processes))
    assert len(machine.monitor.new_events()) == alerts
    (verdict,) = diagnose_recording(recording("Night", machine.rows), Units())
    assert verdict.diagnosis.kind == ("memory_full" if alerts else "idle")


def test_a_hang_notifies_after_its_duration_and_a_step_between_starts_that_again():
    machine = Machine(preferences=Preferences(alerts=AlertRules(hung=AlertRule(0, 10))))
    for load, seconds in (("hung", 8), ("matmul", 1), ("hung", 8)):
        machine.gpu.load(load)
        assert not machine.run(seconds)
    (text,) = machine.run(25)
    assert text.startswith("Its job seems hung: it has been fully utilized for 10 s with no memory traffic, at 152 W")


@pytest.mark.parametrize(
    ("worked_s", "xids", "kinds"), [(5, [], []), (25, [], ["finished"]), (25, [43], ["xid", "failed"])]
)
def test_a_process_that_worked_and_left_is_a_job_that_ended(worked_s, xids, kinds):
    machine = Machine(preferences=Preferences(alerts=AlertRules(idle=AlertRule(5, 5))))
    machine.gpu.load("copy").answers["ComputeRunningProcesses"] = [process(4_000_000)]
    machine.run(worked_s)
    machine.gpu.load("idle").answers["ComputeRunningProcesses"] = []
    machine.gpu.xids.extend(xids)
    for _ in range(10):
        sample = machine.read()
        machine.monitor.add_sample(
            machine.device(), replace(sample, xids=tuple(replace(x, time=NOON + 1000 + worked_s) for x in sample.xids))
        )
    assert [event.kind for event, notify in machine.monitor.new_events() if notify] == kinds


@pytest.mark.parametrize(
    ("command", "is_ours"),
    [
        pytest.param(" ".join(boot_command(Path("python"))), True, id="worker"),
        (f"llama-bench -m {LLAMA_2_7B.file_name} -p 512", True),
        ("llama-bench -m mine.gguf", False),
        ("python boot.py", False),
    ],
)
def test_the_end_of_our_own_benchmark_is_no_alert(command, is_ours):
    machine = Machine(preferences=Preferences(alerts=AlertRules(idle=AlertRule(5, 5))))
    for load, processes in (("copy", [running(command, 1)]), ("idle", [])):
        machine.gpu.load(load)
        for _ in range(25):
            machine.monitor.add_sample(machine.device(), read(machine, 0, processes))
    assert [event.kind for event, notify in machine.monitor.new_events() if notify] == ["finished"] * (not is_ours)
    assert (program_name(command) == "GPUScope benchmark") == is_ours


WAITS = {"sm_activity_pct": 55, "tensor_activity_pct": 45, "dram_activity_pct": 12, "power_w": 400}
RANKS = [f"python train.py --local-rank={n}" for n in range(4)]
SWEEP = [f"python train.py --seed={n}" for n in range(4)]
WAITING = "Probably waiting on another GPU"


@pytest.mark.parametrize(
    ("commands", "odd", "others", "titles"),
    [
        (RANKS, {"sm_clock_mhz": 1100}, {}, ("Probably straggling", WAITING)),
        (RANKS, {"sm_clock_mhz": 1400}, {}, ("Power-limited", "Power-limited")),
        (RANKS, {"utilization_pct": 50}, {}, ("Probably straggling", WAITING)),
        (RANKS, {}, WAITS, ("Probably straggling", WAITING)),
        (RANKS, {"sm_clock_mhz": 1100, "temperature_c": 92}, {}, ("Too hot", WAITING)),
        # The others do more work than it does, and so are not waiting for it.
        (RANKS, {"utilization_pct": 30, "dram_activity_pct": 6}, {}, ("Probably waiting on the CPU", "Power-limited")),
        (SWEEP, {"sm_clock_mhz": 1100}, {}, ("Power-limited", "Power-limited")),
        ([None] * 4, {"sm_clock_mhz": 1100}, {}, ("Possibly straggling", "Power-limited")),
    ],
)
def test_a_straggler_is_named_only_among_one_jobs_gpus(commands, odd, others, titles):
    machine = Machine(*[lambda clock: h100("matmul", clock=clock)] * 4)
    for _ in range(8):
        machine.now += 1
        samples = [read(machine, n, [running(commands[n])], 0, **(odd if n == 2 else others)) for n in range(4)]
        for n, sample in enumerate(samples):
            machine.monitor.add_sample(machine.device(n), sample)
    sampler = machine.monitor.sampler
    sampler.devices, sampler.latest = lambda: machine.source.devices()[:4], lambda device: samples[device.index]
    found = [reading.diagnosis.title for reading in machine.monitor.readings()]
    assert found == [titles[1], titles[1], titles[0], titles[1]]


def test_a_recorded_job_names_its_straggler_despite_its_start_up():
    def track(index, clock_mhz):
        made = rows(NOON, 60, utilization_pct=0) + rows(NOON + 60, 90, sm_clock_mhz=clock_mhz, memory_controller_pct=30)
        return recording("", made, replace(GPU, id=f"GPU-{index}", index=index)).tracks[0]

    waiting, slow = diagnose_recording(Recording("Job", [track(0, 1700), track(1, 1200)], one_job=True), Units())
    assert slow.sentence.endswith("% of the time): its clock is 1,200 MHz, against 1,700 MHz on the other GPU.")
    assert (slow.diagnosis.kind, waiting.diagnosis.kind) == ("straggler", "waiting_on_gpu")
