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
MAX_COMPONENT_VALUES = 24_000_000  # bytes of a stored model

ROUNDS = 4  # of aligning and averaging
ALIGNMENT = Flow(64, 8, 50.0, 1.2)  # Stiff, or it squeezes hair and outlines out of shape.
COARSE, FINE = Flow(128, 12, 20.0, 2.0), Flow(128, 6, 8.0, 1.0)  # between two templates
RIDGE = 0.5  # on the coefficients, against a typical component
KNOTS, STIFFNESS = 12, 3.0  # A stiffer spline cannot turn a head, and a looser one follows noise.

DETAIL, TONE = 2.5, 4.0  # Detail is what the first blur removes, and tone what the second leaves.
# A place is copied while these costs sum to less than one: the templates' difference, against that
# between subjects, and the warp's strain.
MISMATCH, STRAIN = 1.7, 0.3
SAME_SURFACE = (0.25, 0.55)  # The correlations over which carried detail stops leaving scars.
SHAPE_CARRIED, TONE_CARRIED = 0.5, 0.4  # Of what the components miss, elsewhere.
SHARPENING = 1.0  # A prediction is a mean, and so softer than any photograph.

# A change is a plain rotation if it is of so many degrees, and leaves less than this share of the
# templates' variance. A turn in depth can pass for a smaller one.
MIN_ROTATION, ROTATION_RESIDUE = 10.0, 0.15
# To be followed part of the way, a flow this long, in half sides, must gain this much correlation.
FAR, FAR_GAIN = 0.3, 0.35

# A change is local if it bends the template by less than this, and correlates at least so well.
LOCAL_BEND, LOCAL_CORRELATION = 2.5, 0.5
DRIFT = 14.0  # What this blur leaves of its flow is the whole subject moving, and is left out.
# Its peak, against the variance between subjects. Below the first, the shift is all that changed.
# Above the second, all subjects change alike, and their mean needs no emphasis.
LOCAL_PEAKS = (0.3, 6.0)
LOCAL_REGION = (0.07, 0.25)  # of that peak, over which a place comes to be changed
LOCAL_AREA = 0.35  # A change of more of the picture, such as of the light, is made to all of it.
LOCAL_STRICTNESS = 5.0  # Everything else lines up there, so a small mismatch is the change itself.
LOCAL_EMPHASIS = 0.8  # Subjects change in different ways, so their mean changes less than they do.
