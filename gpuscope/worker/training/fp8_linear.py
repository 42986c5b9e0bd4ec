"""The tuned Llama's FP8 linear layer. Its recipe is torchao's default: a dynamic scale per tensor, e5m2 gradients."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gpuscope.worker.gpus import gpu_of

_ALIGNMENT = 16
"""An FP8 GEMM's inner size is a multiple of it. In a weight's gradient, that size is the batch's tokens."""
_GRADIENT_TYPES = {torch.float8_e4m3fn: torch.float8_e5m2, torch.float8_e4m3fnuz: torch.float8_e5m2fnuz}
_LEAST_AMAX = 1e-12


class Fp8Linear(nn.Linear):
    """For a matrix of inputs, in the type that the output is to have."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear.in_features, linear.out_features, bias=False, device="meta")
        self.weight = linear.weight
        gpu = gpu_of(linear.weight.device)
        self.fp8 = gpu.fp8_dtype if gpu else torch.float8_e4m3fn

    def forward(self, x: Tensor) -> Tensor:
        if spare := -len(x) % _ALIGNMENT:
            return self.forward(functional.pad(x, (0, 0, 0, spare)))[: len(x)]
        output: Tensor = _Fp8Product.apply(x, self.weight, self.fp8)  # type: ignore[no-untyped-call, unused-ignore]
        return output


def use_fp8_linears(blocks: nn.Module) -> None:
    for path, module in list(blocks.named_modules()):
        if isinstance(module, nn.Linear):
            blocks.set_submodule(path, Fp8Linear(module))


class _Fp8Product(torch.autograd.Function):
    """x · Wᵀ. An FP8 GEMM reads both operands along its inner size, so the backward pass needs them transposed."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, fp8: torch.dtype) -> Tensor:
        inputs, inputs_transposed, input_scale = _quantize(x, fp8, transposed=context.needs_input_grad[1])
        weights, weights_transposed, weight_scale = _quantize(weight, fp8, transposed=True)
        context.save_for_backward(inputs_transposed, input_scale, weights_transposed, weight_scale)
        context.weight_type = weight.dtype
        return torch._scaled_mm(inputs, weights.T, input_scale, weight_scale, out_dtype=x.dtype, use_fast_accum=True)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        inputs, input_scale, weights, weight_scale = context.saved_tensors
        gradient, transposed, scale = _quantize(upstream, _GRADIENT_TYPES[weights.dtype], transposed=inputs is not None)
        input_gradient = torch._scaled_mm(gradient, weights.T, scale, weight_scale, out_dtype=upstream.dtype)
        if transposed is None:
            return input_gradient, None, None
        weight_gradient = torch._scaled_mm(transposed, inputs.T, scale, input_scale, out_dtype=context.weight_type)
        return input_gradient, weight_gradient, None


def _quantize(x: Tensor, fp8: torch.dtype, *, transposed: bool) -> tuple[Tensor, Tensor | None, Tensor]:
    """`x` in FP8, the same transposed if asked, and the scale that restores it."""
    # Rows first, so that the compiler fuses it into the kernel that writes `x`.
    amax = torch.linalg.vector_norm(x, torch.inf, 1).max().float().clamp(_LEAST_AMAX)
    # A power of two, so that scaling is exact in bf16 too.
    factor = (torch.finfo(fp8).max / amax).log2().floor().exp2()
    if transposed and x.is_cuda and torch.compiler.is_compiling():
        return *_cast_and_transpose(x, factor, fp8), 1 / factor
    codes = (x * factor).to(fp8).contiguous()
    return codes, codes.T.contiguous() if transposed else None, 1 / factor


@torch.library.custom_op("gpuscope::cast_and_transpose", mutates_args=())
def _cast_and_transpose(x: Tensor, factor: Tensor, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    """In one pass, where the compiler's own kernels would make one for each layout, and transpose slowly."""
    from gpuscope.worker.training.fp8_cast_kernel import cast_into

    codes, transposed = _empty_layouts(x, factor, fp8)
    cast_into(x.contiguous(), factor, codes, transposed)
    return codes, transposed


@_cast_and_transpose.register_fake
def _empty_layouts(x: Tensor, factor: Tensor, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape, dtype=fp8), x.new_empty(x.shape[::-1], dtype=fp8)
