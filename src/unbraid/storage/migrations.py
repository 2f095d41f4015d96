"""From each format version to the next. A migration changes its arguments, and is never edited."""

from collections.abc import Callable
from typing import Any

from torch import Tensor


def _from_version_1(kind: str, settings: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """The three kinds of model get one layout, in which the renderer is apart from the network."""
    if any(tensor.isnan().any() for tensor in tensors.values()):  # These files have no checksum.
        raise ValueError("it holds NaN")
    if kind not in ("disentangler", "matcher", "rbm"):
        return
    settings["parameters"].setdefault("precision", "float32")
    network, readout = settings["network"], settings.setdefault("readout", {"subject": "hidden"})
    settings["inputs"] = [
        {name: side.pop(name) for name in ("format", "layer_kind", "layer")}
        for side in network.get("sides", [network])
    ]
    settings["network"] = network.get("machine", network)
    settings["renderer_kind"], settings["renderer"] = "decoder", {}
    if "painter" in network:
        settings["renderer_kind"] = "painter"
        settings["renderer"] = network.pop("painter") | {"subject": network.pop("painted")}
    for name in [name for name in tensors if name.startswith("network.painter.")]:
        tensors[name.replace("network.painter.", "renderer.", 1)] = tensors.pop(name)
    readout.setdefault("factor", readout["subject"])


# By the version that each starts from.
MIGRATIONS: dict[int, Callable[[str, dict[str, Any], dict[str, Tensor]], None]] = {
    1: _from_version_1,
}
