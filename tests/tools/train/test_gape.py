"""Drawing a jaw down: the points must stay on what they marked."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgealign
from edgealign.sources.demo import PORTRAIT_BOX, portrait
from edgealign_tools.train.faces.gape import gaping

GREY = portrait()[:256, 100:356, 1].copy()


@pytest.fixture(scope="module")
def aligner():
    return edgealign.Aligner()


@pytest.fixture(scope="module")
def points(aligner):
    return aligner.fit_box(GREY, np.subtract(PORTRAIT_BOX, (100, 0, 100, 0))).points


@given(st.integers(0, 10_000))
def test_the_lips_part_and_the_upper_face_keeps_its_shape(aligner, points, seed):
    _, moved = gaping(GREY, points, aligner.scheme, np.random.default_rng(seed))

    def change(one, other):
        return np.linalg.norm(moved[one] - moved[other]) - np.linalg.norm(points[one] - points[other])

    assert change(62, 66) > 5 and change(27, 8) > 0.7 * change(62, 66)
    assert max(abs(change(*pair)) for pair in ((36, 45), (19, 37), (51, 62), (66, 57))) < 0.3 * change(62, 66)


@given(st.integers(0, 10_000), st.sampled_from([4, 8, 30, 36, 49, 57]))
def test_a_spot_on_the_skin_moves_with_its_point(aligner, points, seed, point):
    y, x = np.indices(GREY.shape) - points[point, ::-1, None, None]
    plain, spotted = (np.uint8(100 + gain * np.exp(-(x * x + y * y) / 2)) for gain in (0, 150))
    (one, _), (other, moved) = (
        gaping(each, points, aligner.scheme, np.random.default_rng(seed)) for each in (plain, spotted)
    )
    spot = cv2.moments((other.astype(np.float32) - one - 30).clip(0))
    assert np.linalg.norm(moved[point] - np.array([spot["m10"], spot["m01"]]) / spot["m00"]) < 1.2
