"""Timing rivals against each other, and the hardware's own limit."""

import math
import platform
import time
from collections.abc import Callable, Mapping
from functools import cache, partial

import torch
from torch.utils.flop_counter import FlopCounterMode

from unbraid.training import resolve_device
from unbraid.training.devices import has_bfloat16


def precisions_on(device: torch.device) -> list[str]:
    return ["bfloat16", "float32"] if has_bfloat16(device) else ["float32"]


DEVICE = resolve_device("auto")
PRECISIONS = precisions_on(DEVICE)


def best_times(
    rivals: Mapping[str, Callable[[], object]],
    rounds: int = 7,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """The seconds of each one's best run. They take turns, so a slow minute slows them all."""
    best = dict.fromkeys(rivals, math.inf)
    for _ in range(rounds):
        for name, run in rivals.items():
            start = clock()
            run()
            if DEVICE.type != "cpu":
                torch.accelerator.synchronize()
            best[name] = min(best[name], clock() - start)
    return best


def operations(work: Callable[[], object]) -> int:
    """Those in the products and convolutions of ``work``."""
    onednn = {torch.ops.mkldnn._linear_pointwise: lambda x, w, *_, **__: 2 * math.prod(x) * w[0]}
    with FlopCounterMode(display=False, custom_mapping=onednn) as counter:
        work()
    return counter.get_total_flops()


@cache
def peak(precision: str, device: str = "cpu") -> float:
    """Operations a second in a large product, by the better of PyTorch and NumPy."""
    side = 2048 if device == "cpu" else 8192
    square = torch.randn(side, side, device=device).to(getattr(torch, precision))
    ways = {"torch": partial(torch.mm, square, square)}
    best = min(best_times(ways, rounds=10).values())
    if precision == "float32" and device == "cpu":
        best = min(best, *best_times({"numpy": lambda: square.numpy() @ square.numpy()}).values())
        time.sleep(0.5)  # NumPy's threads go on spinning for a while.
    return 2 * side**3 / best


def by_precision(cell: Callable[[str], str]) -> list[str]:
    return [cell(each) if each in PRECISIONS else "unmeasured" for each in ("bfloat16", "float32")]


def describe_hardware() -> str:
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    peaks = ", ".join(f"{peak(each, DEVICE.type) / 1e9:.0f} in {each}" for each in PRECISIONS)
    return (
        f"{processor}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} "
        f"threads, device {DEVICE}, PyTorch {torch.__version__}. Peak GFLOP/s: {peaks}."
    )
