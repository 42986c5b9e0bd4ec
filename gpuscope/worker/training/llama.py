"""The Llamas that `training` and `scaling` train, with all their weights or with LoRA, and the FLOPs of a step."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from gpuscope.spec.benchmarks.training import LORA_SUFFIX
from gpuscope.spec.declaration import Mode
from gpuscope.worker.gpus import gpu_of
from gpuscope.worker.harness.flop_counter import FlopCounter
from gpuscope.worker.harness.modes import skip_attention_masks
from gpuscope.worker.harness.precision import Precision
from gpuscope.worker.harness.seeded_llama import built_shape, seeded_llama
from gpuscope.worker.harness.trial import OutOfMemory
from gpuscope.worker.harness.vram_cap import allocatable_bytes
from gpuscope.worker.training.fp8 import use_fp8
from gpuscope.worker.training.fp8_linear import use_fp8_linears
from gpuscope.worker.training.lora import add_lora
from gpuscope.worker.training.master_weights import MasterWeightsAdamW
from gpuscope.worker.training.models import ModelSize, StepCost, TrainingSetup
from gpuscope.worker.training.trainer import ADAMW_RATE, make_optimizer
from gpuscope.worker.training.tuned_llama import TunedLlama

_FULL_LEARNING_RATE = 1e-6
"""A tenth of the other models', since an AdamW step lowers the loss in proportion to the number of weights."""
_TRAINED_WEIGHT_BYTES = 16
"""The weight, its gradient and AdamW's two moments."""
_GIB = 2**30


def require_vram(name: str, size: ModelSize, precision: Precision, shards: int = 1) -> None:
    """Refuses a model that no batch would let fit. Activations come on top, and the allocator's cap catches those."""
    if not (gpu := gpu_of(precision.device)):
        return
    weights = built_shape(name.removesuffix(LORA_SUFFIX), size.miniature).composed().parameters
    if name.endswith(LORA_SUFFIX):
        needed_bytes = weights * precision.dtype.itemsize
    else:
        # Each rank builds the whole model before it is sharded.
        needed_bytes = weights * max(torch.float32.itemsize, _TRAINED_WEIGHT_BYTES // shards)
    if needed_bytes > (free_bytes := allocatable_bytes(gpu)):
        raise OutOfMemory(
            f"{name} needs over {needed_bytes / _GIB:.1f} GiB of VRAM at any batch, "
            f"and {free_bytes / _GIB:.1f} GiB is free. Choose a smaller model, such as gpt-2."
        )


def build_llama(name: str, size: ModelSize, precision: Precision, *, tuned: bool) -> TrainingSetup:
    """On the precision's device. Trained weights are in fp32, and frozen ones in the type of the arithmetic."""
    # Drawn first: building a model resets the seed, and each rank needs samples of its own.
    draws = torch.randint(2**31, (size.batch, size.sequence))
    lora = name.endswith(LORA_SUFFIX)
    dtype = precision.dtype if lora else torch.float32
    model = seeded_llama(built_shape(name.removesuffix(LORA_SUFFIX), size.miniature), precision.device, dtype)
    model.config.use_cache = False
    if lora:
        add_lora(model, model.model.layers)
    tokens = (draws % model.config.vocab_size).to(precision.device)
    if tuned:
        model = TunedLlama(model, size.sequence, precision.dtype)
        if precision.name == "fp8":
            use_fp8_linears(model.layers)
    elif precision.name == "fp8":
        use_fp8(model)
    batch = {"input_ids": tokens, "labels": tokens}
    return TrainingSetup(model.train(), batch, learning_rate=None if lora else _FULL_LEARNING_RATE)


def make_llama_optimizer(setup: TrainingSetup, precision: Precision, mode: Mode) -> torch.optim.Optimizer:
    weights = [weight for weight in setup.model.parameters() if weight.requires_grad]
    if mode == "compiled" and precision.dtype != torch.float32:
        linears = [module for module in setup.model.layers.modules() if isinstance(module, nn.Linear)]
        if matrices := dict.fromkeys(linear.weight for linear in linears if linear.weight.requires_grad):
            others = [weight for weight in weights if weight not in matrices]
            return MasterWeightsAdamW(list(matrices), others, precision.dtype, setup.learning_rate or ADAMW_RATE)
    return make_optimizer(setup.optimizer, weights, tuned=mode != "stock", learning_rate=setup.learning_rate)


class _StepFlopCounter(FlopCounter):
    """Also counts the backward pass, in which a linear layer repeats its FLOPs for each operand that needs a gradient.

    So a frozen matrix costs two forward passes, where a trained one costs three.
    """

    def __init__(self) -> None:
        super().__init__()
        self.step_flops = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        before = self.flops
        output = super().__torch_function__(func, types, args, kwargs)
        gradients = sum(operand.requires_grad for operand in args[:2]) if func is functional.linear else 2
        self.step_flops += (1 + gradients) * (self.flops - before)
        return output


def count_step(name: str, size: ModelSize, dtype: torch.dtype) -> StepCost:
    """The stock model's work, whatever the mode. It is counted on the meta device, and takes no memory."""
    setup = build_llama(name, size, Precision("", dtype, torch.device("meta")), tuned=False)
    skip_attention_masks(setup.model.to(dtype))
    counter = _StepFlopCounter()
    with counter:
        # Given no mask, transformers reads the positions to look for packed sequences, and meta tensors have no values.
        setup.model(setup.batch["input_ids"], attention_mask=torch.ones_like(setup.batch["input_ids"]))
    return StepCost(counter.step_flops, counter.flops / counter.bytes)
