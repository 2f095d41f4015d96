"""What ``features="pretrained"`` reads: the middle stages of a ResNet-18."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from safetensors.torch import load_file
from torch import Generator, Tensor
from torch.nn import functional

from unbraid.errors import InputError, argument
from unbraid.extras import needing_extra
from unbraid.features.descriptor import Descriptor
from unbraid.features.fixed import FixedFeatures
from unbraid.features.layer import Features, FirstLayer, LayerRecipe, autocast
from unbraid.features.resnet import WIDTHS, Trunk
from unbraid.imaging import resize

WEIGHTS = "timm/resnet18.a1_in1k"  # Apache 2.0
_REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
_MEAN, _SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SIDE, _LEAST_SIDE, _STRIPES = 128, 32, 8


class Stripes(Descriptor):
    """Each stage's maps, averaged in horizontal stripes, at unit length. It never learns.

    A network's last layer has dropped what tells one individual from another of its kind. Stripes
    keep how high a thing is, and not how far across, which a turn changes.
    """

    kind, n_features = "stripes", _STRIPES * sum(WIDTHS)

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__(shape)
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise InputError(
                f"{argument('features', 'pretrained')} needs grey or colour images; got {shape}."
            )
        self.size = [max(_LEAST_SIDE, round(side * _SIDE / max(shape[1:]))) for side in shape[1:]]
        self.trunk = Trunk().eval().requires_grad_(False)

    def fit(self, pictures: Tensor, generator: Generator) -> None:
        self.download()

    def download(self) -> None:
        with needing_extra("pretrained", "A pretrained first layer"):
            from huggingface_hub import hf_hub_download
        try:
            weights = load_file(hf_hub_download(WEIGHTS, "model.safetensors", revision=_REVISION))
        except Exception as error:  # The hub's client raises its own kinds.
            raise InputError(f"Cannot download {WEIGHTS} from Hugging Face: {error}") from error
        self.trunk.load_state_dict({name: weights[name] for name in self.trunk.state_dict()})

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, pictures: Tensor, bfloat16: bool = False) -> Tensor:
        mean, spread = (pictures.new_tensor(each).view(-1, 1, 1) for each in (_MEAN, _SPREAD))
        colour = (resize(pictures, self.size, cubic=False) - mean) / spread
        with autocast(bfloat16, colour):
            stages = self.trunk(colour.movedim(1, -1).contiguous().movedim(-1, 1))
        rows = (maps.to(colour).mean(3, keepdim=True) for maps in stages)
        stripes = (resize(each, (_STRIPES, 1), cubic=False).flatten(1) for each in rows)
        return torch.cat([functional.normalize(each) for each in stripes], dim=1)


class FrozenStripes(FixedFeatures):
    """The stripes alone, for a model with no subject's code to join them to."""

    kind, name = "frozen-stripes", "pretrained"
    regime, takes_vectors = "frozen", True  # So that `Stripes` refuses them in its own words.

    def __init__(self, shape: Sequence[int], n_components: int) -> None:
        super().__init__(Stripes.n_features, n_components)
        self.shape, self.stripes = tuple(shape), Stripes(shape)

    @classmethod
    def create(
        cls, features: Features, shape: tuple[int, ...], recipe: LayerRecipe, resizes: bool
    ) -> FirstLayer:
        (layer := cls(shape, recipe.n_components)).stripes.download()
        return layer

    def config(self) -> dict[str, Any]:
        return {"shape": self.shape, "n_components": self.n_visible}

    def preprocess(self, inputs: Tensor) -> Tensor:
        features: Tensor = self.stripes(inputs)
        return features

    def extract(self, preprocessed: Tensor) -> Tensor:
        return preprocessed
