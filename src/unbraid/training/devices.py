"""Where the work is done, and in what precision."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from unbraid.errors import InputError, InputWarning, check_choice

CPU = torch.device("cpu")
_USUAL = "Try 'cpu', 'cuda', 'mps' or 'auto'."
PRECISIONS = ("auto", "bfloat16", "float32")
_GLOBALS = threading.RLock()


def resolve_device(name: str) -> torch.device:
    """The device called ``name``; for ``"auto"``, the accelerator if there is one."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return accelerator or CPU
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"Unknown device {name!r}. {_USUAL}") from error
    attached = (
        accelerator is not None
        and accelerator.type == device.type
        and (device.index or 0) < torch.accelerator.device_count()
    )
    if device.type != "cpu" and not attached:
        raise InputError(f"PyTorch finds no device {name!r} on this machine. Use 'cpu'.")
    return device


def resolve_precision(name: str, device: torch.device) -> torch.dtype:
    """The type for large products. It is never bfloat16 where that would be emulated."""
    check_choice("precision", name, PRECISIONS)
    if name != "float32" and has_bfloat16(device):
        return torch.bfloat16
    if name == "bfloat16":
        message = f"This {device.type} has no bfloat16 arithmetic of its own, so float32 is used."
        warnings.warn(message, InputWarning, stacklevel=2)
    return torch.float32


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    has_instructions = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    is_capped = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith(("AVX2", "SSE"))
    return bool(has_instructions) and torch.backends.mkldnn.is_available() and not is_capped


@contextmanager
def without_tf32() -> Iterator[None]:
    """Left to itself, cuDNN rounds the inputs of a float32 convolution to ten bits.

    The setting is global, so threads take turns on a GPU.
    """
    if not torch.cuda.is_initialized():
        yield
        return
    convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    with _GLOBALS:
        usual, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
        try:
            yield
        finally:
            convolutions.fp32_precision = usual


@cache
def keep_freed_memory() -> None:
    """Stop the C library from returning each step's memory to the system, only to fault it back.

    glibc keeps as much as twice the largest block that it has seen freed, of up to 32 MiB: see
    M_MMAP_THRESHOLD in mallopt(3). The block is never touched, so elsewhere it costs nothing.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


@contextmanager
def isolated(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """PyTorch's modules take weights, dropout and types from global state. Lend them a known one.

    Threads take turns, and the caller's state is put back, so keep the block short.
    """
    others = [] if device.type == "cpu" else [device]
    with _GLOBALS, torch.random.fork_rng(others, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        for each in others:
            state = torch.Generator(each).manual_seed(seed).get_state()
            torch.get_device_module(each).set_rng_state(state, each)
        usual = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(usual)
