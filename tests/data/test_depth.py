"""Files whose values, pages or shape could be lost on the way to a model's pixels."""

import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import unbraid
from tests.conftest import quick
from unbraid import InputError, InputWarning

pytestmark = pytest.mark.filterwarnings("error::unbraid.InputWarning")
FIXTURES = Path(__file__).parents[1] / "fixtures"
RAMP = np.linspace(0, 255, 48).round().reshape(6, 8)
COLOURS = np.dstack([RAMP, RAMP[::-1], RAMP[:, ::-1]])


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("dtype", "black", "step"),
    [
        ("u2", 130, 1),
        (">u2", 0, 16),
        ("u2", 32800, 2),
        ("i1", -128, 1),
        ("i2", -1000, 8),
        ("u4", 3e9, 1000),
        ("i4", -1e6, 9000),
        ("i8", 1e12, 3),
        ("f2", -4, 1 / 32),
        ("f4", 0, 1e-9),
        ("f8", 1e9, 0.5),
    ],
)
@pytest.mark.parametrize("picture", [RAMP, COLOURS], ids=["grey", "colour"])
def test_every_type_keeps_its_contrast_in_one_range_for_the_set(dtype, black, step, picture):
    kind = "rgb" if picture.ndim == 3 else "minisblack"
    for name, levels in {"a.tif": picture, "b.tif": picture // 4}.items():
        tifffile.imwrite(name, (black + step * levels).astype(dtype), photometric=kind)
    assert_array_equal(unbraid.read(".").images, [picture, picture // 4])


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pnm"])  # OpenCV packs a TIFF with LZW.
@pytest.mark.parametrize("picture", [RAMP, COLOURS], ids=["grey", "colour"])
def test_ten_bits_in_sixteen(name, picture):
    cv2.imwrite(name, (4 * (picture[..., ::-1] if picture.ndim == 3 else picture)).astype("u2"))
    assert_array_equal(unbraid.read(name).images[0], picture)


def test_a_hot_pixel_and_a_gap_do_not_set_the_range():
    values = np.tile(RAMP + 130, (8, 8)).astype("f4")
    values[1, 1:3] = 65535, np.nan
    tifffile.imwrite("a.tif", values)
    image = unbraid.read("a.tif").images[0]
    assert_array_equal(image[6:12, :8], RAMP)
    assert image[1, 1:3].tolist() == [255, 0]


def test_the_range_can_be_set():
    tifffile.imwrite("a.tif", RAMP.astype("u2") * 2)
    assert_array_equal(
        unbraid.read("a.tif", pixel_range=(0, 255)).images[0], (2 * RAMP).clip(0, 255)
    )
    with pytest.warns(InputWarning, match="no contrast .* 0 to 65535"):
        unbraid.read("a.tif", pixel_range=(0, 65535))
    with pytest.raises(InputError, match="a number and a higher one"):
        unbraid.read("a.tif", pixel_range=(9, 1))


@pytest.mark.parametrize("source", ["folder", "paths", "array"])
def test_a_model_reads_a_dim_file_alone_in_the_range_that_it_was_fitted_in(source):
    values = np.stack([130 + RAMP, 130 + RAMP // 2, 130 + RAMP[::-1]]).astype("u2")
    for name, each in zip(names := ["a.tif", "b.tif", "c.tif"], values, strict=True):
        tifffile.imwrite(name, each)
    X = {"folder": unbraid.read("."), "paths": names, "array": values}[source]
    quick(max_steps=1).fit(X).save("model")
    model = unbraid.load("model")
    for alone in ("b.tif", unbraid.read("b.tif"), Image.fromarray(values[1])):
        assert_array_equal(model.input_format_.to_bytes(model.as_array(alone))[0], RAMP // 2)


def test_a_released_model_reads_sixteen_bits_as_it_did():
    model = unbraid.load(FIXTURES / "v1-disentangler.unbraid")
    deep = np.random.default_rng(0).integers(0, 30000, (*model.input_format_.shape, 3), "u2")
    cv2.imwrite("grey.png", deep[..., 0])
    cv2.imwrite("colour.tif", deep[..., ::-1])
    expected = [
        (deep[..., 0] / 257).round(),
        Image.fromarray((deep >> 8).astype("u1")).convert("L"),
    ]
    assert_array_equal(model.as_array(unbraid.read("."))[::-1], expected)
    cv2.imwrite("dim.png", deep[..., 0] // 100)
    with pytest.warns(InputWarning, match="no contrast is left in .*dim.png"):
        model.encode("dim.png")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_tiff_is_turned_upright(orientation, dtype, compression):
    stored = [RAMP, RAMP[:, ::-1], RAMP[::-1, ::-1], RAMP[::-1]]
    stored += [RAMP.T, np.rot90(RAMP), RAMP[::-1, ::-1].T, np.rot90(RAMP, -1)]
    image = Image.fromarray(stored[orientation - 1].astype(dtype))
    image.save("a.tif", tiffinfo={274: orientation}, compression=compression)
    assert_array_equal(unbraid.read("a.tif").images[0], RAMP)


@pytest.mark.parametrize(("name", "dtype"), [("a.tif", "u1"), ("a.tif", "u2"), ("a.gif", "u1")])
def test_pages_that_are_left_out_are_named(name, dtype):
    first, *others = (Image.fromarray(each.astype(dtype)) for each in (RAMP, RAMP[::-1]))
    first.save(name, save_all=True, append_images=others)
    with pytest.warns(InputWarning, match=f"Only the first page.*{name}"):
        assert_array_equal(unbraid.read(".").images, [RAMP])


def test_a_long_picture_is_cropped_with_a_warning_or_padded():
    for name, size, shade in [("a.png", (8, 8), 9), ("b.png", (8, 8), 50), ("c.png", (32, 8), 200)]:
        Image.new("L", size, shade).save(name)
    with pytest.warns(InputWarning, match=r"cut off 1 of 3 images \('c.png'\).*pad=True"):
        unbraid.read(".")
    data = unbraid.read(".", pad=True)
    assert data.images[2, :, 0].tolist() == [0, 0, 0, 200, 200, 0, 0, 0]
    model = quick(max_steps=1, image_size=8).fit(data)
    for again in ("c.png", np.full((1, 8, 32), 200, "u1")):
        assert_allclose(model.transform(again), model.transform(data)[2:], atol=1e-2)


def test_heic_is_read_upright_or_its_extra_is_named(monkeypatch):
    Path("a.HEIC").write_bytes((FIXTURES / "sideways.heic").read_bytes())
    image = unbraid.read(".").images[0]
    assert image.shape == (64, 96, 3)
    assert_allclose(image[16, [16, 80]], [[255, 0, 0], [0, 0, 255]], atol=8)
    Image.new("L", (4, 4)).save("b.png")
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    with pytest.warns(InputWarning, match=r"a\.HEIC.*pip install 'pi-heif"):
        assert unbraid.read(".").names == ["b.png"]


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_a_deep_file_that_is_cut_short_is_named(name):
    noise = np.random.default_rng(0).integers(0, 4096, (32, 32, 3), "u2")
    (tifffile.imwrite if name == "a.tif" else cv2.imwrite)(name, noise)
    for length in (6, 100, 3000):
        Path(f"{length}{name}").write_bytes(Path(name).read_bytes()[:length])
    with pytest.warns(InputWarning, match="Left out 3 of 4"):
        assert unbraid.read(".", skip_bad=True).names == [name]
