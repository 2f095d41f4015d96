"""From a file's own colours to sRGB, as a viewer shows them, and back."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_SRGB = ImageCms.createProfile("sRGB")
_MODES = {"GRAY": "L", "RGB": "RGB", "CMYK": "CMYK"}


def as_seen(image: Image.Image) -> Image.Image:
    """Without transparency. Its values are left alone if its profile is sRGB's, or unusable."""
    if image.mode == "LAB":
        lab = ImageCms.buildTransform(ImageCms.createProfile("LAB"), _SRGB, "LAB", "RGB")
        return lab.apply(image)
    profile, alpha = image.info.get("icc_profile"), None
    if image.has_transparency_data:
        alpha = (image := image.convert("LA" if image.mode[0] == "L" else "RGBA")).getchannel("A")
    mode = {"L": "L", "1": "L", "C": "CMYK"}.get(image.mode[0], "RGB")
    if isinstance(profile, bytes) and (transform := _to_srgb(profile, mode)):
        image = transform.apply(image.convert(mode)).convert("L" if mode == "L" else "RGB")
    if alpha is None:
        return image
    (image := image.convert("RGBA")).putalpha(alpha)
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert(
        "L" if mode == "L" else "RGB"
    )


def as_stored(seen: Image.Image, mode: str, profile: object) -> Image.Image:
    """The inverse of `as_seen`, for ``"L"``, ``"RGB"`` or ``"CMYK"``."""
    if not (isinstance(profile, bytes) and _to_srgb(profile, mode)):
        return seen.convert(mode)
    back = ImageCms.buildTransform(_SRGB, io.BytesIO(profile), "RGB", mode)
    return back.apply(seen.convert("RGB"))


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if _MODES.get(own.profile.xcolor_space.strip()) != mode:
            return None
        # Without its cache of the last pixel, threads can share it.
        transform = ImageCms.buildTransform(own, _SRGB, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (OSError, ImageCms.PyCMSError):
        return None
    trial = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8))
    trial = trial.convert(mode)
    change = np.asarray(transform.apply(trial), int) - np.asarray(trial.convert("RGB"))
    # The sRGB profiles in use differ by a level or two.
    return transform if np.abs(change).mean() > 0.5 or mode == "CMYK" else None
