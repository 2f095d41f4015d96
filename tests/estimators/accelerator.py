"""A stand-in for a GPU. It computes on the CPU, but refuses what a second device would."""

from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from unbraid.training import optimiser

DEVICE = torch.device("meta")
aten = torch.ops.aten
MAY_MIX = (
    aten.copy_.default,
    aten.index.Tensor,
    aten.index_put_.default,
    aten._index_put_impl_.default,
)


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=DEVICE)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_):
        return NotImplemented

    def numpy(self, force=False):
        return self.held.detach().numpy() if force else super().numpy()

    def tolist(self):
        return self.held.tolist()

    def __deepcopy__(self, memo):
        copied = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copied).update({k: v for k, v in vars(self).items() if k != "held"})
        return copied


class Operations(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        remote = any(isinstance(t, Remote) for t in tensors)
        is_mixed = remote and any(not isinstance(t, Remote) and t.ndim for t in tensors)
        if is_mixed and (
            func not in MAY_MIX or not (func is MAY_MIX[0] or isinstance(args[0], Remote))
        ):
            raise RuntimeError(f"{func} got tensors on two devices")
        plain, options = tree_map_only(Remote, lambda t: t.held, (args, kwargs))
        if options.get("device") is not None:
            remote, options = options["device"] == DEVICE, options | {"device": "cpu"}
        if func is aten.copy_.default:
            remote = isinstance(args[0], Remote)
        result = func(*plain, **options)
        if not remote:
            return result
        result = tree_map_only(torch.Tensor, Remote, result)
        return args[0] if func._schema.is_mutable and isinstance(result, Remote) else result


class Constructors(TorchFunctionMode):
    """These copy data without passing through the dispatcher."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": None}).to(DEVICE)
        if func is torch.Tensor.new_tensor and isinstance(args[0], Remote):
            return args[0].held.new_tensor(*args[1:], **kwargs).to(DEVICE)
        return func(*args, **kwargs)


def any_accelerator():
    """The machine's own if it has one, and otherwise the stand-in."""
    if real := torch.accelerator.current_accelerator(check_available=True):
        return nullcontext(real)
    return simulated_accelerator()


@contextmanager
def simulated_accelerator():
    """Within the block, ``device="auto"`` is the stand-in."""
    fork, adamw, generator = torch.random.fork_rng, optimiser.adamw, torch.Generator
    with (
        patch.object(
            torch.accelerator, "current_accelerator", lambda check_available=False: DEVICE
        ),
        patch.object(torch.random, "fork_rng", lambda *_, **__: fork([], device_type="cpu")),
        patch.object(torch, "Generator", lambda *_: generator()),
        patch.object(torch, "get_device_module", lambda _: Random),
        patch.object(optimiser, "adamw", lambda *a, **k: adamw(*a, **k | {"fused": False})),
        patch.object(torch.accelerator, "is_available", lambda: False),
        Constructors(),
        Operations(),
    ):
        yield DEVICE


class Random:
    @staticmethod
    def set_rng_state(state, device):
        torch.set_rng_state(state)
