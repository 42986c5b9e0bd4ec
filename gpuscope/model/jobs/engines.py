"""Tells an LLM engine's process, or one of GPUScope's benchmarks, by its command line."""

import functools
import re
from typing import Literal

EngineKind = Literal["llama.cpp", "ollama", "server"]
"""llama.cpp, with the programs built on it, and Ollama can leave layers on the CPU. A server is vLLM or its like."""

_PROGRAMS: dict[EngineKind, str] = {
    "llama.cpp": r"llama-(?:server|cli|bench|batched-bench|completion|run)|llama_cpp\.server|[\w.-]*llamafile"
    r"|koboldcpp[\w.-]*|lm[ -]studio",
    "ollama": r"ollama(?:_llama_server)?",
    # vLLM and SGLang retitle their workers, as in VLLM::EngineCore and sglang::scheduler.
    "server": r"(?:vllm|sglang)(?:::\S+|\.(?:entrypoints|launch_server)\S*)?|trtllm-serve|text-generation-server",
}
_FIRST_OPTION = re.compile(r"\s-(?![mu]\s)")
_OWN_BENCHMARK = re.compile(r"gpuscope[\\/]worker[\\/]boot\.py|llama-bench.*-q4_0-random\.gguf")


@functools.lru_cache(maxsize=1024)
def is_own_benchmark(command: str) -> bool:
    """A worker, or llama-bench on the model that GPUScope writes."""
    return _OWN_BENCHMARK.search(command) is not None


@functools.lru_cache(maxsize=1024)
def engine_kind(command: str) -> EngineKind | None:
    """By the program, script or module that it runs. A folder or an option's value of that name does not count."""
    head = _FIRST_OPTION.split(command, maxsplit=1)[0].lower()
    for kind, names in _PROGRAMS.items():
        if re.search(rf'(?:^|[\\/\s])(?:{names})(?:\.exe)?"?(?:\s|$)', head):
            return kind
    return None
