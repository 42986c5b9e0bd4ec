"""The `diffusion` workload."""

import base64
import io
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from gpuscope.spec.architectures.builtin import SHAPES
from gpuscope.spec.variant import is_miniature
from gpuscope.worker.diffusion.models import build_pipeline
from gpuscope.worker.diffusion.pipelines import (
    DiffusionInputs,
    ImageSampler,
    stock_sampler,
    tune_pipeline,
    tuned_sampler,
)
from gpuscope.worker.harness.flop_counter import FlopCounter
from gpuscope.worker.harness.modes import compiled_if_asked, enter_mode, first_call
from gpuscope.worker.harness.precision import Precision, use_precision
from gpuscope.worker.harness.trial import Invalid, Trial, require_finite

_DIFFERENCE_GAIN = 8
"""Differences of a few levels in 255 would not show otherwise."""


@torch.no_grad()
def run(trial: Trial) -> None:
    precision = use_precision(trial.text("precision"), trial.device)
    real = trial.text("model") not in SHAPES
    trial.outcome.details.update(
        weights="real" if real else "seeded random", tf32="on" if precision.name == "tf32" else "off"
    )
    pixels = _measure(trial, precision)
    trial.record_peak_memory()
    if trial.text("study") == "precision":
        _study_precision(trial, real)
    elif real:
        trial.outcome.pictures[precision.name] = _png(pixels[0])


def _measure(trial: Trial, precision: Precision) -> torch.Tensor:
    graphs = enter_mode(trial)
    batch, steps, stock = trial.integer("batch"), trial.integer("steps"), trial.mode == "stock"

    def build() -> Any:
        trial.phase("Building")
        pipeline = _build(trial, precision.dtype)
        return pipeline if stock else tune_pipeline(pipeline)

    pipeline = trial.model_cache.get((trial.text("model"), is_miniature(trial.setting), precision.dtype), build)
    inputs = DiffusionInputs.draw(pipeline, batch, trial.integer("size"), steps)
    sample = (
        stock_sampler(pipeline, inputs)
        if stock
        else tuned_sampler(pipeline, inputs, graphs, lambda function: compiled_if_asked(trial, function))
    )
    last: dict[str, torch.Tensor] = {}

    def generate() -> None:
        with _autocast(precision):
            last["images"] = sample(lambda _: trial.progress())
        last["pixels"] = _pixels(last["images"])

    flop_counter = FlopCounter()

    def count() -> None:
        with torch.compiler.set_stance("force_eager"), _autocast(precision):
            _count_from_two_steps(sample, pipeline.scheduler, flop_counter)

    if trial.mode == "compiled":
        count()
    first_call_s = first_call(trial, graphs, generate if trial.mode == "compiled" else count)
    timing = trial.measure(generate, name="Generating", first_call_s=first_call_s)
    require_finite("the images", last["images"])
    if (last["pixels"].flatten(1).amin(1) == last["pixels"].flatten(1).amax(1)).any():
        raise Invalid("An image came out as one flat colour.")

    trial.rate("images_per_s", batch, timing)
    trial.record("seconds_per_image", timing.median_s / batch, timing)
    trial.record("seconds_per_batch", timing.median_s, timing)
    trial.rate("steps_per_s", steps, timing)
    trial.rate("tflops", flop_counter.flops / 1e12, timing)
    trial.record("flop_per_byte", flop_counter.flops / flop_counter.bytes)
    trial.outcome.details["scheduler"] = type(pipeline.scheduler).__name__
    return last["pixels"]


def _count_from_two_steps(sample: ImageSampler, scheduler: Any, counter: FlopCounter) -> None:
    """Counts a whole call. Every step runs the same kernels, so two also let the libraries tune all of them."""
    counts: list[tuple[int, int]] = []

    def note(_latents: torch.Tensor) -> bool:
        counts.append((counter.flops, counter.bytes))
        return len(counts) == 2

    with counter:
        sample(note)
    skipped = len(scheduler.timesteps) - len(counts)
    counter.flops += skipped * (counts[-1][0] - counts[0][0])
    counter.bytes += skipped * (counts[-1][1] - counts[0][1])


def _study_precision(trial: Trial, real: bool) -> None:
    """Generates one image in fp32, then again with the same weights rounded, and compares them at every step."""
    trial.phase("Comparing with fp32")
    trial.model_cache.clear()
    pipeline = _build(trial, torch.float32)
    latents: dict[str, list[torch.Tensor]] = {}
    pixels: dict[str, torch.Tensor] = {}

    def sample_in(name: str) -> None:
        precision, steps = use_precision(name, trial.device), latents.setdefault(name, [])

        def keep(step: torch.Tensor) -> None:
            steps.append(step.float().cpu())
            trial.progress()

        pipeline.to(dtype=precision.dtype, silence_dtype_warnings=True)
        inputs = DiffusionInputs.draw(pipeline, 1, trial.integer("size"), trial.integer("steps"))
        with _autocast(precision):
            images = stock_sampler(pipeline, inputs)(keep)
        require_finite(f"the {name} image", images)
        pixels[name] = _pixels(images)[0]

    studied = trial.text("precision")
    sample_in("fp32")
    sample_in(studied)
    pairs = zip(latents["fp32"], latents[studied], strict=True)
    differences = [100 * float((rounded - exact).norm() / exact.norm()) for exact, rounded in pairs]
    trial.outcome.series.update(step=[float(n + 1) for n in range(len(differences))], difference_pct=differences)
    trial.record("latent_difference_pct", differences[-1])
    if real:
        gap = (pixels[studied].int() - pixels["fp32"].int()).abs()
        trial.record("pixel_difference", float(gap.float().mean()))
        pixels[f"difference × {_DIFFERENCE_GAIN}"] = (gap * _DIFFERENCE_GAIN).clamp(max=255).byte()
        trial.outcome.pictures.update({name: _png(picture) for name, picture in pixels.items()})


def _build(trial: Trial, dtype: torch.dtype) -> Any:
    return build_pipeline(trial.text("model"), is_miniature(trial.setting), trial.device, dtype)


def _autocast(precision: Precision) -> AbstractContextManager[object]:
    return precision.autocast() if precision.name.endswith("-autocast") else nullcontext()


def _pixels(images: torch.Tensor) -> torch.Tensor:
    return (images * 255).round().byte().cpu()


def _png(pixels: torch.Tensor) -> str:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
