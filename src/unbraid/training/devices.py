"""Where training runs."""

import torch

from unbraid.errors import InputError


def resolve_device(name: str) -> torch.device:
    """The device called ``name``; for ``"auto"``, the accelerator if there is one."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return accelerator or torch.device("cpu")
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"Unknown device {name!r}. Try 'cpu', 'cuda' or 'auto'.") from error
    attached = (
        accelerator is not None
        and accelerator.type == device.type
        and (device.index or 0) < torch.accelerator.device_count()
    )
    if device.type != "cpu" and not attached:
        raise InputError(f"PyTorch finds no device {name!r} on this machine. Use 'cpu'.")
    return device
