import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgealign_tools.evaluate import copies


def centroid(grey):
    moments = cv2.moments(grey)
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"]


@pytest.mark.parametrize("name", ["small", "blurred", "rolled"])
@pytest.mark.parametrize("size", [90, 700])
def test_a_spot_in_a_copy_maps_back_to_its_place(name, size):
    image, spot = np.zeros((1500, 1300), np.uint8), (600 + size // 5, 700 - size // 7)
    cv2.circle(image, spot, size // 8, 255, -1)
    box = np.array([600, 700, 600, 700]) + np.array([-0.5, -0.5, 0.5, 0.5]) * size
    view = copies.COPIES[name](copies.surroundings(image, box), np.random.default_rng(0))
    np.testing.assert_allclose(view.in_original(centroid(view.grey)), spot, atol=0.3)
    np.testing.assert_allclose(view.in_original(view.box.reshape(2, 2).mean(axis=0)), (600, 700), atol=0.01)


def test_each_copy_is_as_hard_as_the_manual_says():
    rng = np.random.default_rng(0)
    view = copies.surroundings(np.full((300, 300), 250, np.uint8), np.array([100.0, 100, 200, 200]))
    small = copies.small(view, rng).box
    assert small[2:] - small[:2] == pytest.approx([32, 32], abs=0.5)
    assert copies.dim(view, rng).grey.mean() == pytest.approx(25, abs=0.1)
    covered = copies.occluded(view, rng).grey != 250
    assert covered.sum() == covered[100:200, 100:200].sum() == pytest.approx(40 * 40, rel=0.05)
    assert (view.grey == 250).all()


@given(st.floats(-90, 90), st.floats(-90, 90), st.floats(1, 300))
def test_boxes_at_or_past_the_edge_still_give_copies(x, y, size):
    view = copies.surroundings(np.zeros((50, 60, 3), np.uint16), np.array([x, y, x + size, y + size]))
    for make_copy in copies.COPIES.values():
        assert make_copy(view, np.random.default_rng(0)).grey.size


@given(st.integers(0, 999))
def test_loose_boxes_are_shifted_15_percent_and_scaled_within_bounds(seed):
    box = copies.loosened(np.array([-50.0, -50, 50, 50]), np.random.default_rng(seed))
    assert np.linalg.norm(box[:2] + box[2:]) / 2 == pytest.approx(15)
    assert 75 <= np.sqrt(np.prod(box[2:] - box[:2])) <= 140


def test_the_mirrored_box_covers_the_same_pixels():
    image = np.arange(80).reshape(8, 10)
    flipped, (x0, y0, x1, y1) = copies.mirrored(image, np.array([1, 2, 4, 5]))
    np.testing.assert_array_equal(flipped[y0 : y1 + 1, x0 : x1 + 1], image[2:6, 1:5][:, ::-1])
