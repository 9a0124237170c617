"""A face that does not change is carried along with its pixels, and any other change calls the model."""

from unittest import mock

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from use_cases.staging import LEFT_EYE, RIGHT_EYE, Shot, error, noisy, play, with_eyes_shut

import edgealign
from edgealign.tracker.anchor import Anchor, make_bench

FRAME = Shot(160, 120, 150).frame((320, 240))


@pytest.fixture(scope="module")
def aligner():
    return edgealign.Aligner()


def shapes(aligner, clip):
    return np.array([face.points for (face,) in play(edgealign.Tracker(aligner), clip)])


def both(aligner, clip):
    """The points with the model in every frame, and as usual."""
    with mock.patch.object(Anchor, "carry", return_value=None):
        whole = shapes(aligner, clip)
    return whole, shapes(aligner, clip)


def anchored(aligner, picture=FRAME):
    picture, anchor = np.atleast_3d(picture), Anchor(make_bench(aligner), False)
    return anchor, anchor.hold(picture, aligner.fit_box(picture, (85, 45, 235, 195)), None)


@given(st.floats(-2, 2), st.floats(-2, 2), st.floats(-2, 2), st.floats(0.98, 1.02), st.floats(0.85, 1))
def test_a_small_move_is_followed_closely_in_any_light(aligner, dx, dy, roll_deg, zoom, gain):
    anchor, fit = anchored(aligner)
    matrix = cv2.getRotationMatrix2D((160, 120), roll_deg, zoom) + np.array([[0, 0, dx], [0, 0, dy]])
    carried = anchor.carry(
        np.atleast_3d(cv2.warpAffine(FRAME, matrix, (320, 240)) * gain).astype(np.uint8), 0.03
    )
    assert error(carried.points, cv2.transform(fit.points[None], matrix)[0]) < 0.5
    assert carried.square.side == pytest.approx(fit.square.side * zoom, rel=0.005)
    assert carried.square.roll_rad == pytest.approx(fit.square.roll_rad - np.radians(roll_deg), abs=0.005)


@pytest.mark.parametrize("change", ["black", "dimmed", "noise", "jump", "covered", "tiny picture"])
def test_any_other_change_is_not_carried(aligner, change):
    anchor, fit = anchored(aligner)
    picture = {
        "black": 0 * FRAME,
        "dimmed": FRAME // 2,
        "noise": np.random.default_rng(0).integers(0, 256, FRAME.shape, np.uint8),
        "jump": np.roll(FRAME, 30, axis=1),
        "covered": cv2.circle(FRAME.copy(), fit.points[48].astype(int).tolist(), 10, (255, 255, 255), -1),
        "tiny picture": FRAME[:1, :1],
    }[change]
    assert anchor.carry(np.atleast_3d(picture), 0.03) is None


def test_a_point_that_is_carried_out_of_the_picture_has_no_confidence(aligner):
    anchor, fit = anchored(aligner)
    carried = anchor.carry(np.atleast_3d(FRAME)[: int(fit.points[8, 1]) - 1], 0.03)
    assert carried.point_confidence[8] == 0 < fit.point_confidence[8]
    assert carried.point_confidence[30] == fit.point_confidence[30]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_still_face_seldom_needs_the_model_and_does_not_drift(aligner, dtype):
    clip = [noisy(FRAME, 3, seed).astype(dtype) for seed in range(30)] * 10
    with mock.patch.object(
        locator := aligner.pipeline.locator, "from_shape", wraps=locator.from_shape
    ) as model:
        carried = shapes(aligner, clip)
    assert 10 < model.call_count < 0.1 * len(clip)
    assert error(carried[-1], both(aligner, clip[:60])[0][-1]) < 0.7
    assert error(carried[20:], carried[20:].mean(axis=0)) < 0.05


def test_a_check_replaces_the_points_only_with_clearly_better_ones(aligner):
    picture = np.atleast_3d(FRAME)
    for gain, shift in (0.01, 0), (0.1, 1):
        anchor, fit = anchored(aligner)
        other = fit._replace(points=fit.points + 1, quality=fit.quality + gain)
        kept = anchor.hold(picture, other, anchor.carry(picture, 0.03))
        for each in (kept, anchor.carry(picture, 0.03)):
            np.testing.assert_allclose(each.points, fit.points + shift, atol=0.1)


def test_a_carried_face_follows_lips_that_part_slowly(aligner):
    (face,) = aligner.align(FRAME)
    y, x = np.mgrid[:240, :320].astype(np.float32)
    (middle, top), width = face.points[62], np.ptp(face.points[48:60, 0])
    dropped = ((y - top) / 4).clip(0, 1) * np.exp(-(((x - middle) / width) ** 2))
    clip = [
        cv2.remap(FRAME, x, y - np.float32(px) * dropped, cv2.INTER_LINEAR) for px in np.arange(0, 14, 0.4)
    ]
    whole, carried = both(aligner, [FRAME] * 8 + clip + clip[::-1])
    gaps = [each[:, 57, 1] - each[:, 51, 1] for each in (whole, carried)]
    assert np.ptp(gaps[0]) > 8 and np.abs(gaps[1] - gaps[0]).max() < 0.25 * np.ptp(gaps[0])


def test_a_carried_face_follows_a_slow_roll_and_a_blink(aligner):
    rolling = [Shot(160 + 0.2 * index, 120, 150, 0.3 * index).frame((320, 240)) for index in range(70)]
    whole, carried = both(aligner, rolling)
    assert max(map(error, carried, whole)) < 1

    shut = with_eyes_shut(FRAME, whole[0], LEFT_EYE, RIGHT_EYE)
    whole, carried = both(aligner, [FRAME] * 10 + [shut] * 3 + [FRAME] * 2)
    lids = [37, 38, 43, 44]
    closing = [(each[10:, lids, 1] - each[9, lids, 1]).mean(axis=1) for each in (whole, carried)]
    assert closing[1] == pytest.approx(closing[0], abs=0.3 * float(closing[0].max()))
