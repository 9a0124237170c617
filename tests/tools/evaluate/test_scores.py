import numpy as np
import pytest

from edgealign.face import Face
from edgealign.fit import Fit
from edgealign.models.scheme import Scheme
from edgealign_tools.data import LabelledFace
from edgealign_tools.evaluate.outcomes import Outcome
from edgealign_tools.evaluate.scores import Subset, score_aligner

SCHEME = Scheme("three", 3, outer_eye_corners=(0, 1))
POINTS = np.array([[0, 0], [100, 0], [50, 50]], np.float32)


def outcome(misses_px, point_confidence, confidence, flags=(), labelled=POINTS, eyes=(0.3, 0.3), yaw=0.0):
    predicted = POINTS + np.float32(misses_px)[:, None] * np.float32([0, 1])
    return Outcome(
        path=None,
        label=LabelledFace(np.float32([0, 0, 200, 200]), labelled, flags),
        face=Face(Fit(predicted, np.float32(point_confidence), confidence), SCHEME),
        seconds=0.002,
        loose_distance_px=1.1 * np.mean(misses_px),
        copy_distances_px={"dim": 9.0},
        mirror_yaw_sum_deg=yaw,
        eye_openness=(0.3, 0.2),
        labelled_eye_openness=eyes,
    )


def test_every_figure_by_hand():
    good = outcome([1, 2, 3], [0.95, 0.95, 0.45], 0.9, yaw=-3)
    bad = outcome([4, 7, 19], [0.95, 0.05, 0.55], 0.3, ("blur",), eyes=(0.18, 0.1), yaw=1)
    score = score_aligner([good, bad], np.array([0.1, 0.5]))
    figures = score.figures
    assert figures.error == pytest.approx({"interocular": 6, "box": 3})
    assert figures.failure_percent == 50
    assert figures.point_confidence_auc == 0.75
    assert figures.confidence_auc == 0.75
    assert (figures.closed_eye_auc, figures.closed_eyes) == (0.75, 1)
    assert figures.loose_box_growth_percent == pytest.approx(10)
    assert figures.mirror_yaw_deg == 2
    assert figures.by_flag == {"blur": Subset(1, 10, 100)}
    assert figures.by_copy == {"dim": Subset(2, 9, 100)}
    assert figures.point_errors == [2.5, 4.5, 11]
    assert [(each.points, each.share_right) for each in figures.calibration] == [
        (1, 1),
        (1, 1),
        (1, 0),
        (3, 1),
    ]
    assert [(error, worst.face) for error, worst in score.worst] == [(10, bad.face), (2, good.face)]


def test_a_face_with_a_missing_eye_still_counts():
    one_eyed = np.float32([[np.nan, np.nan], [100, 0], [50, 50]])
    outcomes = [outcome([2, 2, 2], [1, 1, 1], 1), outcome([40, 40, 40], [1, 1, 1], 1, labelled=one_eyed)]
    figures = score_aligner(outcomes, np.array([])).figures
    assert (figures.normalizer, figures.failure_percent) == ("box", 50)
    assert np.isnan(figures.confidence_auc)
