import pytest

from gpuscope.bench.placement import choose_devices
from gpuscope.bench.request import Request
from gpuscope.bench.schedule import make_schedule
from gpuscope.bench.time_left import TimeLeft, expected_s
from gpuscope.errors import UsageError
from gpuscope.model.devices import Device
from gpuscope.spec.benchmarks import benchmarks
from gpuscope.spec.declaration import MODES, PRESETS

CPU = Device(id="cpu", kind="cpu", name="A CPU")


def gpus(*names):
    return [Device(id=f"GPU-{n}{n}aa", kind="gpu", name=name, index=n) for n, name in enumerate(names)]


def schedule(*names, devices=None, **asked):
    return make_schedule(Request(names, **asked), devices or gpus("H100"), benchmarks())


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("devices", [[CPU], gpus("A"), gpus(*"AAA"), gpus(*"A" * 8)], ids=len)
def test_every_preset_of_every_benchmark_expands_in_every_mode(preset, devices):
    for mode in MODES:
        cases = schedule(*benchmarks(), devices=devices, preset=preset, mode=mode).cases
        assert {case.benchmark.name for case in cases} == set(benchmarks())


@pytest.mark.parametrize(
    ("name", "capability", "precision"),
    [
        ("NVIDIA GeForce GTX 1080 Ti", (6, 1), "fp32"),
        ("NVIDIA GeForce GTX 1660 SUPER", (7, 5), "fp32"),
        ("NVIDIA T1000 8GB", (7, 5), "fp32"),
        ("NVIDIA GeForce MX450", (7, 5), "fp32"),
        ("Tesla T4", (7, 5), "fp16"),
        ("Quadro RTX 4000", (7, 5), "fp16"),
        ("Tesla V100-SXM2-16GB", (7, 0), "fp16"),
    ],
)
def test_the_default_precision_follows_the_tensor_cores_and_full_still_tries_both(name, capability, precision):
    card = [Device(id="GPU-0", kind="gpu", name=name, compute_capability=capability, memory_total_bytes=8 * 2**30)]
    assert {case.setting["precision"] for case in schedule("stress", "llm", devices=card).cases} == {precision}
    for benchmark in ("diffusion", "training"):
        cases = schedule(benchmark, devices=card, preset="full").cases
        assert {"fp16", "fp32"} <= {case.setting["precision"] for case in cases}


def test_the_default_run_skips_scaling_on_one_gpu_and_says_why():
    found = schedule()
    assert [case.benchmark.name for case in found.cases] == [
        "llama-bench",
        "llama-bench",
        "diffusion",
        "training",
        "llm",
    ]
    assert "two or more GPUs" in found.notices[0]


def test_scaling_doubles_up_to_all_the_gpus():
    assert [len(case.rank_devices) for case in schedule("scaling", devices=gpus(*"A" * 6)).cases] == [1, 2, 4, 6]


def test_quick_on_a_cpu_keeps_the_architectures_shrinks_the_work_and_never_uses_fp16():
    cases = schedule("diffusion", "training", "llm", devices=[CPU]).cases
    assert (cases[0].setting["model"], cases[0].setting["size"], cases[0].setting["steps"]) == ("sd-1.5", 256, 2)
    assert {case.setting["precision"] for case in cases} == {"fp32"}
    assert not any(case.search or "variant" in case.setting for case in cases)


def test_lists_make_a_sweep_and_a_given_batch_ends_the_search():
    cases = schedule("training", overrides={"batch": ["8", " 16"], "precision": ["BF16", "fp32"]}).cases
    assert len({(case.setting["batch"], case.setting["precision"]) for case in cases}) == len(cases) == 4
    assert cases[0].setting["precision"] == "bf16"
    assert not any(case.search for case in cases)


@pytest.mark.parametrize(
    ("name", "key", "value", "said"),
    [
        ("training", "bacth", "8", "Did you mean batch"),
        ("training", "batch", "0", "batch must be a whole number from 1"),
        ("training", "batch", "1.5", "batch must be a whole number"),
        ("training", "model", "resnet50", "Did you mean resnet-50"),
        ("training", "sequence", "64", "sequence does not apply"),
        ("training", "llm.batch", "8", "not in this run"),
        ("diffusion", "size", "500", "size must be a multiple of 64"),
        ("llm", "budget_ms", "nan", "budget_ms must be a number from"),
        ("llm", "prompt", "999999", "prompt and output together"),
        ("storage", "folder", "/no/such/folder", "folder must be a folder"),
    ],
)
def test_a_wrong_parameter_is_refused_by_name(name, key, value, said):
    with pytest.raises(UsageError, match=said):
        schedule(name, overrides={key: [value]})


def test_a_run_takes_a_thousand_settings_and_no_more():
    assert len(schedule("training", overrides={"batch": range(1, 1001)}).cases) == 1000
    with pytest.raises(UsageError, match="at most 1,000"):
        schedule("training", overrides={"batch": range(1, 1002)})


def test_a_mode_that_a_benchmark_lacks_is_refused_and_no_other_runs_in_its_name():
    (case,) = schedule("scaling", devices=gpus("A", "A"), mode="compiled").cases
    assert (case.mode, "has no compiled mode" in case.unsupported) == ("compiled", True)


def test_a_device_is_chosen_by_index_or_by_the_start_of_its_uuid():
    devices = [*gpus("A", "B"), CPU]
    assert choose_devices(["1"], devices, {}) == choose_devices(["gpu-11"], devices, {}) == [devices[1]]
    with pytest.raises(UsageError, match="names no device"):
        choose_devices(["2"], devices, {})


def test_cuda_visible_devices_is_followed_where_its_numbers_are_certain():
    alike, unlike = [*gpus("A", "A"), CPU], [*gpus("A", "B"), CPU]
    assert choose_devices([], alike, {"CUDA_VISIBLE_DEVICES": "1"}) == [alike[1]]
    assert choose_devices([], unlike, {"CUDA_VISIBLE_DEVICES": "GPU-11aa"}) == [unlike[1]]
    assert choose_devices([], alike, {"CUDA_VISIBLE_DEVICES": ""}) == [CPU]
    with pytest.raises(UsageError, match="ambiguous"):
        choose_devices([], unlike, {"CUDA_VISIBLE_DEVICES": "1"})


def test_time_left_learns_the_machines_pace_and_progress_never_falls():
    now = [0.0]
    first, second = schedule("training", overrides={"batch": [8, 16]}).cases
    time_left = TimeLeft(lambda: now[0])
    now[0] = waited_s = 100
    time_left.begin(first, 0, [second])
    assert time_left.read() == (0, expected_s(first) + expected_s(second))
    now[0] = waited_s + 5 * expected_s(first)
    fraction, _ = time_left.read()
    time_left.begin(second, 0, [])
    later_fraction, remaining_s = time_left.read()
    assert remaining_s > 2 * expected_s(second)
    assert later_fraction >= fraction
