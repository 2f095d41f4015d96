"""Pixels as a viewer shows them."""

import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms

import unbraid

RGB = np.random.default_rng(0).integers(40, 220, (24, 32, 3), dtype=np.uint8)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def exchanged(profile):
    """A profile in which the first channel is blue and the third is red."""
    return profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read():
    return unbraid.read(".").images[0].astype(int)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_profile_is_applied(name):
    Image.fromarray(RGB[..., ::-1]).save(name, icc_profile=exchanged(SRGB))
    assert_allclose(read(), RGB, atol=1)


@pytest.mark.parametrize("profile", [SRGB, b"no profile", SRGB[:200]])
def test_srgb_or_a_broken_profile_changes_no_pixel(profile):
    Image.fromarray(RGB).save("a.png", icc_profile=profile)
    assert_array_equal(read(), RGB)


def test_lab_is_read_in_colour_and_in_grey():
    to_lab = ImageCms.buildTransform(*map(ImageCms.createProfile, ("sRGB", "LAB")), "RGB", "LAB")
    to_lab.apply(Image.fromarray(RGB)).save("a.tif")
    assert np.abs(read() - RGB).mean() < 1.5
    grey = np.asarray(Image.fromarray(RGB).convert("L"))
    given, _ = unbraid.data.InputFormat.learn(np.stack([grey, grey]))
    assert np.abs(given.array("a.tif")[0] - grey.astype(int)).mean() < 1.5


def test_a_small_bright_spot_leaves_a_deep_picture_its_levels():
    values = np.linspace(100, 300, 32 * 32).reshape(32, 32).astype(np.uint16)
    values[:4, :4] = 40_000
    Image.fromarray(values).save("a.png")
    assert len(np.unique(read())) > 150


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("kind", ["rgb", "minisblack"])
def test_each_of_four_channels_shows(dtype, kind):
    values = np.zeros((8, 32, 4), dtype)
    for channel in range(4):
        values[:, 8 * channel : 8 * channel + 8, channel] = np.iinfo(dtype).max
    extra = ["unspecified"] * (1 if kind == "rgb" else 3)
    tifffile.imwrite("a.tif", values, photometric=kind, planarconfig="contig", extrasamples=extra)
    assert (read()[0, ::8] > 100).tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]]


@pytest.mark.parametrize("odd", [(0x011A, 2, 4, b"72\0\0"), (0x010F, 5, 1, struct.pack("<I", 38))])
def test_a_tag_of_the_wrong_type_leaves_a_photograph_upright(odd):
    tags = sorted([odd, (0x0112, 3, 1, b"\6\0\0\0")])
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + struct.pack("<III", 0, 3, 2)
    Image.fromarray(RGB).save("a.jpg", exif=exif, quality=100, subsampling=0)
    assert_allclose(read(), np.rot90(RGB, -1), atol=5)
    assert Path("a.jpg").read_bytes().count(entries) == 1
