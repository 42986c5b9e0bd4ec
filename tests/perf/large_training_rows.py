"""One side of one row of large_training_gpu.py, in a process of its own. It needs only the worker's libraries.

    python -m tests.perf.large_training_rows ROW plain|ours warm|time [--miniature]

It imports, prints `ready`, and touches the GPU only after a line on standard input. Each later line is JSON.
"""

import copy
import json
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from functools import partial

import torch
import torch._inductor.compile_fx
import torchao.float8  # noqa: F401
from torch.profiler import ProfilerActivity, profile

from gpuscope.spec.architectures.builtin import PLAIN
from gpuscope.spec.benchmarks.training import LORA_SUFFIX
from gpuscope.spec.messages import WorkerConfig
from gpuscope.worker.harness.precision import Precision
from gpuscope.worker.harness.trial import SEED, Trial, release_memory
from gpuscope.worker.training import workload
from gpuscope.worker.training.llama import build_llama
from gpuscope.worker.training.models import ModelSize
from gpuscope.worker.training.trainer import ADAMW_RATE, Trainer
from tests.perf import large_training_peers as peers
from tests.perf.large_training_gpu import CHECKED_STEPS, ROWS

DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
PROFILED_STEPS = 2
COMPARED_VALUES = 1024
"""Few enough for the pipe, which is read only at the end."""
KINDS = {
    "attention": ("sdpa", "flash", "fmha", "cudnn"),
    "GEMM": ("nvjet", "gemm", "cutlass", "cublas", "aten::mm", "aten::addmm"),
    "optimizer": ("adam", "sqrt_sub"),
    "softmax": ("softmax",),
}


def tell(**figures):
    print(json.dumps(figures), flush=True)


def tell_gradient(projection):
    """Of the first layer's attention output, which the backward pass reaches through all the other layers."""
    trained = [weight for weight in projection.parameters() if weight.requires_grad]
    # With LoRA it is B's. A's starts at zero.
    tell(gradient=trained[-1].grad.flatten()[:COMPARED_VALUES].tolist())


def ours(trial, losses):
    """The benchmark itself, with its checks."""
    trainers, setups, build = [], [], workload.build_llama
    workload.build_llama = lambda *given, tuned: setups.append(build(*given, tuned=tuned)) or setups[0]

    class NotingTrainer(Trainer):
        def step(self, *arguments):
            super().step(*arguments)
            trainers[:] = [self]
            if not losses:
                tell_gradient(setups[0].model.layers[0].out)
            if len(losses) < CHECKED_STEPS:
                losses.append(self.loss.clone())

    workload.Trainer = NotingTrainer
    workload.run(trial)
    return trainers[0].step


def plain(trial, losses):
    """From the weights and tokens that ours starts with, and timed by the same loop."""
    name, miniature = trial.text("model"), trial.text("variant") == "miniature"
    size = ModelSize(trial.integer("batch"), trial.integer("sequence"), miniature)
    start = workload.build_llama(name, size, Precision("bf16", torch.bfloat16, DEVICE), tuned=False)
    tokens, rate = start.batch["input_ids"], start.learning_rate or ADAMW_RATE
    model = peers.build(copy.deepcopy(start.model.config), DEVICE, lora=name.endswith(LORA_SUFFIX))
    model.load_state_dict({peft_name(path): weight for path, weight in start.model.state_dict().items()})
    del start
    release_memory()
    plain_step = peers.training_step(
        model, tokens, rate, compiled=trial.mode == "compiled", fp8=trial.text("precision") == "fp8"
    )

    def step():
        loss = plain_step()
        if not losses:
            tell_gradient(model.model.layers[0].self_attn.o_proj)
        if len(losses) < CHECKED_STEPS:
            losses.append(loss)

    trial.record("compile_s", trial.time(step))
    trial.reset_gpu_peak_memory()
    timing = trial.measure(step)
    trial.rate("tokens_per_s", tokens.numel(), timing)
    trial.record("step_ms", 1000 * timing.median_s)
    return step


def peft_name(path):
    for own, theirs in (
        (".base.weight", ".base_layer.weight"),
        (".a", ".lora_A.default.weight"),
        (".b", ".lora_B.default.weight"),
    ):
        if path.endswith(own):
            return path.removesuffix(own) + theirs
    return path


def kernel_times(trial, step):
    """Milliseconds per step, by kind and by kernel. A CPU has no kernels, so there it is by operator."""
    with profile(activities=[ProfilerActivity.CUDA if trial.on_gpu else ProfilerActivity.CPU]) as profiler:
        trial.time(step, PROFILED_STEPS)
    kinds, kernels = Counter(), []
    for event in profiler.key_averages():
        ms = (event.self_device_time_total if trial.on_gpu else event.self_cpu_time_total) / 1000 / PROFILED_STEPS
        if ms and event.device_type.name == DEVICE.type.upper() and not event.is_user_annotation:
            kinds[kind_of(event.key)] += ms
            kernels.append((round(ms, 3), event.count // PROFILED_STEPS, event.key[:200]))
    return {"kinds_ms": dict(kinds.most_common()), "kernels": sorted(kernels, reverse=True)[:40]}


def kind_of(kernel):
    # Inductor names a kernel after the operators that it feeds, too.
    kinds = ("optimizer", "softmax") if kernel.startswith("triton") else KINDS
    return next((kind for kind in kinds if any(word in kernel.lower() for word in KINDS[kind])), "other")


def main(row_name, side, job, *flags):
    row, miniature = ROWS[row_name], "--miniature" in flags
    if side == "plain" and row.model.endswith(LORA_SUFFIX):
        import peft  # noqa: F401
    print("ready", flush=True)
    if not sys.stdin.readline():
        return
    if job == "warm":
        # The layers share their compiled code, and without the others all the rows fit on the card together.
        # Under peft the first has code of its own, since its input needs no gradient.
        layers = 2 if row.model.endswith(LORA_SUFFIX) else 1
        PLAIN.update({name: replace(shape, layers=layers) for name, shape in PLAIN.items()})
    if miniature:
        # At the usual rate, a miniature's loss falls by no more than its rounding error.
        workload.build_llama = lambda *given, tuned: replace(build_llama(*given, tuned=tuned), learning_rate=1e-3)
    if miniature and DEVICE.type == "cpu":
        # A CPU can emulate FP8, which the benchmark refuses, and its C++ compiler would take minutes per row.
        torch.compile = partial(torch.compile, backend="aot_eager")
        workload.use_precision = lambda name, device: Precision(name, torch.bfloat16, device)
    setting = {"model": row.model, "precision": row.precision, "batch": row.batch}
    setting |= {"sequence": 32, "variant": "miniature"} if miniature else {"sequence": 2048, "variant": "full"}
    preset = "smoke" if miniature or job == "warm" else "quick"
    trial = Trial(WorkerConfig("", row.mode, preset, "", tempfile.gettempdir()), setting, DEVICE)
    torch.manual_seed(SEED)
    losses = []
    step = (ours if side == "ours" else plain)(trial, losses)
    if job == "warm":
        return
    trial.record_peak_memory()
    while len(losses) < CHECKED_STEPS:
        step()
    tell(
        **trial.outcome.metrics,
        spread_pct=trial.outcome.spreads_pct.get("tokens_per_s"),
        losses=[loss.item() for loss in losses],
        device=torch.cuda.get_device_name() if trial.on_gpu else "CPU",
        versions={name: sys.modules[name].__version__ for name in ("torch", "transformers", "torchao")},
    )
    tell(**kernel_times(trial, step))


if __name__ == "__main__":
    main(*sys.argv[1:])
