import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgealign.kernels.motion import PULL_TO_MEAN, locate, new_filter, next_start, smooth
from edgealign.models.scheme import load_scheme

SIZE = 200.0
MEAN = (np.array(load_scheme("ibug68").shape_3d)[:, :2] * 7 - (0, 0.2)).astype(np.float32)
TRUST = np.linspace(0, 1, 68, dtype=np.float32)
STILL = MEAN * SIZE + 300
UPPER_LIDS, NOSE = [37, 38, 43, 44], list(range(27, 36))


def filtered(shapes, noise_px=0.3, fps=30):
    shapes = np.array(shapes) + np.random.default_rng(0).normal(0, noise_px, np.shape(shapes))
    shapes = shapes.astype(np.float32)
    state = new_filter(shapes[0])
    for points in shapes:
        smooth(state, points, SIZE, 1 / fps, points)
    return shapes


@given(st.integers(2, 68), st.floats(10, 1000), st.floats(-np.pi, np.pi))
def test_locate_undoes_a_similarity(count, size, angle):
    axis, centre = size * np.exp(1j * angle), 320 + 240j
    placed = MEAN[:count] @ (1, 1j) * axis + centre
    points = np.column_stack([placed.real, placed.imag]).astype(np.float32)
    found = locate(points, TRUST[:count], MEAN[:count], points + np.float32([3, 4]))
    assert found == pytest.approx((centre, axis, 5 / size, TRUST[:count].mean()), rel=1e-3)


def test_the_next_start_keeps_the_box_and_part_of_the_expression():
    points = STILL + np.random.default_rng(0).normal(0, 5, STILL.shape).astype(np.float32)
    start = np.empty_like(points)
    next_start(points, MEAN, 3 + 4j, start)
    centre, axis, *_ = locate(points, TRUST, MEAN, points)
    plain = centre + axis * (MEAN @ (1, 1j))
    assert locate(start, TRUST, MEAN, start)[:2] == pytest.approx((centre + 3 + 4j, axis))
    kept = (1 - PULL_TO_MEAN) * (points @ (1, 1j) - plain)
    np.testing.assert_allclose(start @ (1, 1j) - plain - (3 + 4j), kept, atol=1e-3)


@pytest.mark.parametrize("fps", [15, 30, 120])
@pytest.mark.parametrize("noise_px", [0.1, 0.3, 0.7])
def test_noise_of_any_usual_level_is_averaged_away(noise_px, fps):
    assert filtered([STILL] * 100, noise_px, fps)[20:].std(axis=0).mean() < noise_px / 3


@pytest.mark.parametrize("moved", [STILL + 3, STILL + 50, STILL * 1.05 - 15, STILL[:, ::-1] * (1, -1)])
def test_a_sudden_move_is_followed_at_once(moved):
    assert np.abs(filtered([STILL] * 40 + [moved])[-1] - moved).mean() < 0.5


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
    assert np.isfinite(locate(point, TRUST[:1], point, point)).all()
    smooth(new_filter(point), point, 0.0, 3600.0, point)
    next_start(point, point, 0j, point)
    assert np.isfinite(point).all()
