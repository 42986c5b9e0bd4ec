"""Llama training beside the plain script, on one GPU of 80 GB: tokens/s, a check of the results, and kernel times.

    python -m tests.perf.large_training_gpu --out DIR [--rows 1b-tuned,...] [--sides ours] [--miniature]

It needs torch, transformers, torchao and peft, and nothing else of the app's. Each side of each row has its own
process. All import at once; then shallow models fill the compiler's cache side by side; then the rows are timed
one at a time, while nothing else runs. Where the cache is full already, --no-warm skips that step.

DIR gets results.json and report.txt, rewritten after each process, and log.txt with what the processes printed.
--miniature works on a CPU, and its speeds mean nothing. The exit status is 1 if a process or a check failed.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    model: str
    mode: str
    precision: str
    batch: int


ROWS = {
    "1b-tuned": Row("llama-3.2-1b", "tuned", "bf16", 4),
    "1b-compiled": Row("llama-3.2-1b", "compiled", "bf16", 4),
    "1b-fp8": Row("llama-3.2-1b", "compiled", "fp8", 4),
    "8b-lora": Row("llama-3.1-8b-lora", "compiled", "bf16", 2),
    "8b-lora-tuned": Row("llama-3.1-8b-lora", "tuned", "bf16", 2),
    "8b-lora-fp8": Row("llama-3.1-8b-lora", "compiled", "fp8", 2),
}
USUAL_ROWS = list(ROWS)[:4]
SIDES = ("ours", "plain")
CHECKED_STEPS = 10
FIRST_LOSS_TOLERANCE = {"bf16": 0.001, "fp8": 0.005}
GRADIENT_TOLERANCE = {"bf16": 0.3, "fp8": 0.9}
"""By norm. Rounding grows with depth; unrelated gradients are 1.4 apart, and a missing one is 1 away."""
FALL_TOLERANCE = 0.2
"""Not for LoRA, whose first updates are below bf16's rounding: what is left of them depends on how the sum is fused."""
THREADS = min(4, os.cpu_count() or 1)
"""Of each process's compiler."""
CACHE = Path(tempfile.gettempdir(), "gpuscope-large-training-cache")


class Process:
    def __init__(self, row, side, job, options):
        self.row, self.side, self.title = row, side, f"{row} {side} {job}"
        self._options = options
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        command = [sys.executable, "-m", "tests.perf.large_training_rows", row, side, job]
        self.process = subprocess.Popen(
            command + ["--miniature"] * options.miniature,
            cwd=Path(__file__).parents[2],
            env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(CACHE), "TORCHINDUCTOR_COMPILE_THREADS": str(THREADS)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )

    def wait_for_imports(self):
        while self.process.stdout.readline() not in ("ready\n", ""):
            pass

    def start(self):
        self._started = time.monotonic()
        with suppress(OSError):
            os.write(self.process.stdin.fileno(), b"\n")

    def finish(self):
        """What it told, even if it failed afterwards."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(max(0, self._started + self._options.timeout - time.monotonic()))
        self.process.kill()
        found = {}
        for line in self.process.communicate()[0].splitlines():
            found |= json.loads(line) if line.startswith('{"') else {}
        self._errors.seek(0)
        errors, status = self._errors.read(), self.process.returncode
        heading = f"== {self.title}: exit status {status} after {time.monotonic() - self._started:.0f} s"
        with (self._options.out / "log.txt").open("a", encoding="utf-8") as log:
            log.write(f"{heading}\n{errors}")
        print(heading, f"{found['tokens_per_s']:,.0f} tokens/s" if "tokens_per_s" in found else "", flush=True)
        if status:
            print(errors[-800:], flush=True)
            found["error"] = heading
        return found


def agreement(row, our_side, plain_side):
    ours, plain = our_side["losses"], plain_side["losses"]
    apart = math.dist(our_side["gradient"], plain_side["gradient"]) / math.hypot(*plain_side["gradient"])
    first = abs(ours[0] / plain[0] - 1)
    own_fall, plain_fall = ours[0] - ours[-1], plain[0] - plain[-1]
    passed = first <= FIRST_LOSS_TOLERANCE[row.precision] and apart <= GRADIENT_TOLERANCE[row.precision]
    passed &= "lora" in row.model or abs(own_fall - plain_fall) <= FALL_TOLERANCE * plain_fall
    words = f"from {ours[0]:.4f} and {plain[0]:.4f}, it fell by {own_fall:.4f} and {plain_fall:.4f}"
    return passed, f"{'agrees' if passed else 'DIFFERS'}: gradients {apart:.1%} apart; loss {words}"


def report(results, kernels):
    """Its lines, with the table last, and whether all is well."""
    profiles, table, well = [], [], True
    for name, sides in results.items():
        for side, found in sides.items():
            well &= "error" not in found
            table += [found["error"]] if "error" in found else []
            if "tokens_per_s" in found:
                table.append(
                    f"{name:14}{side:6}{found['tokens_per_s']:>9,.0f} tokens/s ±{found['spread_pct']:.1f}%"
                    f"{found['step_ms']:>8.1f} ms{found['peak_memory_bytes'] / 2**30:>6.1f} GiB  {found['device']}"
                )
            if "kinds_ms" in found:
                kinds = ", ".join(f"{kind} {ms:.1f}" for kind, ms in found["kinds_ms"].items())
                profiles.append(f"{name}, {side}, ms per step: {kinds}")
                shown = found["kernels"][:kernels] if side == "ours" else []
                profiles += [f"{ms:>9.2f}{calls:>5}× {kernel[:110]}" for ms, calls, kernel in shown]
        if all("losses" in sides.get(side, ()) for side in SIDES):
            passed, words = agreement(ROWS[name], *(sides[side] for side in SIDES))
            well &= passed
            table.append(
                f"{name:14}ratio {sides['ours']['tokens_per_s'] / sides['plain']['tokens_per_s']:>8.3f}× {words}"
            )
    return [*profiles, "", *table], well


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rows", default=",".join(USUAL_ROWS), help=f"of {', '.join(ROWS)}; by default the first four")
    parser.add_argument("--sides", default=",".join(SIDES))
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each process, after its imports")
    parser.add_argument("--no-warm", action="store_true")
    parser.add_argument("--miniature", action="store_true")
    options = parser.parse_args()
    rows, sides = options.rows.split(","), options.sides.split(",")
    if unknown := {*rows} - {*ROWS} | {*sides} - {*SIDES}:
        parser.error(f"no such row or side: {', '.join(sorted(unknown))}")
    options.out.mkdir(parents=True, exist_ok=True)

    pairs = [(row, side) for row in rows for side in sides]
    compiled = [] if options.no_warm else [pair for pair in pairs if ROWS[pair[0]].mode == "compiled"]
    warming = [Process(*pair, "warm", options) for pair in compiled]
    timed = [Process(*pair, "time", options) for pair in pairs]
    results = {row: {} for row in rows}
    try:
        for process in warming:
            process.start()
        for process in warming:
            process.finish()
        # Inductor chose these launch settings by timing them while the GPU was shared, so each row chooses again.
        for choice in list(CACHE.rglob("*.best_config")) if warming else ():
            choice.unlink()
        for process in timed:
            process.wait_for_imports()
        for process in timed:
            process.start()
            results[process.row][process.side] = process.finish()
            (options.out / "results.json").write_text(json.dumps(results), encoding="utf-8")
            (options.out / "report.txt").write_text("\n".join(report(results, 40)[0]) + "\n", encoding="utf-8")
    finally:
        for process in (*warming, *timed):
            process.process.kill()
    lines, well = report(results, 10)
    print("\n".join(lines))
    return 0 if well else 1


if __name__ == "__main__":
    sys.exit(main())
