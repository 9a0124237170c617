import dataclasses
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgealign.aligner import Aligner
from edgealign.detector import Detector
from edgealign.detector.pyramid import shrink
from edgealign.detector.selftest import self_test
from edgealign.errors import InputError, ModelError
from edgealign.geometry import Square
from edgealign.models.container import Container, read_container, write_container
from edgealign.models.provenance import sources_of
from edgealign.sources.demo import portrait

CENTRE, HEIGHT = (225, 120), 115  # of the portrait's face, from chin to hairline


@pytest.fixture(scope="module", params=["detector", "open"])
def detector(request):
    return Detector(request.param)


def scene(height=150, at=(320, 240), roll_deg=0, size=(640, 480)):
    """The portrait on grey, with its face this tall."""
    picture, scale = portrait(), height / HEIGHT
    if scale < 1:
        picture = cv2.GaussianBlur(picture, None, 0.4 / scale)
    matrix = cv2.getRotationMatrix2D(CENTRE, roll_deg, scale)
    matrix[:, 2] += np.subtract(at, CENTRE)
    return cv2.warpAffine(picture, matrix, size, borderValue=(110, 110, 110))


def assert_found(found, height=150, at=(320, 240)):
    """The best find is the face, and no other is on it."""
    boxes, _ = found
    assert len(boxes)
    distances = np.linalg.norm((boxes[:, :2] + boxes[:, 2:]) / 2 - at, axis=1) / height
    assert distances[0] < 0.25
    assert (distances[1:] > 0.5).all()
    assert 0.7 < (boxes[0, 3] - boxes[0, 1]) / height < 1.3


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_picture_gives_empty_arrays(detector, level):
    boxes, scores = detector.detect(np.full((480, 640), level, np.uint8))
    assert (boxes.shape, boxes.dtype, scores.shape, scores.dtype) == ((0, 4), np.float32, (0,), np.float32)


@pytest.mark.parametrize("model", ["fast", "open"])
def test_the_portrait_has_one_face(model):
    aligner = Aligner(model)
    assert (aligner.detector.detect(portrait())[1] > 0.9).sum() == 1
    assert len(aligner.align(portrait())) == 1


@pytest.mark.parametrize("roll_deg", [-45, 0, 45])
@pytest.mark.parametrize("height", [80, 100, 160, 220, 320, 480, 600])
def test_from_an_eighth_of_the_frame_to_all_of_it(detector, height, roll_deg):
    assert_found(detector.detect(scene(height, roll_deg=roll_deg)), height)


def test_an_upright_face_of_a_tenth_of_the_frame(detector):
    assert_found(detector.detect(scene(64)), 64)


@pytest.mark.parametrize("roll_deg", range(-150, 181, 30))
def test_any_roll_is_found_and_told(detector, roll_deg):
    square = detector.find(scene(roll_deg=-roll_deg))[0]
    assert math.dist(square[:2], (320, 240)) < 25
    assert abs(math.remainder(math.degrees(square.roll_rad) - roll_deg, 360)) < 25  # the aligner takes more


@pytest.mark.parametrize("gain", [0.12, 0.06])
def test_a_face_against_a_window(detector, gain):
    person = cv2.ellipse(np.zeros((480, 640), np.uint8), ((320, 250), (190, 260), 0), 1, -1)
    person[340:, 180:460] = 1
    frame = np.where(person, scene()[..., 1] * gain, 250) + np.random.default_rng(0).normal(
        0, 2, person.shape
    )
    assert_found(detector.detect(frame.clip(0, 255).astype(np.uint8)))


def test_a_face_behind_a_mask(detector):
    mask = np.array([(268, 250), (320, 238), (372, 250), (362, 295), (320, 315), (278, 295)])
    assert_found(detector.detect(cv2.fillConvexPoly(scene(), mask, (225, 215, 200))))


@pytest.mark.parametrize("at", [(25, 240), (615, 240), (320, 40), (320, 450)])
def test_a_face_cut_by_an_edge(detector, at):
    assert_found(detector.detect(scene(200, at)), 200, at)


@pytest.mark.parametrize("size", [(4000, 3000), (1081, 1921), (1500, 250), (250, 1500), (97, 61)])
def test_any_size_and_aspect(detector, size):
    height, at = max(max(size) / 8, 40), (size[0] * 0.55, size[1] * 0.5)
    assert_found(detector.detect(scene(height, at, size=size)), height, at)


@pytest.mark.parametrize(("gain", "offset", "noise"), [(0.1, 0, 3), (0.15, 120, 4), (1, 0, 30)])
def test_dim_flat_and_noisy_frames(detector, gain, offset, noise):
    frame = scene() * gain + offset + np.random.default_rng(0).normal(0, noise, (480, 640, 1))
    assert_found(detector.detect(frame.clip(0, 255).astype(np.uint8)))


@pytest.mark.parametrize(
    "change",
    [
        lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2GRAY),
        lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2BGRA),
        np.asfortranarray,
        lambda image: image[::-1].copy()[::-1],
        lambda image: np.broadcast_to(image, image.shape),
        lambda image: image.astype(np.uint16) << 2,
        lambda image: image.astype(np.uint16) * 257,
        lambda image: image / 255,
    ],
)
def test_any_form_of_a_picture_gives_the_same_box(detector, change):
    boxes = (detector.detect(picture)[0][0] for picture in (change(scene()), scene()))
    np.testing.assert_allclose(*boxes, atol=4)  # a deep picture is stretched, so its greys differ a little


def test_rgb():
    np.testing.assert_equal(Detector(color="rgb").detect(scene()[..., ::-1]), Detector().detect(scene()))


@pytest.mark.parametrize("height", [24, 60, 150, 200, 450])
def test_min_face_adds_small_faces_and_keeps_large_ones(height):
    assert_found(Detector(min_face=24).detect(scene(height)), height)
    assert len(Detector().detect(scene(height))[0]) == (height > 24)


def test_several_faces_come_best_first(detector):
    boxes, scores = detector.detect(np.tile(portrait()[30:230, 135:315], (3, 4, 1)))
    assert len(boxes) == 12
    assert scores.tolist() == sorted(scores, reverse=True)


def test_a_region_is_searched_at_the_frames_scale_and_nothing_else_is_read(detector):
    frame = scene(110, (450, 300)).astype(np.float32)
    whole = detector.find(frame)[0]
    frame[:200] = frame[:, :333] = np.nan
    square, score = detector.search(frame, (333, 200, 9999, 480))[0]
    assert square.distance(whole) < 0.15
    assert score > 0.9
    assert detector.search(scene(30, (450, 300)), (400, 250, 500, 350)) == []
    assert len(detector.search(scene(30, (450, 300)), (400, 250, 500, 350), min_face=24)) == 1
    assert detector.search(frame, (700, 0, 800, 480)) == []


def test_faces_that_are_known_are_skipped(detector):
    frame = np.tile(portrait()[30:230, 135:315], (1, 2, 1))
    first, second = detector.find(frame)
    assert [square for square, _ in detector.search(frame, skip=[first])] == [second]


@pytest.mark.parametrize("height", [30, 150, 500])
def test_verify_tells_a_face_from_none(detector, height):
    frame = scene(height, roll_deg=-70)
    assert detector.verify(frame, Square(320, 240, 0.85 * height, 1.2)) > 0.9
    assert detector.verify(scene(), Square(60, 60, 0.2 * height)) < 0.25
    assert detector.verify(frame, Square(-5000, 240, height)) == 0


@pytest.mark.parametrize("backend", ["numpy", "tflite"])
def test_every_backend_finds_the_same_face(backend):
    found = Detector(backend=backend).detect(scene())
    np.testing.assert_allclose(found[0], Detector().detect(scene())[0], atol=2)
    assert self_test("detector", backend) < 0.05


def test_threads_and_copies_give_the_same_results(detector):
    frames = [scene(100 + 9 * n, size=(640, 330 + 40 * n)) for n in range(8)] * 4
    with ThreadPoolExecutor(4) as threads:
        shared = list(threads.map(detector.detect, frames))
    np.testing.assert_equal(shared, list(map(pickle.loads(pickle.dumps(detector)).detect, frames)))


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([None, 8, 40, 1e9]), st.floats(0, 1))
def test_results_are_well_formed_for_any_shape(height, width, min_face, min_score):
    picture = np.random.default_rng(0).integers(0, 256, (height, width), np.uint8)
    boxes, scores = Detector(min_score=min_score, min_face=min_face).detect(picture)
    assert boxes.shape == (len(scores), 4)
    assert np.isfinite(boxes).all()
    assert (boxes[:, 2:] > boxes[:, :2]).all()
    assert ((scores >= min_score - 1e-6) & (scores <= 1)).all()


@pytest.mark.parametrize("shape", [(480, 640), (481, 643), (1080, 1920), (3000, 4000), (350, 500)])
def test_shrinking_neither_aliases_nor_shifts(shape):
    y, x = np.indices(shape)
    scale = 256 / shape[1]
    assert shrink(((x + y) % 2 * 255).astype(np.uint8), scale).std() < 8
    small = shrink(((x > 0.7 * shape[1]) * 255).astype(np.uint8), scale)
    assert small.shape[1] == 256
    assert abs(small[0].sum() / 255 - 0.3 * 256) < 0.6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_score": 50}, "min_score"),
        ({"min_score": "high"}, "min_score"),
        ({"min_score": np.nan}, "min_score"),
        ({"min_face": 0.1}, "height in pixels"),
        ({"min_face": np.inf}, "min_face"),
        ({"color": "grey"}, "color"),
        ({"backend": "cuda"}, "backend"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        Detector(**settings)


@pytest.mark.parametrize(
    ("image", "message"),
    [(None, "imread"), (np.zeros((3, 48, 64)), "channels-first"), (np.full((9, 9), np.nan), "NaN")],
)
def test_bad_pictures(detector, image, message):
    with pytest.raises(InputError, match=message):
        detector.detect(image)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"region": (0.1, 0.1, 0.9, 0.9)}, "whole pixels"),
        ({"region": (50, 0, 10, 10)}, "x0 <= x1"),
        ({"region": (0, 0)}, "region"),
        ({"min_face": 0}, "min_face"),
        ({"skip": [(0, 0, 10, 10)]}, "Square"),
        ({"skip": [Square(np.nan, 0, 10)]}, "finite"),
    ],
)
def test_bad_searches(arguments, message):
    with pytest.raises(InputError, match=message):
        Detector().search(scene(), **arguments)


def test_a_search_past_the_limit_is_refused_with_a_way_out():
    with pytest.raises(InputError, match="use 19 or more"):
        Detector(min_face=8).detect(np.broadcast_to(np.uint8(0), (3000, 4000)))


def test_files_that_hold_no_detector(tmp_path):
    path = tmp_path / "model.safetensors"
    for container, message in [
        (Container("aligner", {}, {}), "kind"),
        (Container("detector", {}, {}), "network"),
    ]:
        write_container(path, container)
        with pytest.raises(ModelError, match=message):
            Detector(path)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("proposer.2.weight", np.negative, "wrong results"),
        ("verifier.1.weight", lambda weight: weight[1:], "damaged"),
        ("self_test/pictures", lambda pictures: pictures[0], "self-test cannot run"),
    ],
)
def test_the_self_test_catches_a_changed_file(tmp_path, name, change, message):
    container = read_container("detector")
    arrays = container.arrays | {name: change(container.arrays[name])}
    write_container(tmp_path / "changed.safetensors", dataclasses.replace(container, arrays=arrays))
    with pytest.raises(ModelError, match=message):
        self_test(tmp_path / "changed.safetensors")


def test_the_open_detector_has_only_open_sources():
    assert all(source.open for source in sources_of(read_container("open", "detector")))
