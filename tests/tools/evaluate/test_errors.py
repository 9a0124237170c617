import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgealign.models.scheme import Scheme
from edgealign_tools.evaluate import errors

SCHEME = Scheme("five", 5, left_eye=(2, 3), right_eye=(0, 1), outer_eye_corners=(0, 3))
LABELLED = np.array([[[0, 0], [20, 0], [80, 0], [100, 0], [50, 60]]], np.float32)
BOXES = np.array([[0, 0, 100, 400]], np.float32)


def test_each_normaliser_by_hand():
    lengths = errors.normalizers(LABELLED, BOXES, SCHEME)
    found = {
        name: errors.face_errors(LABELLED + np.array([3, 4]), LABELLED, each)[0]
        for name, each in lengths.items()
    }
    assert found == pytest.approx({"interocular": 5, "interpupil": 6.25, "box": 2.5})


def test_a_scheme_with_no_eyes_has_only_the_box():
    assert list(errors.normalizers(LABELLED, BOXES, Scheme("plain", 5))) == ["box"]


def test_missing_points_are_left_out_and_a_missing_eye_gives_no_figure():
    labelled = LABELLED.copy()
    labelled[0, 1] = np.nan
    lengths = errors.normalizers(labelled, BOXES, SCHEME)
    predicted = LABELLED + np.array([[2, 0], [999, 0], [2, 0], [2, 0], [2, 0]])
    assert errors.face_errors(predicted, labelled, lengths["interocular"]) == pytest.approx([2])
    assert np.isnan(errors.face_errors(predicted, labelled, lengths["interpupil"])).all()


def test_failure_rate():
    assert errors.failure_rate(np.array([1, 8, 8.1, 30, np.nan])) == 50
    assert np.isnan(errors.failure_rate(np.array([])))


@given(st.lists(st.integers(0, 9), min_size=1), st.lists(st.integers(0, 9), min_size=1))
def test_area_under_roc_counts_pairs(high, low):
    pairs = [1 if a > b else 0.5 if a == b else 0 for a in high for b in low]
    assert errors.area_under_roc(np.array(high), np.array(low)) == pytest.approx(np.mean(pairs))


def test_area_under_roc_needs_both_kinds():
    assert np.isnan(errors.area_under_roc(np.array([1.0]), np.array([])))
