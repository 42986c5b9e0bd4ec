"""FP8 training through torchao, with a dynamic scale per tensor."""

from typing import Any

from torch import nn

from gpuscope.worker.harness.trial import Unsupported


def use_fp8(model: Any) -> None:
    """Converts the linear layers of the transformer's blocks to fp8. Embeddings and the LM head stay as they are."""
    try:
        from torchao.float8 import Float8LinearConfig, convert_to_float8_training
    except ImportError as error:
        raise Unsupported(f"fp8 training needs torchao ({error}). Install it into the benchmarks' Python.") from error
    from transformers.pytorch_utils import Conv1D

    # GPT-2 has a transposed linear layer of its own, which torchao does not know.
    for path, module in list(model.named_modules()):
        if isinstance(module, Conv1D):
            linear = nn.Linear(module.nx, module.nf, device="meta")
            linear.weight, linear.bias = nn.Parameter(module.weight.detach().T.contiguous()), module.bias
            model.set_submodule(path, linear)
    convert_to_float8_training(model.base_model, config=Float8LinearConfig(pad_inner_dim=True))
