"""A picture gives the same points however it is stored."""

import cv2
import numpy as np
import pytest
from PIL import Image
from use_cases.staging import Shot, error, noisy, play

import edgealign
from edgealign.errors import InputError
from edgealign.kernels.compile import EntryPoint
from edgealign.picture import MAX_FILE_BYTES, read_image

BGR = Shot().frame()
GREY = cv2.cvtColor(BGR, cv2.COLOR_BGR2GRAY)
BGRA = cv2.cvtColor(BGR, cv2.COLOR_BGR2BGRA)
BOX = Shot().box
STORED_AS = {
    1: lambda image: image,
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    4: np.flipud,
    5: lambda image: image.swapaxes(0, 1),
    6: np.rot90,
    7: lambda image: np.rot90(image, 2).swapaxes(0, 1),
    8: lambda image: np.rot90(image, -1),
}
LAYOUTS = {
    "sliced": lambda image: np.concatenate([image, image], axis=1)[:, :640],
    "every other pixel": lambda image: image.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2],
    "reversed": lambda image: np.flip(np.flip(image).copy()),
    "fortran": np.asfortranarray,
    "read-only": lambda image: np.frombuffer(image.tobytes(), image.dtype).reshape(image.shape),
}


def by_every_way_in(aligner, image):
    (found,), (boxed,) = aligner.align(image), aligner.align(image, boxes=[BOX])
    (tracked,) = play(edgealign.Tracker(aligner), [image] * 10)[-1]
    return np.array([found.points, boxed.points, tracked.points])


def worst_error(aligner, image, plain):
    return max(map(error, by_every_way_in(aligner, image), by_every_way_in(aligner, plain)))


@pytest.mark.parametrize("orientation", STORED_AS)
def test_a_phone_jpeg_is_turned_upright(aligner, tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / "Zoë à la plage 顔.JPG"
    Image.fromarray(STORED_AS[orientation](BGR[:, :, ::-1])).save(path, quality=98, exif=exif)
    assert worst_error(aligner, read_image(path), BGR) < 0.7


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "I;16"])
def test_any_kind_of_png(aligner, tmp_path, mode):
    picture = Image.fromarray(GREY * np.uint16(257) if mode == "I;16" else BGR[:, :, ::-1])
    picture.convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / "a face.png")
    assert worst_error(aligner, read_image(tmp_path / "a face.png"), BGR) < 1


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("packed", [GREY, GREY[:, :, None], BGR, BGRA], ids=lambda image: str(image.shape))
def test_any_layout_gives_the_same_points_with_no_new_compile(aligner, monkeypatch, packed, layout):
    by_every_way_in(aligner, BGR)
    monkeypatch.setattr(EntryPoint, "build", lambda *_: pytest.fail("a layout needed a kernel of its own"))
    expected = by_every_way_in(aligner, packed)
    np.testing.assert_allclose(by_every_way_in(aligner, LAYOUTS[layout](packed)), expected, atol=1e-3)


@pytest.mark.parametrize(("image", "color"), [(GREY, "bgr"), (BGRA, "bgr"), (BGR[:, :, ::-1], "rgb")])
def test_any_channels(aligner, image, color):
    found = by_every_way_in(edgealign.Aligner(color=color), image)
    assert max(map(error, found, by_every_way_in(aligner, BGR))) < 0.7


@pytest.mark.parametrize("plain", [GREY, BGR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("dtype", "white"),
    [
        ("u2", 1023),
        ("u2", 4095),
        ("u2", 65535),
        (">u2", 4095),
        ("i8", 255),
        ("f2", 1),
        ("f4", 1),
        ("f8", 255),
    ],
)
def test_any_depth(aligner, plain, dtype, white):
    assert worst_error(aligner, (plain * (white / 255)).astype(dtype), plain) < 1


@pytest.mark.parametrize(
    ("gain", "black", "sigma"), [(0.12, 0, 2), (0.25, 5, 5), (0.15, 110, 2), (0.05, 2, 0.5)]
)
def test_a_dim_noisy_flat_frame_is_still_found(aligner, upright, gain, black, sigma):
    clip = [noisy(BGR * gain + black, sigma, seed) for seed in range(5)]
    for (face,) in [aligner.align(clip[0]), *play(edgealign.Tracker(aligner), clip)]:
        assert face.confidence > 0.5
        assert error(face.points, upright.points) < 5


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (None, "imread"),
        ("face.jpg", "got str"),
        (np.zeros((0, 0, 3), np.uint8), "empty"),
        (BGR.transpose(2, 0, 1), "channels-first"),
        (BGR[None], "shape"),
        (GREY > 0, "bool"),
        (np.where(GREY > 150, np.nan, GREY), "NaN"),
        (np.where(BGR > 150, np.inf, BGR), "infinite"),
    ],
)
def test_what_is_no_picture_is_refused_and_nothing_is_lost(aligner, upright, image, cause):
    following = edgealign.Tracker(aligner)
    following.update(BGR)
    for call in (
        aligner.align,
        lambda image: aligner.align(image, boxes=[BOX]),
        aligner.detector.detect,
        edgealign.Tracker(aligner).update,
        following.update,
    ):
        with pytest.raises(InputError, match=cause):
            call(image)
    assert [face.track_id for face in following.update(BGR)] == [0]


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(edgealign.InputError, match="limit for a picture"):
        read_image(tmp_path / "huge.jpg")
