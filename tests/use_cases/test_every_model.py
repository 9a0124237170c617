"""What `fast` is tested for at length, every shipped aligner must do at least once."""

import numpy as np
import pytest
from use_cases.staging import EYES, MOUTH, Shot, error, ids, noisy, play

import edgealign


@pytest.fixture(scope="module", params=["accurate", "branching"])
def other(request):
    return edgealign.Aligner(request.param)


@pytest.mark.parametrize("shot", [Shot(), Shot(size=56), Shot(roll=40), Shot(roll=-40)])
def test_a_still_face_is_found_where_fast_finds_it(other, upright, shot):
    (face,) = other.align(shot.frame())
    assert face.confidence > 0.8
    assert error(face.points, shot.carry(upright.points)) < 4


def test_a_face_is_followed_through_a_full_roll_and_dropped_when_it_goes(other, upright):
    shots = [Shot(roll=roll) for roll in range(0, 361, 6)]
    results = play(edgealign.Tracker(other), [*(shot.frame() for shot in shots), 0 * Shot().frame() + 120])
    assert ids(results) == [[0]] * len(shots) + [[]]
    for shot, (face,) in zip(shots, results, strict=False):
        assert error(face.points, shot.carry(upright.points)) < 5


def test_a_mask_lowers_the_confidence_of_the_points_behind_it(other, upright):
    frame, (x, y) = Shot().frame(), upright.points[MOUTH].mean(0).astype(int)
    frame[y - 25 : y + 50, x - 60 : x + 60] = 30
    (face,) = other.align(noisy(frame, 2, 0), [Shot().box])
    assert face.point_confidence[MOUTH].mean() < 0.5 < face.point_confidence[EYES].mean()


@pytest.mark.parametrize("sigma", [0, 3, 40])
def test_a_box_on_nothing_has_low_confidence(other, sigma):
    for seed in range(10):
        wall = noisy(np.full((480, 640, 3), 120, np.uint8), sigma, seed)
        assert other.align(wall, [Shot().box])[0].confidence < 0.25
