import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import unbraid
from unbraid import InputError, InputWarning
from unbraid.io.decoding import Region, Rules
from unbraid.io.pictures import load_pictures

RAMP = np.linspace(0, 255, 48).round().astype(np.uint8).reshape(6, 8)


def pixels(path):
    return unbraid.read(path).images[0]


@pytest.mark.parametrize(
    "name",
    ["a.png", "a.BMP", "a.tiff", "a.gif", "a.pgm", "a.webp", "a.JPG", "a.avif", "a.jp2", "a.tga"],
)
def test_every_format_gives_the_same_pixels(tmp_path, name):
    lossy = name.endswith(("JPG", "avif"))
    best = {"a.webp": {"lossless": True}}.get(name, {"quality": 100} if lossy else {})
    Image.fromarray(RAMP).save(tmp_path / name, **best)
    assert_allclose(pixels(tmp_path / name).astype(int), RAMP, atol=2 * lossy)


@pytest.mark.parametrize("name", ["a.png", "a.tiff", "a.pgm"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, name):
    Image.fromarray(RAMP.astype(np.uint16) * 257).save(tmp_path / name)
    assert_array_equal(pixels(tmp_path / name), RAMP)


def test_pgm_is_scaled_by_its_maxval(tmp_path):
    (tmp_path / "a.pgm").write_text("P2 3 1 5\n0 1 5\n")
    assert pixels(tmp_path / "a.pgm").tolist() == [[0, 51, 255]]


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RAMP)).save(tmp_path / "a.jpg", exif=exif, quality=100)
    assert_allclose(pixels(tmp_path / "a.jpg").astype(int), RAMP, atol=2)


def test_transparency_shows_white(tmp_path):
    Image.fromarray(np.array([[[255, 0, 0, 255], [0, 0, 0, 0]]], np.uint8)).save(tmp_path / "a.png")
    assert pixels(tmp_path / "a.png").tolist() == [[[255, 0, 0], [255, 255, 255]]]


@pytest.mark.parametrize("odd_one", ["a.png", "z.png"])
def test_mixed_files_get_the_median_size_whichever_comes_first(tmp_path, odd_one):
    Image.new("RGB", (40, 40), "red").save(tmp_path / odd_one)
    for name in ("m.png", "n.png"):
        Image.fromarray(RAMP).save(tmp_path / name)
    data = unbraid.read(tmp_path)
    assert data.images.shape == (3, 6, 8, 3)
    assert_array_equal(data.images[1], np.dstack([RAMP] * 3))
    assert (data.images[data.names.index(odd_one)] == (255, 0, 0)).all()


def test_large_photos_are_reduced_unless_a_size_is_given(tmp_path):
    Image.new("L", (800, 600)).save(tmp_path / "a.png")
    assert unbraid.read(tmp_path).images.shape == (1, 96, 128)
    assert unbraid.read(tmp_path, image_size=(150, 200)).images.shape == (1, 150, 200)


def test_every_unreadable_file_is_named(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (64, 64), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:900])
    (tmp_path / "empty.png").touch()
    (tmp_path / "text.png").write_text("hello")
    with pytest.raises(InputError, match=r"(?s)cut\.jpg.*empty\.png.*text\.png") as caught:
        unbraid.read(tmp_path)
    assert "good" not in str(caught.value)


def test_linked_folders_are_read_but_loops_are_not(tmp_path):
    for name in ("data", "elsewhere"):
        (tmp_path / name).mkdir()
    Image.fromarray(RAMP).save(tmp_path / "elsewhere" / "a.png")
    (tmp_path / "data" / "ann").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data" / "again").symlink_to(tmp_path / "data")
    assert unbraid.read(tmp_path / "data").names == ["ann/a.png"]


def test_clutter_is_ignored(tmp_path):
    for name in ["._a.jpg", "Thumbs.db", "README", "__MACOSX/a.png", ".cache/a.png", "a.pgm.bad"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("clutter")
    with pytest.raises(InputError, match="holds no images"):
        unbraid.read(tmp_path)
    Image.fromarray(RAMP).save(tmp_path / "顔 1.png")
    assert unbraid.read(tmp_path).names == ["顔 1.png"]


def palette_image():
    image = Image.fromarray(np.array([[0, 1]], np.uint8)).convert("P")
    image.putpalette([255, 255, 255, 0, 0, 0])
    return image


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("a.png", palette_image()),
        ("a.gif", palette_image()),
        ("a.png", Image.frombytes("LA", (2, 1), bytes([0, 0, 0, 255]))),
        ("a.tiff", Image.frombytes("CMYK", (2, 1), bytes([0, 0, 0, 0, 0, 0, 0, 255]))),
        ("a.png", Image.fromarray(np.array([[True, False]]))),
        ("a.pbm", Image.fromarray(np.array([[True, False]]))),
    ],
)
def test_every_mode_gives_the_visible_colours(tmp_path, name, image):
    image.save(tmp_path / name)
    assert pixels(tmp_path / name).tolist() == [[255, 0]]


def test_a_twelve_megapixel_photo(tmp_path):
    Image.new("RGB", (4000, 3000), "blue").save(tmp_path / "a.jpg")
    assert_allclose(pixels(tmp_path / "a.jpg"), np.full((96, 128, 3), (0, 0, 255)), atol=2)


def test_bad_files_can_be_skipped_with_their_labels_and_pairs(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (64, 64), dtype=np.uint8)
    for name in "abc":
        Image.fromarray(noise).save(path := tmp_path / f"{name}.jpg")
        path.write_bytes(path.read_bytes()[:900])
    for name in "de":
        Image.fromarray(RAMP).save(tmp_path / f"{name}.png")
    (labels := tmp_path / "labels.csv").write_text("file,who\na.jpg,x\nd.png,y\ne.png,z\n")
    (pairs := tmp_path / "pairs.csv").write_text("a.jpg,d.png\ne.png,d.png\n")
    with pytest.raises(InputError, match="skip_bad=True"):
        unbraid.read(tmp_path)
    with pytest.warns(InputWarning, match="Left out 3 of 5 images"):
        data = unbraid.read(tmp_path, labels, pairs=pairs, skip_bad=True)
    assert_array_equal(data.images, [RAMP, RAMP])
    assert data.labels["who"].tolist() == ["y", "z"]
    assert data.pairs["identity"].tolist() == [[1, 0, 1]]
    assert "truncated" in data.skipped["b.jpg"]


def test_photos_that_cannot_be_read_are_not_passed_over_in_silence(tmp_path):
    Image.fromarray(RAMP).save(tmp_path / "a.png")
    (tmp_path / "IMG_1.CR2").touch()
    with pytest.warns(InputWarning, match="IMG_1.CR2'. Convert"):
        unbraid.read(tmp_path)


@pytest.mark.parametrize("box", [False, True])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_that_is_decoded_small_looks_the_same(tmp_path, box, orientation):
    coarse = np.random.default_rng(0).integers(0, 256, (9, 11, 3), np.uint8)
    (exif := Image.Exif())[0x0112] = orientation
    path = tmp_path / "a.jpg"
    Image.fromarray(coarse).resize((1603, 1301)).save(path, quality=95, exif=exif)
    picture = Region(path, 800, 600, 800, 800) if box else path
    quick, exact = (
        load_pictures([picture], (48, 48), True, Rules(reduces=each)).astype(int)
        for each in (True, False)
    )
    assert 0 < np.abs(quick - exact).mean() < 2.5
