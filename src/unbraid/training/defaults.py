"""The settings that make up the recipes, each with its reason.

A fit takes its preset, then what suits its first layer, then the user's arguments.
"""

import math
from typing import Any, NamedTuple

from unbraid.training import Schedule


class Steps(NamedTuple):
    """``per_root``·√N steps for N rows, rounded up to a hundred."""

    per_root: float
    least: int = 0
    most: int = 10_000
    per_row: float = math.inf  # at most, as far as ``least`` allows

    def for_rows(self, n_rows: int) -> int:
        steps = 100 * math.ceil(self.per_root * math.sqrt(n_rows) / 100)
        return int(min(max(min(steps, self.per_row * n_rows), self.least), self.most))


class Defaults(NamedTuple):
    """One model's. ``by_layer`` goes by a layer's regime or name, alone or with a preset."""

    default: dict[str, Any]
    paper: dict[str, Any]  # where it differs
    by_layer: dict[str | tuple[str, str], dict[str, Any]]


DISENTANGLER = Defaults(
    default={
        "objectives": {"likelihood": 0.5, "contrastive": 1.0, "swap": 4.0},
        "centred": True,  # Mean field then starts near its answer, so two sweeps do.
        "sweeps": 2,
        "persistent": False,
        "noise": 0.5,  # With augmentation, it keeps a few dozen subjects from being memorised.
        "augment": True,
        "n_components": 200,
        "n_factors": 256,
        "max_steps": Steps(50),
        "learning_rate": 3e-3,
        "weight_decay": 0.05,
        "temperature": 0.1,
        "erase": True,
        "subject_noise": 0.0,
        "flattening": 0.25,  # New subjects spread more evenly over the axes than known ones.
        "min_batch": 4,
    },
    paper={
        "objectives": {"likelihood": 1.0, "manifold": 1.0},
        "centred": False,
        "sweeps": 10,
        "persistent": True,
        "noise": 0.0,
        "keep_intensity": True,
        "augment": False,
        "learning_rate": 1e-3,  # Persistent chains must keep up with the weights.
        "erase": False,
        "drawing_steps": 0,
    },
    by_layer={
        # With fixed features and no augmentation, a longer run learns the subjects by heart.
        "frozen": {"max_steps": Steps(5, least=300), "augment": False, "n_components": 400},
        # Past about 70 passes over a small set, more steps gain next to nothing.
        "learned": {
            "max_steps": Steps(20, least=400, per_row=0.55),
            "n_components": 64,
        },
        # A learned layer spends itself on whichever terms weigh most, and the subject is hardest.
        ("learned", "default"): {
            "objectives": {"likelihood": 0.1, "contrastive": 1.0, "swap": 1.0},
            "other_factors_weight": 0.3,
            "temperature": 0.07,
            "weight_decay": 0.2,
            "stops_early": True,
        },
        ("conv", "default"): {
            # A shorter run gets a higher rate, up to twice; more than that upsets the shortest.
            "full_rate_from_steps": 600,
            # A Matcher's wider stages take much longer, and add little beside the Gaussian machine.
            "widths": [16, 32, 96, 128, 128],
        },
        ("conv", "paper"): {"drawing_steps": None},
        ("rbm", "paper"): {"visible": "binary"},
    },
)
# Linked vectors are of one kind and not one subject, so near ones must not be pushed apart.
LINKED_VECTORS = DISENTANGLER._replace(
    default=DISENTANGLER.default
    | {"temperature": 0.5, "flattening": 0.0, "max_steps": Steps(12, least=300)}
)
MATCHER = Defaults(
    default={
        "objectives": {"likelihood": 0.5, "pair": 1.0},  # On faces the gain is the pair loss's.
        "offset": 0.5,
        "min_batch": 2,
        "noise": 0.5,
        "augment": True,
        "n_components": 120,
        "max_steps": Steps(35, most=5000),
        "batch_size": 128,
        "learning_rate": 4e-3,
        "weight_decay": 0.05,
    },
    paper={
        "objectives": {"likelihood": 1.0},
        "offset": 0.0,
        "keep_intensity": True,
        "noise": 0.0,
        "augment": False,
        "drawing_steps": 0,
    },
    by_layer={
        "frozen": {"augment": False, "n_components": 200},
        "learned": {  # A pair is two images, so half the batch costs what a Disentangler's does.
            "max_steps": Steps(100 / 7, least=600),
            "n_components": 64,
            "batch_size": 64,
            "weight_decay": 0.2,
        },
    },
)

SUBJECT_UNITS, OTHER_UNITS = 200, 32  # Subjects are many and new; other factors have few values.
MAX_STRETCH = 3  # of a learned layer's usual side, for a long and narrow picture
# In a subject's cosine, until held-out subjects show otherwise.
SOURCE_WEIGHTS = {"histograms": 1.0, "stripes": 1.0, "visible": 0.25, "posterior": 0.5}
# About the jitter of a careful crop, and too little to change a pose.
AUGMENTATION = {"shift": 0.03, "rotate": 4.0, "zoom": 0.06, "mirror": False, "camera": 1.0}
AFFINE = {"shift": 0.125, "rotate": 90.0, "zoom": 0.15}  # as in Susskind et al.
FULL_NOISE_LENGTH = 200  # Noise averages out over many visible units, but drowns a short vector.

SUBJECT_NOISE_SIZE = 1.2  # in standard deviations of each visible unit

LAYER_SAMPLE = 4000  # rows: enough for a few hundred principal components
PRETRAINING = Schedule(1500, learning_rate=0.02, weight_decay=0.01)  # for a layer's own small RBM
PAINTING = Schedule(1200, learning_rate=3e-3, weight_decay=0.1)
# Held-out drawings. So few can favour the decoder by chance, so it must win by a margin.
RENDERER_TRIALS, DECODER_HANDICAP = 8, 1.5

CONTINUED_RATE = 1 / 3  # At the full rate, new data would soon overwrite all that was learned.
PARTIAL_PASSES, PARTIAL_MIN_STEPS = 10, 20  # Fewer steps are all warm-up and decay.
