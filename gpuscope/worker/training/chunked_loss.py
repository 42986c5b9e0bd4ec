"""The LM head and its cross-entropy, a chunk of tokens at a time, so that a batch's logits never exist together."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

CHUNK_TOKENS = 2048
"""Each chunk reads the head and adds to its gradient, so small chunks cost memory traffic."""


def _softmax(logits: Tensor) -> Tensor:
    """torch sums in fp32 whatever the type, so the logits need no fp32 copy."""
    return logits.softmax(-1)


def _scaled(gradient: Tensor, scale: Tensor) -> Tensor:
    """Unlike a scalar, a matrix of one element makes the product fp32, so scaling and casting take one pass."""
    return gradient * scale.view(1, 1)


class LossKernels(NamedTuple):
    """The passes over memory that a compiler makes faster."""

    softmax: Callable[[Tensor], Tensor] = _softmax
    scaled: Callable[[Tensor, Tensor], Tensor] = _scaled


def next_token_loss(hidden: Tensor, head: Tensor, labels: Tensor, kernels: LossKernels) -> Tensor:
    """The mean over all positions but each sequence's last. `hidden` has a row per token, in the type of the GEMMs.

    It is not for fp16, where the gradients would underflow before a loss scale could reach them.
    """
    batch, sequence = labels.shape
    scored = (torch.arange(sequence, device=labels.device) < sequence - 1).repeat(batch)[:, None]
    targets = labels.roll(-1, 1).view(-1, 1)
    with torch.autocast(hidden.device.type, enabled=False):
        total: Tensor = _SummedLoss.apply(hidden * scored, head, targets, scored, kernels)  # type: ignore[no-untyped-call, unused-ignore]
    return total / (batch * (sequence - 1))


class _SummedLoss(torch.autograd.Function):
    """The gradients are computed while a chunk's logits exist, so nothing is computed twice.

    The rows of `hidden` that are not `scored` are zero, which keeps them out of the head's gradient.
    """

    @staticmethod
    def forward(
        context: Any, hidden: Tensor, head: Tensor, targets: Tensor, scored: Tensor, kernels: LossKernels
    ) -> Tensor:
        weights, hidden_gradient = head.to(hidden.dtype), torch.empty_like(hidden)
        head_gradient = torch.empty_like(weights) if context.needs_input_grad[1] else None
        at_targets = []
        for start in range(0, len(hidden), CHUNK_TOKENS):
            chunk = slice(start, start + CHUNK_TOKENS)
            # The logits' gradient is their softmax, less 1 at the target.
            gradient = kernels.softmax(hidden[chunk] @ weights.T)
            at_targets.append(gradient.gather(1, targets[chunk]))
            gradient.scatter_(1, targets[chunk], at_targets[-1] - 1)
            torch.mm(gradient, weights, out=hidden_gradient[chunk])
            if head_gradient is not None:
                head_gradient.addmm_(gradient.T, hidden[chunk], beta=1 if start else 0)
            del gradient
        context.save_for_backward(hidden_gradient, head_gradient)
        context.scaled = kernels.scaled
        return -(torch.cat(at_targets).float().log() * scored).sum()

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients = (None if saved is None else context.scaled(saved, upstream) for saved in context.saved_tensors)
        return *gradients, None, None, None
