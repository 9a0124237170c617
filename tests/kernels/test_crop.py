import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgealign_tools.export.features import opencv_crop
from edgealign_tools.export.torch_model import device_crop


def smooth_picture(height, width, channels=1, seed=0):
    noise = np.random.default_rng(seed).uniform(0, 255, (height, width, channels)).astype(np.float32)
    return np.atleast_3d(cv2.blur(noise, (3, 3))).astype(np.uint8)


@given(
    height=st.integers(1, 90),
    width=st.integers(1, 90),
    centre=st.tuples(st.floats(-40, 130), st.floats(-40, 130)),
    step=st.floats(0.1, 1.55),
    roll=st.floats(-3.2, 3.2),
    size=st.sampled_from([32, 48]),
)
def test_a_crop_matches_opencv_at_any_angle_and_past_any_edge(height, width, centre, step, roll, size):
    picture = smooth_picture(height, width)
    view = [*centre, step * np.cos(roll), step * np.sin(roll)]
    gap = np.abs(device_crop(picture, view, size) - opencv_crop(picture[:, :, 0], view, size))
    assert gap.max() <= 8  # of 510: OpenCV 4 rounds positions to a 32nd of a pixel
    assert gap.mean() <= 1.5


@pytest.mark.parametrize("shrink", [2, 4, 8])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_large_face_is_averaged_in_blocks(shrink, channels):
    picture = smooth_picture(40 * shrink, 44 * shrink, channels)
    grey = picture[:, :, 0] if channels == 1 else cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)
    small = cv2.resize(grey, (44, 40), interpolation=cv2.INTER_AREA)
    view = [(21.3 + 0.5) * shrink - 0.5, (18.6 + 0.5) * shrink - 0.5, 1.2 * shrink, 0.4 * shrink]
    assert np.abs(device_crop(picture, view, 32) - opencv_crop(small, [21.3, 18.6, 1.2, 0.4], 32)).max() <= 5


@pytest.mark.parametrize("period", [2, 3, 4, 5])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("step", [7.3, 19.0, 41.0])
def test_fine_stripes_on_a_large_face_do_not_alias(period, axis, step):
    stripes = 128 + 100 * np.cos(np.arange(1500) * 2 * np.pi / period)
    picture = np.broadcast_to(np.expand_dims(stripes, axis), (1500, 1500)).astype(np.uint8, order="C")
    assert device_crop(picture, [750, 750, step, 0], 32).std() / 2 < 0.3 * stripes.std()


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("step", [0.8, 2.5, 9.0])
def test_any_memory_layout_gives_the_same_crop(channels, step):
    picture, view = smooth_picture(150, 171, channels), [90.2, 70.7, step, 0.3]
    layouts = np.asfortranarray(picture), picture[::-1, ::-1].copy()[::-1, ::-1], picture.repeat(2, 1)[:, ::2]
    for layout in layouts:
        np.testing.assert_array_equal(device_crop(layout, view, 48), device_crop(picture, view, 48))


@given(view=st.lists(st.floats() | st.floats(-300, 300), min_size=4, max_size=4))
def test_no_view_reads_outside_the_picture(view):
    surroundings = np.full((140, 150, 3), 255, np.uint8)
    picture = surroundings[40:100, 40:110]
    picture[:] = 7
    assert (device_crop(picture, view, 32) == 14).all()
