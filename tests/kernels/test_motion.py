import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgealign.kernels.motion import PULL_TO_MEAN, advance, mean_of_run, moved, new_filter, next_start
from edgealign.models.scheme import load_scheme

SIZE = 200.0
MEAN = (np.array(load_scheme("ibug68").shape_3d)[:, :2] * 7 - (0, 0.2)).astype(np.float32)
STILL = MEAN * SIZE + 300
UPPER_LIDS, NOSE = [37, 38, 43, 44], list(range(27, 36))


def filtered(shapes, noise_px=0.3, fps=30):
    shapes = np.array(shapes) + np.random.default_rng(0).normal(0, noise_px, np.shape(shapes))
    shapes = shapes.astype(np.float32)
    state, own = new_filter(shapes[0]), shapes[0].copy()
    for points in shapes:
        advance(state, own, MEAN, points, 1 / fps, 0j, True)
    return shapes


@given(st.integers(2, 68), st.floats(10, 1000), st.floats(-np.pi, np.pi))
def test_a_move_is_measured_in_face_sizes(count, size, angle):
    placed = MEAN[:count] @ (1, 1j) * size * np.exp(1j * angle) + (320 + 240j)
    points = np.column_stack([placed.real, placed.imag]).astype(np.float32)
    assert moved(points + np.float32([3, 4]), points, MEAN[:count]) == pytest.approx(5 / size, rel=2e-3)


def test_the_next_start_keeps_the_box_and_part_of_the_expression():
    points = STILL + np.random.default_rng(0).normal(0, 5, STILL.shape).astype(np.float32)
    start = np.empty_like(points)
    next_start(points, MEAN, start)
    similar = np.column_stack([MEAN @ (1, 1j), np.ones(68)])
    plain = similar @ np.linalg.lstsq(similar, points @ (1, 1j), rcond=None)[0]
    np.testing.assert_allclose(
        start @ (1, 1j) - plain, (1 - PULL_TO_MEAN) * (points @ (1, 1j) - plain), atol=1e-3
    )


def test_a_steady_move_is_expected_to_go_on_and_a_jump_is_not():
    for path, step in ([0] * 29 + [8], 0), (range(0, 240, 8), 8):
        state, start, velocity = new_filter(STILL), STILL.copy(), 0j
        for x in path:
            points = STILL + np.float32([x, 0])
            velocity = advance(state, start, MEAN, points, 1 / 30, velocity, False)
        assert (start - points).mean(axis=0) == pytest.approx((step, 0), abs=0.1)
        assert velocity == pytest.approx(30 * step, abs=2)


def test_a_run_ends_at_the_first_value_that_is_no_noise():
    rows = np.float32([[1, 1, 1, np.nan], [1.1, 0, np.nan, 1], [1.05, 1.1, 1.1, 1]])
    means = np.empty(4, np.float32)
    mean_of_run(rows, 0.2, means)
    np.testing.assert_allclose(means, [1.05, 1, 1, np.nan], rtol=1e-6)


@pytest.mark.parametrize("fps", [15, 30, 120])
@pytest.mark.parametrize("noise_px", [0.1, 0.3, 0.7])
def test_noise_of_any_usual_level_is_averaged_away(noise_px, fps):
    assert filtered([STILL] * 100, noise_px, fps)[20:].std(axis=0).mean() < noise_px / 3


@pytest.mark.parametrize("after", [STILL + 3, STILL + 50, STILL * 1.05 - 15, STILL[:, ::-1] * (1, -1)])
def test_a_sudden_move_is_followed_at_once(after):
    assert np.abs(filtered([STILL] * 40 + [after])[-1] - after).mean() < 0.5


@pytest.mark.parametrize("px_a_frame", [0.02, 0.1, 0.5, 2, 10])
def test_steady_motion_is_not_trailed(px_a_frame):
    shapes = np.array([STILL + px_a_frame * index for index in range(100)])
    assert np.abs((filtered(shapes) - shapes).mean(axis=1)).max() < 0.4


def test_a_one_frame_blink_comes_through_and_moves_nothing_else():
    shut = STILL.copy()
    shut[UPPER_LIDS, 1] += 8
    shapes = filtered([STILL] * 40 + [shut, STILL])
    assert np.abs(shapes[-2:] - [shut, STILL])[:, UPPER_LIDS].max() < 1
    assert np.abs(shapes[-2:, NOSE] - STILL[NOSE]).mean() < 0.4


def test_a_collapsed_shape_stays_finite():
    point = np.zeros((1, 2), np.float32)
    assert np.isfinite(moved(point, point, point))
    assert np.isfinite(advance(new_filter(point), point.copy(), point, point, 3600.0, 0j, True))
    next_start(point, point, point)
    assert np.isfinite(point).all()
