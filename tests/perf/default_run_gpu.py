"""The time that the default run's three torch benchmarks take, and where it goes, beside an older checkout's.

    git archive COMMIT gpuscope resources | xz > older.tar.xz
    python -m tests.perf.default_run_gpu --older older.tar.xz --out DIR [--dry-run]

Each checkout's own command line runs alone, with its output piped, a new home and an empty CUDA JIT cache.
The libraries are read once beforehand, so that neither pays for a cold disk. It passes if each benchmark's best
throughput, and that of its first batch, is within 2% of the older one's. What still runs after 350 s is cancelled.
DIR gets each checkout's results and timed progress lines. --dry-run uses miniatures on a CPU, and judges no speed.
"""

import argparse
import importlib.util
import itertools
import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADLINES = {"diffusion": "images_per_s", "training": "samples_per_s", "llm": "tokens_per_s"}
COLUMNS = ("start", "build", "first call", "warm-up", "timed", "rest")
READING_S, WHOLE_S, DRY_RUN_S = 20, 350, 900
ALLOWED = 0.02


@dataclass
class Side:
    wall_s: float
    first_result_s: float | None
    """When its line came out of the pipe."""
    status: int
    jit_cache_bytes: int
    results: list


def start(checkout, own, *arguments, **streams):
    path = os.pathsep.join(filter(None, (str(checkout), os.environ.get("PYTHONPATH"))))
    folders = {"PYTHONPATH": path, "GPUSCOPE_HOME": own / "home", "CUDA_CACHE_PATH": own / "jit"}
    environment = os.environ | {name: str(folder) for name, folder in folders.items()}
    return subprocess.Popen([sys.executable, "-P", *arguments], env=environment, stdout=subprocess.DEVNULL, **streams)


def warm_page_cache(checkouts, scratch):
    script = "import gpuscope.cli.main, gpuscope.bench.runner; from diffusers import StableDiffusionPipeline;"
    script += "from transformers import LlamaForCausalLM, ResNetForImageClassification"
    importing = [start(checkout, scratch, "-c", script, stderr=subprocess.DEVNULL) for checkout in checkouts]
    packages, end = Path(importlib.util.find_spec("torch").origin).parents[1], time.monotonic() + READING_S
    for pattern in ("nvidia/**/libcudnn*", "nvidia/**/libcublas*", "nvidia/**/libnvrtc*", "torch/lib/*.so"):
        for library in packages.glob(pattern):
            with library.open("rb") as file:
                while time.monotonic() < end and file.read(2**24):
                    pass
    for process in importing:
        process.wait()


def run(name, checkout, scratch, options, deadline):
    own, file = scratch / f"{name}-run", options.out / f"{name}.json"
    file.unlink(missing_ok=True)
    arguments = ["run", *HEADLINES, "-o", str(file), *["--preset", "smoke", "--device", "cpu"] * options.dry_run]
    began, first_result_s = time.monotonic(), None
    process = start(checkout, own, "-m", "gpuscope", *arguments, stderr=subprocess.PIPE, encoding="utf-8")
    timer = threading.Timer(max(0, deadline - began), process.send_signal, [signal.SIGINT])
    timer.start()
    with (options.out / f"{name}.log").open("w") as log:
        for line in process.stderr:
            elapsed_s = time.monotonic() - began
            print(f"{elapsed_s:6.1f} {line}", end="", file=log, flush=True)
            if first_result_s is None and line.rstrip().endswith("/s"):
                first_result_s = elapsed_s
    status, wall_s = process.wait(), time.monotonic() - began
    timer.cancel()
    cached = sum(path.stat().st_size for path in (own / "jit").rglob("*") if path.is_file())
    return Side(
        wall_s, first_result_s, status, cached, json.loads(file.read_text())["results"] if file.exists() else []
    )


def seconds_by_phase(result, previous):
    """A case lasts from the result before it to its own. What the trace has no phase for is the rest."""
    trace = result["trace"] or {"phases": [], "time_s": [0]}
    phases, seconds = trace["phases"], Counter()
    columns = {"Starting": "start", "Building": "build", "Generating": "timed", "Training": "timed"}
    for (at, phase), (end, _) in itertools.pairwise(phases):
        warming = "warm-up" if "first call" in seconds else "first call"
        seconds[warming if phase == "Warming up" else columns.get(phase, "rest")] += end - at
    whole_s = max(trace["time_s"][-1], phases[-1][0] if phases else 0)
    if previous:
        whole_s = (
            datetime.fromisoformat(result["created"]) - datetime.fromisoformat(previous["created"])
        ).total_seconds()
    seconds["rest"] += whole_s - seconds.total()
    return seconds


def print_phases(results):
    def row(name, seconds, figure=""):
        print(f"{name:16}{''.join(f'{seconds[each]:11.1f}' for each in COLUMNS)}{seconds.total():11.1f}  {figure}")

    print(f"{'seconds':16}{''.join(f'{each:>11}' for each in (*COLUMNS, 'all'))}  throughput")
    totals = Counter()
    for result, previous in zip(results, [None, *results], strict=False):
        totals.update(seconds := seconds_by_phase(result, previous))
        figure = f"{rate(result):,.6g}" if result["status"] == "ok" else result["status"]
        row(f"{result['benchmark']} {result['parameters']['batch']}", seconds, " ".join([figure, *result["flags"]]))
    row("all", totals)


def rate(result):
    return result["metrics"][HEADLINES[result["benchmark"]]]["value"]


def compare(benchmark, older, newer, *, timed):
    """Whether the benchmark's figures held."""
    sweeps = [
        [r for r in side.results if (r["benchmark"], r["status"]) == (benchmark, "ok")] for side in (older, newer)
    ]
    if not all(sweeps):
        print(f"FAIL {benchmark}: a checkout has no result")
        return False
    verdicts = []
    for what, pair in (("headline", [max(each, key=rate) for each in sweeps]), ("first", [each[0] for each in sweeps])):
        ratio = rate(pair[1]) / rate(pair[0])
        verdicts.append(abs(ratio - 1) <= ALLOWED or not timed)
        figures = " and ".join(
            f"{rate(each):,.6g} at batch {each['parameters']['batch']} "
            f"(peak {each['metrics']['peak_memory_bytes']['value'] / 2**20:,.0f} MiB)"
            for each in pair
        )
        verdict = "not judged:" if not timed else "PASS" if verdicts[-1] else "FAIL"
        print(f"{verdict} {benchmark}, {what}: {ratio:.4f}x; older and this: {figures}")
    return all(verdicts)


def check(options, scratch):
    deadline = time.monotonic() + (DRY_RUN_S if options.dry_run else WHOLE_S)
    with tarfile.open(options.older) as archive:
        archive.extractall(scratch / "older", filter="data")
    # This one goes first, so that anything still cold counts against it.
    checkouts, sides = {"this": ROOT, "older": scratch / "older"}, {}
    warm_page_cache(checkouts.values(), scratch)
    for name, checkout in checkouts.items():
        side = sides[name] = run(name, checkout, scratch, options, deadline)
        first = "never" if side.first_result_s is None else f"after {side.first_result_s:.1f} s"
        print(f"\n{name}: {side.wall_s:.1f} s, first result {first}, exit status {side.status}, ", end="")
        print(f"{side.jit_cache_bytes / 2**20:,.1f} MiB in the JIT cache")
        print_phases(side.results)
        sys.stdout.flush()
    older, newer = sides["older"], sides["this"]
    whole = older.status == newer.status == 0
    print(
        f"\nWall time: {newer.wall_s / older.wall_s:.2f}x the older one's" if whole else "\nFAIL: a run did not finish"
    )
    verdicts = [compare(benchmark, older, newer, timed=not options.dry_run) for benchmark in HEADLINES]
    return whole and all(verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--older", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--dry-run", action="store_true")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        return 0 if check(options, Path(scratch).resolve()) else 1


if __name__ == "__main__":
    sys.exit(main())
