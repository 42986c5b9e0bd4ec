"""Two ways from token ids to pixels: diffusers' own loop, and the same steps arranged for speed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from gpuscope.worker.diffusion.models import is_xl
from gpuscope.worker.harness.cuda_graphs import CudaGraphs
from gpuscope.worker.harness.modes import skip_attention_masks
from gpuscope.worker.harness.trial import SEED

GUIDANCE = 7.5
PROMPT = "a photograph of an astronaut riding a horse"


@dataclass(frozen=True)
class DiffusionInputs:
    """The prompts and the initial latents. The same seed gives the same ones on every device and in every precision."""

    tokens: list[torch.Tensor]
    """For each text encoder: the batch's empty prompts, then its prompts."""
    noise: torch.Tensor
    size: int
    steps: int

    @classmethod
    def draw(cls, pipeline: Any, batch: int, size: int, steps: int) -> "DiffusionInputs":
        random = torch.Generator().manual_seed(SEED)
        side = size // pipeline.vae_scale_factor
        noise = torch.randn(batch, pipeline.unet.config.in_channels, side, side, generator=random)
        tokens = []
        for encoder, tokenizer in _text_encoders(pipeline):
            length = encoder.config.max_position_embeddings
            if tokenizer is None:
                ids = torch.randint(encoder.config.vocab_size, (2 * batch, length), generator=random)
            else:
                texts = [""] * batch + [PROMPT] * batch
                ids = tokenizer(
                    texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
                ).input_ids
            tokens.append(ids.to(pipeline.device))
        return cls(tokens, noise.to(pipeline.device, pipeline.unet.dtype), size, steps)


OnStep = Callable[[torch.Tensor], bool | None]
"""Takes a step's latents. If it returns True, the remaining steps are skipped."""
ImageSampler = Callable[[OnStep], torch.Tensor]
"""Returns images with values from 0 to 1."""


def stock_sampler(pipeline: Any, inputs: DiffusionInputs) -> ImageSampler:
    def sample(on_step: OnStep) -> torch.Tensor:
        def step_ended(running: Any, _index: int, _timestep: Any, tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
            running._interrupt = bool(on_step(tensors["latents"]))
            return tensors

        prompts = {}
        for name, both in zip(
            ("prompt_embeds", "pooled_prompt_embeds"), _encode(pipeline, *inputs.tokens), strict=False
        ):
            prompts[f"negative_{name}"], prompts[name] = both.chunk(2)
        images: torch.Tensor = pipeline(
            **prompts,
            latents=inputs.noise,
            height=inputs.size,
            width=inputs.size,
            num_inference_steps=inputs.steps,
            guidance_scale=GUIDANCE,
            output_type="pt",
            callback_on_step_end=step_ended,
        ).images
        return images

    return sample


def tune_pipeline(pipeline: Any) -> Any:
    """Channels-last convolutions, and one fused GEMM for each layer's QKV projections."""
    pipeline.unet.fuse_qkv_projections()
    for module in list(pipeline.unet.modules()):
        if getattr(module, "fused_projections", False):
            for name in ("to_k", "to_v") if module.is_cross_attention else ("to_q", "to_k", "to_v"):
                delattr(module, name)
    if is_xl(pipeline) and pipeline.vae.dtype == torch.float16 and pipeline.vae.config.force_upcast:
        # SDXL's VAE overflows in fp16. The stock pipeline converts it there and back for every batch.
        pipeline.vae.to(torch.float32)
    for model in (pipeline.unet, pipeline.vae):
        model.to(memory_format=torch.channels_last)
    for encoder, _ in _text_encoders(pipeline):
        skip_attention_masks(encoder)
    return pipeline


def tuned_sampler(
    pipeline: Any, inputs: DiffusionInputs, graphs: CudaGraphs, compile_: Callable[[Any], Any]
) -> ImageSampler:
    """The scheduler's timesteps stay on the host: with them on the GPU, it waits for the GPU at every step."""
    scheduler, vae, noise, size = pipeline.scheduler, pipeline.vae, inputs.noise, inputs.size
    time_ids = noise.new_tensor([size, size, 0, 0, size, size]).repeat(2 * len(noise), 1)

    def guided_noise(latents: torch.Tensor, timestep: torch.Tensor, text: torch.Tensor, *pooled: torch.Tensor) -> Any:
        added = {"text_embeds": pooled[0], "time_ids": time_ids} if pooled else None
        both = pipeline.unet(torch.cat([latents] * 2), timestep, text, added_cond_kwargs=added, return_dict=False)[0]
        unconditional, conditional = both.chunk(2)
        return unconditional + GUIDANCE * (conditional - unconditional)

    def vae_decode(latents: torch.Tensor) -> Any:
        latents = latents.to(vae.dtype) / vae.config.scaling_factor
        if is_xl(pipeline) and vae.config.latents_mean is not None:
            latents = latents * latents_std + latents_mean
        return (vae.decode(latents, return_dict=False)[0] / 2 + 0.5).clamp(0, 1)

    latents_std, latents_mean = (
        noise.new_tensor(vae.config.get(key) or [0]).view(1, -1, 1, 1) for key in ("latents_std", "latents_mean")
    )
    encode = graphs.wrap(lambda *tokens: _encode(pipeline, *tokens))
    denoise = graphs.wrap(compile_(guided_noise))
    decode = graphs.wrap(vae_decode)

    def sample(on_step: OnStep) -> torch.Tensor:
        scheduler.set_timesteps(inputs.steps)
        timesteps = scheduler.timesteps.to(noise.device)
        prompts = encode(*inputs.tokens)
        latents = noise * scheduler.init_noise_sigma
        for on_host, on_device in zip(scheduler.timesteps, timesteps, strict=True):
            # One layout for every step, or the compiler would compile each layout that it meets.
            scaled = scheduler.scale_model_input(latents, on_host).contiguous()
            # The scheduler keeps earlier predictions, which the graph's next replay would overwrite.
            prediction = denoise(scaled, on_device.clone(), *prompts).clone()
            latents = scheduler.step(prediction, on_host, latents, return_dict=False)[0].to(noise.dtype)
            if on_step(latents):
                break
        images: torch.Tensor = decode(latents)
        return images

    return sample


def _text_encoders(pipeline: Any) -> list[tuple[Any, Any]]:
    endings = ("", "_2") if is_xl(pipeline) else ("",)
    return [(getattr(pipeline, f"text_encoder{end}"), getattr(pipeline, f"tokenizer{end}")) for end in endings]


def _encode(pipeline: Any, *tokens: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The text encoders' hidden states, and for SDXL its pooled embedding too."""
    dtype = pipeline.unet.dtype
    if not is_xl(pipeline):
        return (pipeline.text_encoder(tokens[0])[0].to(dtype),)
    first, second = (
        encoder(ids, output_hidden_states=True)
        for (encoder, _), ids in zip(_text_encoders(pipeline), tokens, strict=True)
    )
    return torch.cat([first.hidden_states[-2], second.hidden_states[-2]], dim=-1).to(dtype), second[0].to(dtype)
