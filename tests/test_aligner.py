import os
import subprocess
import sys

import numpy as np
import pytest

from edgealign import Aligner, Camera, Detector, InputError
from edgealign.aligner import MAX_BOXES
from edgealign.backends import BACKENDS
from edgealign.geometry import Square
from edgealign.models.container import read_container, shipped_names
from edgealign.sources.demo import PORTRAIT_BOX, portrait

MODELS = shipped_names("aligner")


@pytest.fixture(scope="module")
def aligner():
    return Aligner()


def test_no_boxes_give_no_faces(aligner):
    assert aligner.align(portrait(), []) == aligner.align(portrait(), np.zeros((0, 4))) == []


def test_boxes_come_in_any_container_and_keep_their_order(aligner):
    boxes = [(0, 300, 90, 400), tuple(map(int, PORTRAIT_BOX))]
    expected = [aligner.fit_box(portrait(), box).points for box in boxes]
    for given in (boxes, np.array(boxes), np.array(boxes, np.uint16), list(np.float32(boxes)), iter(boxes)):
        np.testing.assert_array_equal([face.points for face in aligner.align(portrait(), given)], expected)


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ((10, 10, 90, 90), "boxes are a list of them"),
        ([(10, 10, 90)], "four numbers"),
        ([None], "four numbers"),
        (["1234"], "four numbers"),
        ("face", "must be a list"),
        (7, "must be a list"),
        ([(50, 50, 20, 20)], "inverted"),
        ([(0, 0, np.nan, 9)], "NaN"),
        ([(0, 0, 1e30, 1e30)], "huge"),
        (np.ones((MAX_BOXES + 1, 4)), "limit"),
    ],
)
def test_a_bad_box_names_its_fault(aligner, boxes, message):
    with pytest.raises(InputError, match=message):
        aligner.align(portrait(), boxes)


@pytest.mark.parametrize("setting", [{"backend": "cuda"}, {"color": "BRG"}, {"detector": "x"}, {"camera": 3}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        Aligner(**setting)


@pytest.mark.parametrize("points", [np.zeros((5, 2)), np.full((68, 2), np.nan), np.full((68, 2), 1e9)])
def test_a_bad_shape_is_refused(aligner, points):
    with pytest.raises(InputError, match="68 finite"):
        aligner.fit_shape(portrait(), points)


@pytest.mark.parametrize(
    "square", [Square(np.nan, 0, 9), Square(0, 0, -1), Square(0, 1e9, 9), Square(0, 0, 9, np.inf)]
)
def test_a_bad_square_is_refused(aligner, square):
    with pytest.raises(InputError, match="square must be finite"):
        aligner.fit_square(portrait(), square)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_fits_square_moves_and_turns_with_the_face(aligner, dtype):
    upright, wide = (
        aligner.fit_box(portrait(), PORTRAIT_BOX).square,
        np.pad(portrait(), ((0, 0), (900, 0), (0, 0))),
    )
    expected = Square(len(wide) - 1 - upright.y, upright.x + 900, upright.side, upright.roll_rad + np.pi / 2)
    fit = aligner.fit_square(np.rot90(wide, -1).astype(dtype), expected)
    assert fit.square.distance(expected) < 0.03
    assert fit.square.roll_rad == pytest.approx(expected.roll_rad, abs=0.03)
    assert fit.quality == pytest.approx(fit.point_confidence.mean(), abs=0.05)


def test_a_detector_of_the_users_own_is_asked_for_its_boxes():
    class Blind(Detector):
        def detect(self, image):
            return np.zeros((0, 4)), np.zeros(0)

    assert Aligner(detector=Blind()).align(portrait()) == []


def test_a_camera_of_another_shape_is_refused_even_with_no_face():
    with pytest.raises(InputError, match="640"):
        Aligner(camera=Camera.from_fov(640, 480, 60)).align(np.zeros((90, 400), np.uint8), [])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_start_from_a_moved_shape_returns_to_the_face_and_leaves_the_start_alone(model, backend):
    aligner = Aligner(model, backend)
    points = aligner.fit_box(portrait(), PORTRAIT_BOX).points
    side = np.ptp(points, axis=0).max()
    start = points + np.float32([0.08, -0.05]) * side
    kept, fit = start.copy(), aligner.fit_shape(portrait(), start)
    assert np.linalg.norm(fit.points - points, axis=1).mean() < 0.015 * side
    assert fit.confidence > 0.9
    np.testing.assert_array_equal(start, kept)


def test_the_layers_close_in_on_the_result():
    aligner = variant(second_look=False)
    shapes = aligner.layer_shapes(portrait(), PORTRAIT_BOX)
    np.testing.assert_array_equal(shapes[-1], aligner.fit_box(portrait(), PORTRAIT_BOX).points)
    left = np.linalg.norm(shapes - shapes[-1], axis=2).mean(1)
    assert left[0] > left[-2] > 0


def test_starts_come_in_any_layout_but_one_shape(aligner):
    shapes = aligner.layer_shapes(portrait(), PORTRAIT_BOX)
    again = aligner.layer_shapes(portrait(), PORTRAIT_BOX, np.asfortranarray(shapes, np.float64))
    np.testing.assert_array_equal(again, shapes)
    with pytest.raises(InputError, match="starts must have shape"):
        aligner.layer_shapes(portrait(), PORTRAIT_BOX, shapes[:, :5])


def test_the_package_imports_nothing_heavy_and_the_runtime_no_host_code():
    code = (
        "import sys, edgealign; assert 'numba' not in sys.modules; edgealign.Aligner(); "
        "assert not {'torch', 'edgealign_tools'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


FUZZ = """
import sys, numpy as np, edgealign
random = np.random.default_rng(0)
for aligner in map(edgealign.Aligner, sys.argv[1:]):
    for _ in range(400):
        height, width = np.exp(random.uniform(0, 6.5, 2)).astype(int)
        image = random.integers(0, 256, (height, width, random.choice([1, 3, 4])), np.uint8)
        image = [image, image[::-1, ::-1], np.asfortranarray(image), image / 255][random.integers(4)]
        centre = random.uniform(-0.5, 1.5, 2) * (width, height)
        half = np.exp(random.uniform(-3, 12 if random.random() < 0.2 else 6, 2))
        fit = aligner.fit_box(image, [*(centre - half), *(centre + half)], random.uniform(-180, 180))
        again = aligner.fit_shape(image, centre + half * random.normal(size=(68, 2)) * random.integers(2))
        last = fit._replace(expert=int(random.integers(-1, 2)))
        followed = aligner.fit_shape(image, fit.points.clip(-1e5, 1e5), last)
        for result in (fit, again, followed):
            assert np.isfinite(result.points).all() and 0 <= result.confidence <= 1
            assert ((0 <= result.point_confidence) & (result.point_confidence <= 1)).all()
"""


def test_no_picture_box_or_shape_reads_out_of_bounds():
    subprocess.run(
        [sys.executable, "-c", FUZZ, *MODELS], env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, check=True
    )


def variant(**changes):
    container = read_container("fast")
    container.header["stages"] = [container.header["stages"][0] | changes]
    return Aligner(container)


def test_only_a_far_box_earns_a_second_look():
    aligner = variant()
    once, points = variant(second_look=False), aligner.fit_box(portrait(), PORTRAIT_BOX).points
    near = np.concatenate([points.min(0), points.max(0)])
    far = near + (near[2] - near[0]) * np.array([0.05, 0, 0.35, 0.3])
    results = [[each.fit_box(portrait(), box).points for each in (aligner, once)] for box in (near, far)]
    np.testing.assert_array_equal(*results[0])
    twice_error, once_error = np.linalg.norm(np.array(results[1]) - results[0][0], axis=2).mean(1)
    assert twice_error < once_error


def test_mirror_averaging_equals_a_run_on_the_flipped_picture():
    once, grey = variant(second_look=False), portrait()[:256, :320, 1].copy()
    first, mirror = once.fit_box(grey, PORTRAIT_BOX).points, list(once.scheme.mirror)
    x, y, side, roll = once.fit_box(grey, PORTRAIT_BOX).square
    box = 319 - x - side / 2, y - side / 2, 319 - x + side / 2, y + side / 2
    second = once.fit_box(grey[:, ::-1], box, -np.degrees(roll)).points[mirror] * (-1, 1) + (319, 0)
    averaged = variant(second_look=False, mirror_average=True).fit_box(grey, PORTRAIT_BOX).points
    assert np.abs(second - first).max() > 0.5
    np.testing.assert_allclose(averaged, (first + second) / 2, atol=0.1)
