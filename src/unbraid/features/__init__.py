"""First layers: inputs to visible units and back."""

from unbraid.errors import InputError, listing
from unbraid.features.conv import Convolutional
from unbraid.features.descriptor import Descriptor
from unbraid.features.histograms import Histograms
from unbraid.features.layer import Features, FirstLayer, LayerRecipe
from unbraid.features.module import OwnModule
from unbraid.features.omp import PooledDictionary
from unbraid.features.pixels import PrincipalPixels, RawPixels
from unbraid.features.pretrained import Pretrained
from unbraid.features.stages import FrozenStripes, Stripes
from unbraid.features.tiles import TileRBM

__all__ = ["DESCRIPTORS", "LAYERS", "Features", "FirstLayer", "LayerRecipe", "layer_for"]

LAYERS: dict[str, type[FirstLayer]] = {
    layer.kind: layer
    for layer in (
        Convolutional,
        PrincipalPixels,
        RawPixels,
        TileRBM,
        PooledDictionary,
        OwnModule,
        FrozenStripes,
        Pretrained,
    )
}
DESCRIPTORS: dict[str, type[Descriptor]] = {each.kind: each for each in (Histograms, Stripes)}


def layer_for(features: Features) -> type[FirstLayer]:
    """The layer that an estimator's ``features`` argument asks for."""
    for layer in LAYERS.values():
        if layer.accepts(features):
            return layer
    names = ["auto", *dict.fromkeys(k.name for k in LAYERS.values() if k.accepts(k.name))]
    raise InputError(
        f"Unknown first layer {features!r}. Choose from {listing(names)}, a Hugging Face model "
        "such as 'facebook/dinov2-small', or a torch.nn.Module."
    )
