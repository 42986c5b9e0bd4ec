from dataclasses import replace
from functools import cache, partial
from unittest.mock import Mock

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from gpuscope.bench.parameters import expand
from gpuscope.errors import UsageError
from gpuscope.spec.architectures.builtin import SHAPES
from gpuscope.spec.benchmarks import scaling, training
from gpuscope.spec.benchmarks.training import LLAMA_RECIPES
from gpuscope.spec.declaration import Target
from gpuscope.worker.harness.modes import enter_mode
from gpuscope.worker.harness.precision import Precision
from gpuscope.worker.harness.trial import OutOfMemory
from gpuscope.worker.training import chunked_loss, llama, tuned_llama
from gpuscope.worker.training.fp8_linear import Fp8Linear
from gpuscope.worker.training.llama import build_llama, count_step, make_llama_optimizer
from gpuscope.worker.training.master_weights import MasterWeightsAdamW
from gpuscope.worker.training.models import ModelSize
from gpuscope.worker.training.trainer import Trainer
from gpuscope.worker.training.tuned_llama import TunedLlama
from tests.trials import DEVICE, can_compile, distance, make_trial, run_trial

FULL, LORA = LLAMA_RECIPES
SIZE = ModelSize(3, 16, miniature=True)
META = torch.device("meta")
TOLERANCE = {"fp32": 1e-3, "bf16": 0.05, "fp8": 0.3}


def precision_of(name, device=DEVICE):
    return Precision(name, torch.float32 if name == "fp32" else torch.bfloat16, device)


def build(name, mode, precision):
    torch.manual_seed(0)
    return build_llama(name, SIZE, precision_of(precision), tuned=mode != "stock")


def trained_weights(model):
    """Copies, by their names in the tuned layout."""
    model = model if isinstance(model, TunedLlama) else TunedLlama(model, SIZE.sequence, torch.float32)
    return {name: weight.detach().clone() for name, weight in model.named_parameters() if weight.requires_grad}


def three_steps(setup, optimizer, mode, precision):
    graphs, losses = enter_mode(make_trial("training", mode)), []
    if mode == "compiled":
        setup.model.compile_layers()
    trainer = Trainer(lambda: setup.model(**setup.batch).loss, optimizer, precision_of(precision), graphs)
    for _ in range(3):
        trainer.step()
        graphs.enable_capture()
        losses.append(trainer.loss.item())
    return losses


@cache
def train_with_sgd(name, mode, precision):
    """The losses, and how far each weight moved. Plain SGD, since Adam hides a gradient's scale."""
    before, setup = trained_weights(build(name, mode, precision).model), build(name, mode, precision)
    losses = three_steps(setup, torch.optim.SGD(setup.model.parameters(), 0.1), mode, precision)
    return losses, {name: weight - before[name] for name, weight in trained_weights(setup.model).items()}


@pytest.fixture
def traced(monkeypatch):
    """On a CPU, torch.compile traces as on a GPU but skips the C++ compiler's minute."""
    if not can_compile():
        pytest.skip("this machine has no compiler")
    if DEVICE.type == "cpu":
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))


@pytest.mark.parametrize("name", LLAMA_RECIPES)
@pytest.mark.parametrize(
    ("mode", "precision"),
    [("tuned", "fp32"), ("tuned", "bf16"), ("tuned", "fp8"), ("compiled", "bf16"), ("compiled", "fp8")],
)
def test_each_mode_trains_as_stock_does(name, mode, precision, monkeypatch, request):
    if mode == "compiled":
        request.getfixturevalue("traced")
    monkeypatch.setattr(chunked_loss, "CHUNK_TOKENS", 20)
    stock_losses, stock_changes = train_with_sgd(name, "stock", precision)
    losses, changes = train_with_sgd(name, mode, precision)
    assert losses == pytest.approx(stock_losses, rel=TOLERANCE[precision] / 50)
    assert changes.keys() == stock_changes.keys()
    for weight, change in changes.items():
        assert distance(change, stock_changes[weight]) < TOLERANCE[precision], weight


@pytest.mark.parametrize("tokens", [32, 21])
@pytest.mark.parametrize("size", [1e-6, 1e3])
def test_an_fp8_layer_is_within_fp8s_rounding_of_the_exact_products(tokens, size):
    torch.manual_seed(0)
    exact = torch.nn.Linear(64, 48, bias=False, device=DEVICE)
    x, upstream = (size * torch.randn(tokens, width, device=DEVICE).bfloat16() for width in (64, 48))
    found = []
    for layer, inputs in ((Fp8Linear(exact), x.requires_grad_()), (exact, x.float())):
        output = layer(inputs)
        found.append([output, *torch.autograd.grad(output, (inputs, layer.weight), upstream.to(output.dtype))])
    for ours, expected, most in zip(*found, (0.05, 0.08, 0.08), strict=True):
        assert 0.02 < distance(ours.detach(), expected.detach()) < most


@pytest.mark.parametrize(("name", "per_matrix"), [(FULL, 3), (LORA, 2)])
def test_a_frozen_fp8_matrix_gets_no_gradient(name, per_matrix, monkeypatch):
    monkeypatch.setattr(torch, "_scaled_mm", gemm := Mock(wraps=torch._scaled_mm))
    setup = build(name, "tuned", "fp8")
    with precision_of("fp8").autocast():
        loss = setup.model(**setup.batch).loss
    loss.backward()
    assert gemm.call_count == per_matrix * 5 * len(setup.model.layers)


def test_repeated_keys_train_as_grouped_ones_do(monkeypatch):
    monkeypatch.setattr(tuned_llama, "_has_fused_gqa", lambda *_: False)
    _, changes = train_with_sgd.__wrapped__(FULL, "tuned", "fp32")
    for weight, change in train_with_sgd(FULL, "stock", "fp32")[1].items():
        assert distance(changes[weight], change) < TOLERANCE["fp32"], weight


def test_master_weights_follow_torchs_adamw(traced):
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(32, 16, device=DEVICE)) for _ in range(2)]
    theirs = [torch.nn.Parameter(weight.detach().clone()) for weight in ours]
    optimizer, reference = MasterWeightsAdamW(ours[:1], ours[1:], torch.bfloat16, 0.1), torch.optim.AdamW(theirs, 0.1)
    # Down to the size of epsilon.
    sizes = torch.logspace(-9, 0, 16, device=DEVICE)
    for _ in range(4):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = (torch.randn_like(other) * sizes).to(own.dtype)
            other.grad = own.grad.float()
        optimizer.step()
        reference.step()
    torch.testing.assert_close([*optimizer.masters, ours[1]], theirs)
    assert torch.equal(ours[0], optimizer.masters[0].bfloat16())
    optimizer.zero_grad()
    assert [weight.grad for weight in ours] == [None, None]


def test_compiled_updates_every_weight_as_stock_does(traced):
    def train(mode):
        setup = replace(build(FULL, mode, "bf16"), learning_rate=1e-3)
        optimizer = make_llama_optimizer(setup, precision_of("bf16"), mode)
        assert isinstance(optimizer, MasterWeightsAdamW) == (mode == "compiled")
        return three_steps(setup, optimizer, mode, "bf16"), trained_weights(setup.model)

    before = trained_weights(build(FULL, "stock", "bf16").model)
    (stock_losses, stock_weights), (losses, weights) = train("stock"), train("compiled")
    assert losses == pytest.approx(stock_losses, rel=1e-3)
    for name, weight in weights.items():
        assert distance(weight - before[name], stock_weights[name] - before[name]) < 0.15, name


def test_the_loss_holds_one_chunk_of_logits_at_a_time(monkeypatch):
    monkeypatch.setattr(chunked_loss, "CHUNK_TOKENS", 20)
    setup, rows = build(FULL, "tuned", "fp32"), []
    setup.model.loss_kernels = chunked_loss.LossKernels(lambda logits: rows.append(len(logits)) or logits.softmax(-1))
    setup.model(**setup.batch).loss.backward()
    assert rows == [20, 20, 8]


@pytest.mark.parametrize("name", LLAMA_RECIPES)
def test_a_tuned_step_never_reads_a_value_on_the_host(name):
    """A CUDA graph could not capture it."""
    setup, tags = build(name, "tuned", "bf16"), set()

    class NoteTags(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            tags.update(func.tags)
            return func(*args, **(kwargs or {}))

    with NoteTags(), precision_of("bf16").autocast():
        setup.model(**setup.batch).loss.backward()
    assert torch.Tag.pointwise in tags
    assert not tags & {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@pytest.mark.parametrize("name", LLAMA_RECIPES)
def test_counted_flops_are_those_that_autograd_does(name):
    setup = build(name, "stock", "fp32")
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as done:
        setup.model(**setup.batch).loss.backward()
    # The tolerance is for the small product that makes the rotary angles.
    assert count_step(name, SIZE, torch.bfloat16).flops == pytest.approx(done.get_total_flops(), abs=200)


def test_the_full_models_flops_are_those_of_their_published_shapes():
    tokens, size = 2048, ModelSize(1, 2048)
    matrices = 16 * (2 * 2048 * 2048 + 2 * 2048 * 512 + 3 * 2048 * 8192) + 128_256 * 2048
    assert count_step(FULL, size, torch.bfloat16).flops == tokens * (6 * matrices + 12 * 16 * 2048 * tokens)

    frozen = 32 * (2 * 4096 * 4096 + 2 * 4096 * 1024 + 3 * 4096 * 14_336) + 128_256 * 4096
    # Nothing before the first layer is trained, so its Q, K and V projections pass no gradient back.
    spared = 2 * 4096 * (4096 + 2 * 1024 + 3 * 16)
    per_token = 4 * frozen + 6 * 41_943_040 + 12 * 32 * 4096 * tokens - spared
    assert count_step(LORA, size, torch.bfloat16).flops == tokens * per_token


def test_the_models_have_their_published_sizes():
    def sizes(name):
        model = build_llama(name, ModelSize(1, 8), precision_of("bf16", META), tuned=True).model
        found = {}
        for weight in model.parameters():
            kind = (weight.requires_grad, weight.dtype)
            found[kind] = found.get(kind, 0) + weight.numel()
        return found

    assert sizes(FULL) == {(True, torch.float32): SHAPES[FULL].parameters}
    adapters = 32 * 16 * (2 * (4096 + 4096) + 2 * (4096 + 1024) + 3 * (4096 + 14_336))
    assert sizes(LORA) == {(False, torch.bfloat16): SHAPES["llama-3.1-8b"].parameters, (True, torch.float32): adapters}


@pytest.mark.parametrize(
    ("name", "shards", "fits_gib", "needs"),
    [(FULL, 1, 19, "18.4"), (FULL, 2, 10, "9.2"), (FULL, 8, 5, "4.6"), (LORA, 1, 15, "15.0")],
)
def test_a_card_that_no_batch_would_fit_is_told_what_it_lacks(name, shards, fits_gib, needs, monkeypatch):
    monkeypatch.setattr(llama, "gpu_of", lambda _: "a card")
    require = partial(llama.require_vram, name, ModelSize(1, 2048), precision_of("bf16"), shards)
    monkeypatch.setattr(llama, "allocatable_bytes", lambda _: fits_gib * 2**30)
    require()
    monkeypatch.setattr(llama, "allocatable_bytes", lambda _: (fits_gib - 1) * 2**30)
    with pytest.raises(OutOfMemory, match=f"over {needs} GiB of VRAM at any batch, and {fits_gib - 1}.0 GiB is free"):
        require()


@pytest.mark.parametrize(("mode", "layers"), [("stock", 14), ("tuned", 10)])
def test_fp8_converts_the_frozen_layers_and_leaves_them_frozen(mode, layers):
    model = build(LORA, mode, "fp8").model
    converted = [module for module in model.modules() if type(module).__name__ in ("Float8Linear", "Fp8Linear")]
    assert [module.weight.requires_grad for module in converted] == [False] * layers


@pytest.mark.parametrize(("name", "mode"), [(FULL, "stock"), (LORA, "tuned")])
def test_a_run_reports_the_counted_flops(name, mode):
    found = run_trial("training", mode, model=name, precision="bf16").metrics
    counted = count_step(name, ModelSize(4, 32, miniature=True), torch.bfloat16)
    assert found["tflops"] * found["step_ms"] * 1e9 == pytest.approx(counted.flops)
    assert found["tokens_per_s"] == pytest.approx(32 * found["samples_per_s"])


@pytest.mark.parametrize("declared", [training.BENCHMARK, scaling.BENCHMARK], ids=lambda each: each.name)
def test_a_llama_runs_only_when_named_and_then_in_bf16(declared):
    target = Target("gpu", 2)
    for preset in ("smoke", "quick", "full"):
        assert not [setting for setting, _ in expand(declared, preset, target, {}) if setting["model"] in LLAMA_RECIPES]
    setting = expand(declared, "quick", target, {"model": [LORA]})[0][0]
    assert (setting["precision"], setting["sequence"], setting["batch"]) == ("bf16", 2048, 1)
    with pytest.raises(UsageError, match="Use bf16"):
        expand(declared, "quick", target, {"model": [FULL], "precision": ["fp16"]})

    rates = {"tokens_per_s": 6000, "samples_per_s": 3}
    assert declared.relate(setting, rates | {"mean_power_w": 500}, [])["tokens_per_joule"] == 12
    assert "tokens_per_joule" not in declared.relate(setting, rates, [])


@pytest.mark.parametrize("strategy", ["tensor", "pipeline", "expert"])
def test_a_strategy_that_llama_lacks_is_refused_by_name(strategy):
    with pytest.raises(UsageError, match=f"strategy {strategy} .* For {FULL}, use ddp or fsdp"):
        expand(scaling.BENCHMARK, "quick", Target("gpu", 2), {"model": [FULL], "strategy": [strategy]})


def test_scaling_has_fp8_for_llama_alone():
    assert expand(scaling.BENCHMARK, "quick", Target("gpu", 2), {"model": [FULL], "precision": ["fp8"]})
    with pytest.raises(UsageError, match="fp8 needs model llama"):
        expand(scaling.BENCHMARK, "quick", Target("gpu", 2), {"precision": ["fp8"]})
