"""The morph's recipe. Lengths are pixels of a picture of 128, and shrink for smaller ones."""

from typing import NamedTuple


class Flow(NamedTuple):
    """One pass of optical flow."""

    max_side: int
    patch: int
    smoothness: float
    sigma: float  # of the blur that follows


MIN_SIDE, MAX_SIDE = 16, 128  # Below, flow has no room. Above, the fields are enlarged instead.
MIN_SUBJECTS = 5  # in a condition. A mean of fewer would show who they were.
MAX_SUBJECTS, MAX_CONDITIONS = 128, 256  # These bound the time of a fit.
MAX_CLUSTERS = 8  # that stand in for the values of a group without labels
# Far fewer components than subjects, so that they cannot be mixed back into anyone's picture.
COMPONENT_SHARE = 0.4
MANY_COMPONENTS = 24  # Fewer need less of a ridge, since the first ones hold in every condition.
MAX_COMPONENT_VALUES = 24_000_000  # bytes of a stored model

ROUNDS = 4  # of aligning and averaging
# A place is plain if this share of the subjects lie so near to their median, in shares of white.
PLAIN_SHARE, PLAIN_SPREAD = 0.7, 0.05


class Drawing(NamedTuple):
    """Stored with each model, so that a later change here leaves its drawings alone."""

    # Stiff, or it squeezes hair and outlines out of shape.
    alignment: Flow = Flow(64, 8, 50.0, 1.2)
    coarse: Flow = Flow(128, 12, 20.0, 2.0)  # between two templates
    fine: Flow = Flow(128, 6, 8.0, 1.0)
    ridge: float = 1.0  # on the coefficients, against a typical component
    # A stiffer spline cannot turn a head, and a looser one follows noise.
    knots: int = 12
    stiffness: float = 3.0
    # The correlation that it finds by chance, times the number of components.
    chance: float = 1.0

    # Detail is what the first blur removes, and tone what the second leaves.
    detail: float = 2.5
    tone: float = 4.0
    # A place is copied while these costs sum to less than one: the templates' difference, against
    # that between subjects, and the warp's strain.
    mismatch: float = 1.2
    strain: float = 0.3
    # Unless it is the same surface, a difference in tone costs too: a cheek is as flat as a wall.
    tone_mismatch: float = 0.02
    # The correlations over which carried detail stops leaving scars.
    same_surface: tuple[float, float] = (0.25, 0.55)
    # Of what the components miss, elsewhere.
    shape_carried: float = 0.35
    tone_carried: float = 0.7
    # A prediction is a mean, and so softer than any photograph.
    sharpening: float = 1.0

    # A change is a plain rotation if it is of so many degrees, and leaves less than this share of
    # the templates' variance. A turn in depth can pass for a smaller one.
    min_rotation: float = 10.0
    rotation_residue: float = 0.15
    # To be followed part of the way, a flow this long, in half sides, must gain this much
    # correlation.
    far: float = 0.3
    far_gain: float = 0.35

    # A change is local if it bends the template by less than this, and correlates at least so well.
    local_bend: float = 2.5
    local_correlation: float = 0.5
    # What this blur leaves of its flow is the whole subject moving, and is left out.
    drift: float = 14.0
    # Its peak, against the variance between subjects. Below the first, the shift is all that
    # changed. Above the second, all subjects change alike, and their mean needs no emphasis.
    local_peaks: tuple[float, float] = (0.3, 6.0)
    # The shares of that peak over which a place comes to be changed.
    local_region: tuple[float, float] = (0.07, 0.25)
    # A change of more of the picture, such as of the light, is made to all of it.
    local_area: float = 0.35
    # Everything else lines up there, so a small mismatch is the change itself.
    local_strictness: float = 5.0
    # Subjects change in different ways, so their mean changes less than they do.
    local_emphasis: float = 0.8
    # That is near the most that any does, so only this share of a strength beyond one is made.
    local_excess: float = 0.25
    # The power of a subject's tone, against the template's, by which creases grow. At zero, the
    # teeth in a dark face turn green.
    crease_tone: float = 1.0
    # In logarithms of exposure. Within the first of the template's, a picture may be as light or
    # as dark as its subject is. Past the second, all of the difference is the camera's.
    exposure: tuple[float, float] = (0.15, 0.3)
