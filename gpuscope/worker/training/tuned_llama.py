"""transformers' Llama rearranged for training: merged QKV, fused RMSNorm and a chunked loss."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend
from transformers.modeling_outputs import CausalLMOutput

from gpuscope.worker.training.chunked_loss import LossKernels, next_token_loss
from gpuscope.worker.training.lora import LoraLinear, MergedLoraLinear


class TunedLlama(nn.Module):
    """For sequences of one length, with GEMMs in `dtype`. The residual stream keeps the embedding's type, as in stock.

    It takes the model's weights a layer at a time, so they are never held twice.
    """

    def __init__(self, llama: Any, sequence: int, dtype: torch.dtype) -> None:
        super().__init__()
        body = llama.model
        self.embedding, self.head = body.embed_tokens, llama.lm_head
        self.layers = nn.ModuleList(_Layer(body.layers.pop(0), llama.config, dtype) for _ in range(len(body.layers)))
        self.norm = _RMSNorm(body.norm, dtype)
        self.loss_kernels, self.dtype = LossKernels(), dtype
        positions = torch.arange(sequence, device=self.head.weight.device)
        cos, sin = (table[0, :, None].to(dtype) for table in body.rotary_emb(self.head.weight, positions[None]))
        first, second = sin.chunk(2, -1)
        self.rotary = nn.Buffer(torch.stack([cos, torch.cat([-first, second], -1)]), persistent=False)

    def compile_layers(self) -> None:
        """The layers share their compiled code, so a deep model compiles as fast as a shallow one."""
        for layer in self.layers:
            layer.compile(dynamic=False, fullgraph=True)  # type: ignore[no-untyped-call, unused-ignore]
        self.loss_kernels = LossKernels(*(torch.compile(each, dynamic=False, fullgraph=True) for each in LossKernels()))

    def forward(self, input_ids: Tensor, labels: Tensor) -> Any:
        head = self.head.weight
        if head is self.embedding.weight:
            hidden, head = _TiedEmbedding.apply(head, input_ids.flatten())  # type: ignore[no-untyped-call, unused-ignore]
        else:
            # With a frozen embedding, the first layer alone would need no input gradient, and be compiled apart.
            hidden = self.embedding(input_ids.flatten()).requires_grad_()
        update = torch.zeros_like(hidden, dtype=self.dtype, requires_grad=True)
        for layer in self.layers:
            hidden, update = layer(hidden, update, self.rotary)
        loss: Any = next_token_loss(self.norm(hidden + update), head, labels, self.loss_kernels)
        return CausalLMOutput(loss=loss)


class _TiedEmbedding(torch.autograd.Function):
    """The tokens' rows, and the table as the LM head. Their gradients go into the head's, not into a second table."""

    @staticmethod
    def forward(context: Any, table: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        context.save_for_backward(tokens)
        return functional.embedding(tokens, table), table.view_as(table)

    @staticmethod
    def backward(context: Any, rows_gradient: Tensor, head_gradient: Tensor) -> tuple[Tensor, None]:
        return head_gradient.index_add_(0, context.saved_tensors[0], rows_gradient), None


class _Layer(nn.Module):
    def __init__(self, layer: Any, config: Any, dtype: torch.dtype) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        self.heads = [config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads]
        self.fused_gqa = _has_fused_gqa(config, layer.input_layernorm.weight.device, dtype)
        self.attention_norm = _RMSNorm(layer.input_layernorm, dtype)
        self.qkv = _merged(attention.q_proj, attention.k_proj, attention.v_proj)
        self.out = _merged(attention.o_proj)
        self.mlp_norm = _RMSNorm(layer.post_attention_layernorm, dtype)
        # Merged, gate and up would gain nothing in their GEMMs, and lose in strided SwiGLU kernels and a concatenation.
        self.gate, self.up, self.down = map(_merged, (mlp.gate_proj, mlp.up_proj, mlp.down_proj))

    def forward(self, hidden: Tensor, update: Tensor, rotary: Tensor) -> tuple[Tensor, Tensor]:
        """`hidden` has a row per token. The next layer adds the MLP's `update` to it, in its first norm's kernel."""
        hidden = hidden + update
        _, sequence, _, head_size = rotary.shape
        qkv = self.qkv(self.attention_norm(hidden)).view(-1, sequence, sum(self.heads), head_size)
        query, key, value = qkv.split(self.heads, 2)
        query, key = _rope(query, rotary), _rope(key, rotary)
        if not self.fused_gqa:
            key, value = (each.repeat_interleave(self.heads[0] // self.heads[1], 2) for each in (key, value))
        query, key, value = (each.transpose(1, 2) for each in (query, key, value))
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=self.fused_gqa)
        hidden = hidden + self.out(attended.transpose(1, 2).reshape(len(hidden), -1))
        normed = self.mlp_norm(hidden)
        return hidden, self.down(functional.silu(self.gate(normed)) * self.up(normed))


class _RMSNorm(nn.Module):
    """Its output is cast to `dtype` for the GEMM that follows."""

    def __init__(self, norm: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self.epsilon, self.dtype = norm.weight, norm.variance_epsilon, dtype

    def forward(self, x: Tensor) -> Tensor:
        # The fused kernel needs one type for both operands, and sums in fp32 whatever that is.
        with torch.autocast(x.device.type, enabled=False):
            return functional.rms_norm(x, x.shape[-1:], self.weight.to(x.dtype), self.epsilon).to(self.dtype)


def _has_fused_gqa(config: Any, device: torch.device, dtype: torch.dtype) -> bool:
    """Without FlashAttention, as on Windows or in fp32, grouped keys would get the math kernel and its full scores."""
    query, key = (
        torch.empty(1, heads, 128, config.head_dim, device=device, dtype=dtype, requires_grad=True)
        for heads in (config.num_attention_heads, config.num_key_value_heads)
    )
    return torch._fused_sdp_choice(query, key, key, is_causal=True, enable_gqa=True) != SDPBackend.MATH.value


def _rope(x: Tensor, rotary: Tensor) -> Tensor:
    """The sines carry the rotation's sign, so a head's halves need only swap places."""
    cos, signed_sin = rotary
    with torch.autocast(x.device.type, enabled=False):
        return torch.addcmul(x * cos, x.unflatten(-1, (2, -1)).flip(-2).flatten(-2), signed_sin)  # type: ignore[no-untyped-call, unused-ignore]


def _merged(*parts: Any) -> nn.Module:
    """One layer whose output is the parts' outputs side by side."""
    if isinstance(parts[0], LoraLinear):
        return MergedLoraLinear(_stacked(*(part.base for part in parts)), parts)
    return _stacked(*parts)


def _stacked(*parts: nn.Linear) -> nn.Linear:
    weight = torch.cat([part.weight.detach() for part in parts])
    linear = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    linear.weight = nn.Parameter(weight, parts[0].weight.requires_grad)
    return linear
