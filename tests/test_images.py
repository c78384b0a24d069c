import hashlib
import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import huge_png, touch_images
from PIL import ExifTags, Image, ImageFile
from torchvision.datasets import ImageFolder

from unspur import InputError
from unspur.data.images import Item, decode, inspect
from unspur.data.layouts import read_data, read_images
from unspur.data.masks import check_masks, read_mask
from unspur.data.rows import Row
from unspur.data.survey import survey, survey_images
from unspur.tracker import Tracker

RAMP = np.array([[0, 32896, 65535]], dtype=np.uint16)
NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8))


def test_images_are_read_as_a_viewer_shows_them(tmp_path):
    Image.fromarray(np.array([[0, 32896, 65535]], dtype=np.uint16)).save(tmp_path / "deep.png")
    assert np.asarray(decode(tmp_path / "deep.png"))[0, :, 0].tolist() == [0, 128, 255]
    Image.new("RGBA", (1, 1), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert decode(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("CMYK", (8, 4)).save(tmp_path / "turned.jpg", exif=exif)
    turned = decode(tmp_path / "turned.jpg")
    assert (turned.mode, turned.size, inspect(tmp_path / "turned.jpg")[1]) == ("RGB", (4, 8), (8, 4))


def test_unreadable_images_are_named_together(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8))
    for name in ("cut.jpg", "cut.png"):
        noise.save(tmp_path / name)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-900])
    (tmp_path / "empty.png").touch()
    (tmp_path / "t.csv").write_text("path,label\ncut.jpg,a\ncut.png,a\nempty.png,b\ngone.png,b\n")
    with pytest.raises(InputError, match=r"4 of 4 .*cut.jpg.*cut.png.*empty.png.*gone.png \(no such file\)"):
        survey(read_data(tmp_path), Tracker())


@pytest.mark.parametrize(
    ("name", "image", "options", "greys"),
    [
        ("deep.tif", Image.fromarray(RAMP), {}, [0, 128, 255]),
        ("big-endian.tif", Image.fromarray(RAMP.astype(">u2")), {}, [0, 128, 255]),
        ("deep.pgm", Image.fromarray(RAMP), {}, [0, 128, 255]),
        ("wide.tif", Image.fromarray(RAMP.astype(np.int32)), {}, [0, 128, 255]),
        ("float.tif", Image.fromarray((RAMP / 65535).astype(np.float32)), {}, [0, 128, 255]),
        ("deep-clear.png", Image.fromarray(RAMP), {"transparency": 0}, [255, 128, 255]),
        ("grey-clear.png", Image.new("L", (1, 1), 9), {"transparency": 9}, [255]),
        ("half-clear.png", Image.new("LA", (1, 1), (0, 127)), {}, [128]),
        ("bits.png", Image.new("1", (1, 1), 1), {}, [255]),
        ("palette.png", Image.new("RGB", (1, 1), (90, 90, 90)).quantize(), {}, [90]),
        ("palette.gif", Image.new("RGB", (1, 1), (90, 90, 90)).quantize(), {"transparency": 0}, [255]),
        ("inks.jpg", Image.new("CMYK", (1, 1), (0, 0, 0, 55)), {"quality": 100}, [200]),
        ("inks.tif", Image.new("CMYK", (1, 1), (0, 0, 0, 55)), {"icc_profile": b"damaged"}, [200]),
        ("clear.webp", Image.new("RGBA", (1, 1), (0, 0, 0, 127)), {"lossless": True}, [128]),
        ("pages.tif", Image.new("L", (1, 1), 7), {"save_all": True, "append_images": [NOISE]}, [7]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_mode_and_format_shows_its_greys(tmp_path, name, image, options, greys):
    image.save(tmp_path / name, **options)
    assert np.asarray(decode(tmp_path / name)).tolist() == [[[grey] * 3 for grey in greys]]
    assert inspect(tmp_path / name)[1] == (1, len(greys))


def printing_profile():
    """A CMYK profile under which paper is white, cyan a middle grey, and any other ink black."""

    def numbers(*values):
        return np.array(values, ">i4").tobytes()

    corners = b"".join(bytes([{0: 255, 8: 128}.get(inks, 0), 128, 128]) for inks in range(16))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + numbers(*(65536 * np.eye(3).ravel()))
    table += bytes(range(256)) * 4 + corners + bytes(range(256)) * 3
    header = numbers(144 + len(table), 0, 0x02100000) + b"prtrCMYKLab " + bytes(12) + b"acsp"
    return header.ljust(128, b"\0") + numbers(1) + b"A2B0" + numbers(144, len(table)) + table


def test_inks_go_through_their_profile_and_keep_their_digest(tmp_path):
    Image.new("CMYK", (1, 1), (255, 0, 0, 0)).save(tmp_path / "print.tif", icc_profile=printing_profile())
    assert decode(tmp_path / "print.tif").getpixel((0, 0)) == pytest.approx((119, 119, 119), abs=2)
    assert inspect(Item([tmp_path / "print.tif"], 0))[0] == "p" + hashlib.sha256(bytes([0, 255, 255])).hexdigest()[:20]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_every_format_is_turned_upright(tmp_path, suffix, orientation, turns):
    pixels = np.kron([[0, 80, 0], [160, 240, 0]], np.ones((8, 8))).astype(np.uint8)
    exif, path = Image.Exif(), tmp_path / f"turned.{suffix}"
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).convert("RGB").save(path, exif=exif, quality=100, compression="jpeg")
    expected = np.rot90(pixels, turns)
    assert inspect(path)[1] == expected.shape == read_mask(path).size[::-1]
    assert np.allclose(np.asarray(decode(path))[..., 0], expected, atol=6)


@pytest.mark.parametrize("values", [np.float32([[0, 900]]), np.int32([[-1000, 5]]), np.int32([[0, 70000]])])
def test_values_without_a_known_white_are_refused_early_except_in_a_mask(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "scan.tif")
    with pytest.raises(InputError, match="outside 0 to"):
        inspect(tmp_path / "scan.tif")
    check_masks([Row(tmp_path, "a", size=(1, 2), mask=tmp_path / "scan.tif")], Tracker())
    assert np.asarray(read_mask(tmp_path / "scan.tif")).tolist() == [[0, 255]]


@pytest.mark.parametrize("limit", [Image.MAX_IMAGE_PIXELS, None, 10**12])
def test_a_huge_image_is_refused_without_being_decoded(tmp_path, monkeypatch, limit):
    path = huge_png(tmp_path / "huge.png", 50_000, 50_000)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda image: pytest.fail("It was decoded."))
    for use in (
        inspect,
        decode,
        read_mask,
        lambda path: check_masks([Row(path, "a", size=(4, 4), mask=path)], Tracker()),
        lambda path: inspect(Item([path], 0)),
    ):
        with pytest.raises(InputError, match="over the limit of 179 megapixels"):
            use(path)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.fixture
def broken(tmp_path):
    touch_images(tmp_path, "cat/whole.png", "dog/whole.png")
    paths = [tmp_path / "cat" / f"{number:02}.png" for number in range(12)]
    for path in paths:
        path.touch()
    return [str(path) for path in paths]


def test_every_unreadable_image_can_be_found(tmp_path, broken, caplog):
    with pytest.raises(InputError, match=r"^12 of 14 [^\n]* and 4 more") as caught:
        survey(read_data(tmp_path), Tracker())
    assert [image.source for image in caught.value.images] == broken
    assert all(name in caplog.text for name in broken)


def test_unreadable_images_are_skipped_on_request_and_listed(tmp_path, broken):
    tracker = Tracker()
    data = survey(read_data(tmp_path), tracker, skip_unreadable=True)
    assert [(row.label, row.size) for row in data.rows] == [("cat", (4, 4)), ("dog", (4, 4))]
    assert [image.source for image in data.skipped] == broken
    assert tracker.notes[0].startswith("Skipped 12 of 14")
    found = survey_images(read_images(tmp_path), tracker, skip_unreadable=True)
    assert (found.sources, found.skipped) == ([row.source for row in data.rows], data.skipped)
    with pytest.raises(InputError, match="12 of 12"):
        survey_images(read_images(broken), tracker, skip_unreadable=True)


def test_a_datasets_unreadable_items_are_named_together_or_skipped(tmp_path, broken):
    with pytest.raises(InputError, match=r"12 of 14 .*item 0 of the train Dataset"):
        read_data(ImageFolder(tmp_path))
    data = survey(read_data(ImageFolder(tmp_path), skip_unreadable=True), Tracker(), skip_unreadable=True)
    assert ([row.label for row in data.rows], len(data.skipped)) == (["cat", "dog"], 12)


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP"]),
    st.floats(0, 1, exclude_max=True),
    st.binary(max_size=3),
    st.booleans(),
)
def test_a_damaged_file_that_passes_the_check_can_be_decoded(tmp_path_factory, kind, where, damage, cut):
    whole, path, size = io.BytesIO(), tmp_path_factory.mktemp("damaged") / "image", None
    NOISE.save(whole, kind)
    start = int(where * whole.tell())
    path.write_bytes(whole.getvalue()[:start] + damage + (b"" if cut else whole.getvalue()[start + len(damage) :]))
    with suppress(InputError):
        size = inspect(path)[1]
    assert size is None or decode(path).size[::-1] == size
