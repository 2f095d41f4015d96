"""From each format version to the next. A migration changes its arguments, and is never edited."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# What the code of version 2 fixed, and later files hold.
_HISTOGRAMS_2 = {"area": 3000, "grid": [8, 4], "dark": 0.03, "colour_bins": 5, "grey_bins": 12}
_HISTOGRAMS_2 |= {
    "directions": 12,
    "blurs": [0.5, 1.5],
    "atoms": 48,
    "patch": 5,
    "least_places": 3000,
}
_MORPH_2: dict[str, Any] = {
    "alignment": [64, 8, 50.0, 1.2],
    "coarse": [128, 12, 20.0, 2.0],
    "fine": [128, 6, 8.0, 1.0],
    "ridge": 0.5,
    "knots": 12,
    "stiffness": 3.0,
    "chance": 0.0,
    "detail": 2.5,
    "tone": 4.0,
    "mismatch": 1.7,
    "strain": 0.3,
    "tone_mismatch": 0.0,
    "local_excess": 1.0,
    "crease_tone": 0.0,
    "same_surface": [0.25, 0.55],
    "shape_carried": 0.5,
    "tone_carried": 0.4,
    "sharpening": 1.0,
    "min_rotation": 10.0,
    "rotation_residue": 0.15,
    "far": 0.3,
    "far_gain": 0.35,
    "local_bend": 2.5,
    "local_correlation": 0.5,
    "drift": 14.0,
    "local_peaks": [0.3, 6.0],
    "local_region": [0.07, 0.25],
    "local_area": 0.35,
    "local_strictness": 5.0,
    "local_emphasis": 0.8,
}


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


def _from_version_2(kind: str, settings: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Projections, joinings and their merging become affine maps, and constants are written out."""
    if kind not in ("disentangler", "matcher", "rbm"):
        return
    for side in settings["inputs"]:
        side["exposure"] = None
        side["format"].setdefault("rules", {})["reduces"] = False
    if settings["renderer_kind"] == "morph":
        settings["renderer"]["drawing"] = dict(_MORPH_2)
    readout, network = settings["readout"], settings["network"]
    readout.pop("prototypes", None)
    means = _popped(tensors, "prototypes.")
    tensors |= {f"mean_posteriors.{place}": each for place, each in means.items()}
    if kind == "matcher":
        return

    sizes = {group["name"]: group["size"] for group in network["groups"]}
    subject, joined = network.pop("joined", None) or ("", {})
    projected = [name for name in sizes if name in network.get("projections", {})]
    shapes, names = network.get("descriptors", {}), [*readout.get("classes", {})]
    for unused in shapes.keys() - joined.keys():
        _popped(tensors, f"network.descriptors.{unused}.")
    network["descriptors"] = {
        name: {"shape": shapes[name]} | (_HISTOGRAMS_2 if name == "histograms" else {})
        for name in joined
    }
    groups, coder = [name for name in sizes if name in (*projected, subject)], {}
    for place, name in enumerate(groups):
        same = torch.eye(sizes[name], dtype=torch.float32)
        own = _plain(same)
        if name in projected:
            own = _popped(tensors, f"network.projections.{projected.index(name)}.")
        kept, merging = same, _plain(same)
        if name == subject:
            merging = _popped(tensors, "network.merging.") or merging
            for each in joined:
                joining = _popped(tensors, f"network.joinings.{each}.")
                kept = kept @ (same - joining["axes"] @ joining["axes"].T)
                coder[f"components.{each}.weights"] = joining["weights"]
                coder[f"components.{each}.bias"] = -joining["mean"] @ joining["weights"]
                coder[f"placements.{each}.weights"] = joining["ratio"] * joining["axes"].T
                coder[f"placements.{each}.bias"] = 0 * same[0]
        reduction = own["axes"] * own["scales"]
        mixing = merging["axes"] * merging["scales"] @ merging["axes"].T
        inverse = merging["axes"] @ merging["regression"] @ kept @ own["axes"] @ own["regression"]
        parts = {
            "reduce.weights": reduction,
            "reduce.bias": -own["mean"] @ reduction,
            "centres": own["centres"],
            "spacings": own["spacings"],
            "expand.weights": own["axes"].T @ kept,
            "expand.bias": own["offset"] @ kept,
            "mixing": mixing,
            "inverse.weights": inverse,
            "inverse.bias": own["mean"],
        }
        coder |= {f"groups.{place}.{part}": tensor for part, tensor in parts.items()}
        if name in names and (key := str(names.index(name))) in means:
            places = (means[key] - own["mean"]) @ reduction  # A mean is at its own centre.
            means[key] = (places @ own["axes"].T + own["offset"]) @ mixing
    tensors |= {f"network.coder.{name}": tensor for name, tensor in coder.items()}
    tensors |= {f"mean_codes.{place}": each for place, each in means.items()}
    config = {"groups": groups, "subject": subject, "descriptors": [*joined], "reach": [0.3, 0.5]}
    network["coder"] = config if groups else None


def _popped(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    names = [name for name in tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): tensors.pop(name) for name in names}


def _plain(same: Tensor) -> dict[str, Tensor]:
    """The projection of version 2 that changes nothing."""
    zero = 0 * same[0]
    parts = {"mean": zero, "axes": same, "scales": zero + 1, "offset": zero, "regression": same}
    return parts | {"centres": same[:0], "spacings": zero[:0]}


# By the version that each starts from.
MIGRATIONS: dict[int, Callable[[str, dict[str, Any], dict[str, Tensor]], None]] = {
    1: _from_version_1,
    2: _from_version_2,
}
