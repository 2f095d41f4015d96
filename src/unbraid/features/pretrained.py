"""The first layer that a Hugging Face vision model makes."""

import inspect
import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from unbraid.errors import InputError, argument
from unbraid.extras import needing_extra
from unbraid.features.cache import cached, fingerprint
from unbraid.features.fixed import FixedFeatures
from unbraid.features.layer import Features, FirstLayer, LayerRecipe
from unbraid.imaging import resize

_CACHE_BLOCK = 256
_WARPED_FROM = 384  # ConvNeXt's processor, which ResNets use too, squashes to this side or more.
_PIXELS_PER_BATCH, _MAX_BATCH = 4 * 224**2, 32
# From the names that later transformers give ViT's and DINOv2's weights, to those on the hub.
_HUB_NAMES = {
    r"^(layers\.\d+)\.mlp\.fc1": r"\1.intermediate.dense",
    r"^(layers\.\d+)\.mlp\.fc2": r"\1.output.dense",
    r"^layers\.": "encoder.layer.",
    r"\.attention\.q_proj": ".attention.attention.query",
    r"\.attention\.k_proj": ".attention.attention.key",
    r"\.attention\.v_proj": ".attention.attention.value",
    r"\.attention\.o_proj": ".attention.output.dense",
}


class Pretrained(FixedFeatures):
    """A frozen model's first token and mean token, or the mean of its last maps.

    `preprocess` runs the model, so each image goes through it once and cannot be augmented. The
    weights are part of the layer: a stored model opens without the hub.
    """

    kind = name = "pretrained"
    regime, takes_vectors = "frozen", True  # So that `create` refuses them in its own words.
    suits_threads = False  # Its products are large enough for PyTorch to divide.

    def __init__(
        self,
        architecture: Mapping[str, Any],
        size: Sequence[int],
        mean: Sequence[float],
        std: Sequence[float],
        n_components: int,
        model: Any = None,
        kept: float | None = None,
        is_flipped: bool = False,
    ) -> None:
        """``kept`` is the central share of the shorter side that it sees; None squashes it all."""
        if model is None:
            library = _transformers()
            model = library.AutoModel.from_config(library.AutoConfig.for_model(**architecture))
        # A model of images and text holds the part for images under this name.
        tower = getattr(model, "vision_model", model).float().eval().requires_grad_(False)
        if hasattr(tower.config, "mask_ratio"):  # ViT-MAE would hide patches at random.
            tower.config.mask_ratio = 0.0
        super().__init__(_pooled(tower, torch.zeros(1, 3, *size)).shape[1], n_components)
        self.tower = tower
        tower.register_load_state_dict_pre_hook(_rename_weights)
        self.settings: dict[str, Any] = {
            "architecture": architecture,
            "size": size,
            "mean": mean,
            "std": std,
            "kept": kept,
            "is_flipped": is_flipped,
        }

    @classmethod
    def accepts(cls, features: Features) -> bool:
        is_name = isinstance(features, str | os.PathLike)
        return is_name and ("/" in str(features) or Path(str(features)).is_dir())

    @classmethod
    def create(
        cls, features: Features, shape: tuple[int, ...], recipe: LayerRecipe, resizes: bool
    ) -> FirstLayer:
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise InputError(f"{features} needs grey or colour images; got {shape}.")
        return cls.named(str(features), shape[1:] if resizes else None, recipe.n_components)

    @classmethod
    def named(cls, name: str, size: Sequence[int] | None, n_components: int) -> Self:
        """From the hub or a folder. Images are brought to ``size``, or else to the model's own."""
        own, mean, std, kept, is_flipped = _preprocessing(name)
        with _naming(name):
            model = _transformers().AutoModel.from_pretrained(name, trust_remote_code=False)
            architecture = json.loads(model.config.to_json_string(use_diff=False))
            architecture = _without_paths(architecture)
            sides, kept = list(size or (own, own)), None if size else kept
            return cls(architecture, sides, mean, std, n_components, model, kept, is_flipped)

    @classmethod
    def side_to_read(cls, features: Features) -> int | None:
        return _preprocessing(str(features))[0]

    def config(self) -> dict[str, Any]:
        return self.settings | {"n_components": self.n_visible}

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def preprocess(self, inputs: Tensor) -> Tensor:
        if not self.uses_cache:
            return self._features(inputs)
        distinct, places = inputs.unique_consecutive(return_inverse=True, dim=0)  # Less padding.
        blocks = distinct.split(_CACHE_BLOCK)
        return torch.cat([cached(self._run, block, self._fingerprint) for block in blocks])[places]

    def extract(self, preprocessed: Tensor) -> Tensor:
        return preprocessed

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.tower.state_dict().values(), json.dumps(self.settings))

    @torch.no_grad()
    def _run(self, images: Tensor) -> Tensor:
        # In batches of one size, or the last digits depend on which images were cached.
        size = min(max(_PIXELS_PER_BATCH // math.prod(self.settings["size"]), 1), _MAX_BATCH)
        padded = torch.cat([images, images[-1:].expand(-len(images) % size, -1, -1, -1)])
        return torch.cat([self._features(batch) for batch in padded.split(size)])[: len(images)]

    def _features(self, images: Tensor) -> Tensor:
        mean, std = (
            images.new_tensor(self.settings[key]).view(-1, 1, 1) for key in ("mean", "std")
        )
        if kept := self.settings["kept"]:
            side = round(kept * min(images.shape[2:]))
            top, left = ((each - side) // 2 for each in images.shape[2:])
            images = images[:, :, top : top + side, left : left + side]
        colour = resize(images, self.settings["size"]).expand(-1, 3, -1, -1)
        colour = colour.flip(1) if self.settings["is_flipped"] else colour
        return _pooled(self.tower, (colour - mean) / std)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub's client raises its own kinds.
        raise InputError(f"Cannot use {name!r} as a vision model: {error}") from error


def _preprocessing(name: str) -> tuple[int, list[float], list[float], float | None, bool]:
    """The arguments of `Pretrained` that its processor's configuration gives, the side first."""
    if name.startswith("timm/") and not Path(name).is_dir():
        raise InputError(
            f"{name!r} holds weights whose architecture is in the timm package, so a stored model "
            f"could not be rebuilt from it. Use {argument('features', 'pretrained')}, which is a "
            "ResNet-18 of timm's, or a model of transformers such as 'microsoft/resnet-50', or "
            "pass the timm module itself."
        )
    with _naming(name):
        usual = _transformers().ImageProcessingMixin.get_image_processor_dict(name)[0]
        crops = usual.get("do_center_crop", True) and usual.get("crop_size")
        side, kept = _side(crops or usual["size"]), None
        if crops:
            kept = min(1.0, side / _side(usual.get("size", side)))
        elif usual.get("crop_pct") and side < _WARPED_FROM:
            kept = usual["crop_pct"]
        mean, std = [0.0] * 3, [1.0] * 3
        if usual.get("do_normalize", True):
            mean, std = usual["image_mean"], usual["image_std"]
        white = 255 * (usual.get("rescale_factor", 1 / 255) if usual.get("do_rescale", True) else 1)
        mean, std = ([each / white for each in values] for values in (mean, std))
        return side, mean, std, kept, bool(usual.get("do_flip_channel_order"))


def _side(size: Any) -> int:
    return int(size.get("height") or size["shortest_edge"] if isinstance(size, Mapping) else size)


def _without_paths(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    return {key: _without_paths(each) for key, each in config.items() if key != "_name_or_path"}


def _rename_weights(tower: Any, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Another version of transformers may have stored them. Each can read the hub's names."""
    stored = {
        key.removeprefix(prefix): state.pop(key) for key in [*state] if key.startswith(prefix)
    }
    if stored.keys() != tower.state_dict().keys():
        for ours, theirs in _HUB_NAMES.items():
            stored = {re.sub(ours, theirs, key): tensor for key, tensor in stored.items()}
        loaded, report = type(tower).from_pretrained(
            None, config=tower.config, state_dict=stored, output_loading_info=True
        )
        if report["missing_keys"]:
            raise InputError(
                "This version of transformers does not know the names of its pretrained weights. "
                "Upgrade transformers."
            )
        stored = loaded.state_dict()
    state.update({prefix + key: tensor for key, tensor in stored.items()})


def _pooled(tower: Any, pixels: Tensor) -> Tensor:
    # Not the model's own pooler, whose weights many checkpoints leave random.
    any_size = {"interpolate_pos_encoding"} & inspect.signature(tower.forward).parameters.keys()
    options: dict[str, Any] = dict.fromkeys(any_size, True)
    if hasattr(config := tower.config, "mask_ratio"):  # It also shuffles them, by this noise.
        count = math.prod(side // config.patch_size for side in pixels.shape[2:])
        options["noise"] = torch.arange(count).to(pixels).expand(len(pixels), -1)
    states: Tensor = tower(pixel_values=pixels, **options).last_hidden_state
    if states.ndim == 4:
        return states.mean((2, 3))
    return torch.cat([states[:, 0], states.mean(1)], dim=1)


def _transformers() -> Any:
    with needing_extra("pretrained", "A pretrained first layer"):
        import transformers
    return transformers
