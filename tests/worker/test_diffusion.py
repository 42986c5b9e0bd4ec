import base64
import io
import json

import pytest
import torch
import transformers
from PIL import Image

from gpuscope.spec.architectures.builtin import SHAPES
from gpuscope.worker.diffusion import workload
from gpuscope.worker.diffusion.models import build_pipeline
from gpuscope.worker.diffusion.pipelines import DiffusionInputs, stock_sampler, tune_pipeline, tuned_sampler
from gpuscope.worker.harness.flop_counter import FlopCounter
from gpuscope.worker.harness.modes import compiled_if_asked, enter_mode
from gpuscope.worker.harness.precision import use_precision
from gpuscope.worker.harness.trial import Invalid, Unsupported
from tests.trials import DEVICE, distance, make_trial, on_gpu, run_trial

TOLERANCE = {"fp32": 1e-3, "fp16": 0.02, "bf16": 0.1}


@pytest.mark.parametrize(
    ("model", "mode", "precision"),
    [
        ("sd-1.5", "tuned", "fp32"),
        ("sdxl", "tuned", "fp32"),
        on_gpu("sd-1.5", "tuned", "fp16"),
        on_gpu("sd-1.5", "tuned", "bf16"),
        on_gpu("sdxl", "tuned", "fp16"),
        on_gpu("sd-1.5", "compiled", "fp16"),
    ],
)
@torch.no_grad()
def test_each_mode_generates_the_stock_pipelines_images(model, mode, precision):
    pipeline = build_pipeline(model, True, DEVICE, use_precision(precision, DEVICE).dtype)
    inputs = DiffusionInputs.draw(pipeline, batch=2, size=64, steps=6)
    stock_steps, steps = [], []
    expected = stock_sampler(pipeline, inputs)(stock_steps.append)

    trial = make_trial("diffusion", mode)
    graphs = enter_mode(trial)
    sample = tuned_sampler(tune_pipeline(pipeline), inputs, graphs, lambda f: compiled_if_asked(trial, f))
    sample(lambda _: None)
    graphs.enable_capture()
    sample(lambda _: None)

    assert distance(sample(steps.append), expected) < TOLERANCE[precision]
    assert len(steps) == len(stock_steps)
    assert distance(steps[-1], stock_steps[-1]) < TOLERANCE[precision]
    assert distance(expected[0], expected[1]) > TOLERANCE[precision]


@pytest.mark.parametrize(("model", "unet"), [("sd-1.5", 859_520_964), ("sdxl", 2_567_463_684)])
def test_the_architectures_are_the_published_ones(model, unet):
    pipeline = build_pipeline(model, False, torch.device("meta"), torch.float16)
    parts = [part for part in pipeline.components.values() if isinstance(part, torch.nn.Module)]
    assert pipeline.unet.num_parameters() == unet
    assert sum(part.num_parameters() for part in parts) == SHAPES[model].parameters
    assert not any(part.training for part in parts)


def test_modes_count_the_same_work_and_report_consistent_rates():
    stock, tuned = (run_trial("diffusion", mode, batch=2).metrics for mode in ("stock", "tuned"))
    assert tuned["tflops"] * tuned["seconds_per_batch"] == pytest.approx(stock["tflops"] * stock["seconds_per_batch"])
    assert tuned["images_per_s"] == pytest.approx(1 / tuned["seconds_per_image"])
    assert tuned["images_per_s"] == pytest.approx(2 / tuned["seconds_per_batch"])


@pytest.mark.parametrize(("model", "steps"), [("sd-1.5", 5), ("sdxl", 5), ("sdxl", 1)])
@pytest.mark.parametrize("mode", ["stock", "tuned"])
@torch.no_grad()
def test_the_flops_counted_from_two_steps_are_those_of_a_whole_call(model, steps, mode):
    pipeline = build_pipeline(model, True, DEVICE, torch.float32)
    inputs = DiffusionInputs.draw(pipeline, batch=1, size=64, steps=steps)
    graphs, calls = enter_mode(make_trial("diffusion", "stock")), []
    sample = stock_sampler(pipeline, inputs)
    if mode == "tuned":
        sample = tuned_sampler(tune_pipeline(pipeline), inputs, graphs, lambda function: function)
    pipeline.unet.register_forward_hook(lambda *_: calls.append(1))

    workload._count_from_two_steps(sample, pipeline.scheduler, short := FlopCounter())
    assert len(calls) == min(steps, 2)
    with FlopCounter() as whole:
        sample(lambda _: None)
    assert (short.flops, short.bytes) == (whole.flops, whole.bytes)


def test_a_study_with_random_weights_has_differences_but_no_picture():
    outcome = run_trial("diffusion", precision="bf16", study="precision", steps=3)
    assert outcome.details["weights"] == "seeded random"
    assert outcome.pictures == {}
    assert outcome.series["step"] == [1, 2, 3, 4]
    assert all(0 < difference < 20 for difference in outcome.series["difference_pct"])


@pytest.fixture
def saved_pipeline(tmp_path):
    pipeline = build_pipeline("sd-1.5", True, torch.device("cpu"), torch.float32)
    letters = [letter + end for letter in "abcdefghijklmnopqrstuvwxyz" for end in ("", "</w>")]
    vocabulary = {token: number for number, token in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    pipeline.register_modules(tokenizer=transformers.CLIPTokenizer(vocab=vocabulary, merges=[]))
    pipeline.save_pretrained(tmp_path / "pipeline")
    return tmp_path / "pipeline"


def test_a_study_with_real_weights_shows_both_pictures_and_their_difference(saved_pipeline):
    outcome = run_trial("diffusion", model=str(saved_pipeline), precision="fp16", study="precision")
    pictures = {name: Image.open(io.BytesIO(base64.b64decode(png))) for name, png in outcome.pictures.items()}
    assert outcome.details["weights"] == "real"
    assert list(pictures) == ["fp32", "fp16", "difference × 8"]
    assert {picture.size for picture in pictures.values()} == {(64, 64)}
    assert 0 < outcome.metrics["pixel_difference"] < 5


def test_a_pipeline_of_another_kind_is_refused_by_name(tmp_path):
    (tmp_path / "model_index.json").write_text(json.dumps({"_class_name": "FluxPipeline"}))
    with pytest.raises(Unsupported, match="FluxPipeline"):
        run_trial("diffusion", model=str(tmp_path))


def test_nan_output_is_invalid(monkeypatch):
    def poisoned(*arguments):
        pipeline = build_pipeline(*arguments)
        pipeline.unet.conv_out.bias.fill_(torch.nan)
        return pipeline

    monkeypatch.setattr(workload, "build_pipeline", poisoned)
    with pytest.raises(Invalid, match="NaN"):
        run_trial("diffusion")
