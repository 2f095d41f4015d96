"""The first layer that a Hugging Face vision model makes."""

import inspect
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from unbraid.errors import InputError
from unbraid.extras import needing_extra
from unbraid.features.cache import cached, fingerprint
from unbraid.features.described import Described
from unbraid.features.filters import resize

_CACHE_BLOCK = 256


class Pretrained(Described):
    """A frozen model's first token and mean token, or the mean of its last maps.

    `prepare` runs the model, so each image goes through it once and cannot be augmented. The
    weights are part of the layer: a stored model opens without the hub.
    """

    kind = "pretrained"
    is_slow = True

    def __init__(
        self,
        architecture: Mapping[str, Any],
        size: Sequence[int],
        mean: Sequence[float],
        std: Sequence[float],
        n_components: int,
        model: nn.Module | None = None,
    ) -> None:
        if model is None:
            library = _transformers()
            model = library.AutoModel.from_config(library.AutoConfig.for_model(**architecture))
        # A model of images and text holds the part for images under this name.
        tower = getattr(model, "vision_model", model).float().eval().requires_grad_(False)
        super().__init__(_pooled(tower, torch.zeros(1, 3, *size)).shape[1], n_components)
        self.tower = tower
        self.settings: dict[str, Any] = {
            "architecture": architecture,
            "size": size,
            "mean": mean,
            "std": std,
        }

    @classmethod
    def named(cls, name: str, size: Sequence[int] | None, n_components: int) -> Self:
        """From the hub or a folder. Images are brought to ``size``, or else to the model's own."""
        library = _transformers()
        try:
            usual = library.ImageProcessingMixin.get_image_processor_dict(name)[0]
            model = library.AutoModel.from_pretrained(name, trust_remote_code=False)
            own = usual.get("crop_size") or usual["size"]
            if isinstance(own, Mapping):
                own = own.get("height") or own["shortest_edge"]
            architecture = json.loads(model.config.to_json_string(use_diff=False))
            mean, std = usual["image_mean"], usual["image_std"]
            return cls(architecture, list(size or (own, own)), mean, std, n_components, model)
        except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"Cannot use {name!r} as a vision model: {error}") from error

    def config(self) -> dict[str, Any]:
        return self.settings | {"n_components": self.n_visible}

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def prepare(self, inputs: Tensor) -> Tensor:
        blocks = inputs.split(_CACHE_BLOCK)
        return torch.cat([cached(self._run, block, self._fingerprint) for block in blocks])

    def describe(self, prepared: Tensor) -> Tensor:
        return prepared

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.tower.state_dict().values(), json.dumps(self.settings))

    def _run(self, images: Tensor) -> Tensor:
        mean, std = (torch.tensor(self.settings[name]).view(-1, 1, 1) for name in ("mean", "std"))
        shape = (3, *self.settings["size"])
        # Singly, or the last digits depend on which images were cached, and bfloat16 shows it.
        colour = images.expand(-1, 3, -1, -1).split(1)
        return torch.cat([_pooled(self.tower, (resize(b, shape) - mean) / std) for b in colour])


@torch.no_grad()
def _pooled(tower: nn.Module, pixels: Tensor) -> Tensor:
    # Not the model's own pooler, whose weights many checkpoints leave random.
    any_size = {"interpolate_pos_encoding"} & inspect.signature(tower.forward).parameters.keys()
    states: Tensor = tower(pixel_values=pixels, **dict.fromkeys(any_size, True)).last_hidden_state
    if states.ndim == 4:
        return states.mean((2, 3))
    return torch.cat([states[:, 0], states.mean(1)], dim=1)


def _transformers() -> Any:
    with needing_extra("pretrained", "A pretrained first layer"):
        import transformers
    return transformers
