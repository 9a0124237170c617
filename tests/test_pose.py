import pickle

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from edgealign.errors import InputError
from edgealign.models.scheme import Scheme, load_scheme
from edgealign.pose import Camera, estimate_pose, rotation_matrix

SCHEME = load_scheme("ibug68")
SHAPE = np.array(SCHEME.shape_3d)
MATRIX = np.array([[500.0, 0, 330], [0, 510, 235], [0, 0, 1]])
DISTORTION = np.array([[-0.25, 0.08, 0.001, -0.002, 0.0]])
ANGLES = st.tuples(st.floats(-85, 85), st.floats(-60, 60), st.floats(-179, 179))


def turned(yaw, pitch, roll):
    return Rotation.from_euler("ZXY", [roll, -pitch, yaw], degrees=True)


def from_afar(*angles):
    return turned(*angles).apply(SHAPE)[:, :2] * 1500 + (300, 200)


def through_lens(rotation, position_m):
    return cv2.projectPoints(SHAPE, rotation.as_rotvec(), np.array(position_m), MATRIX, DISTORTION)[0][:, 0]


@given(ANGLES)
def test_angles_are_recovered(angles):
    pose = estimate_pose(from_afar(*angles), SCHEME)
    assert pose[:3] == pytest.approx(angles, abs=1e-6)
    assert pose.position_m is pose.rotation is None
    np.testing.assert_allclose(rotation_matrix(*angles), turned(*angles).as_matrix(), atol=1e-9)


def test_the_signs_are_as_documented():
    nose, picture_right_eye = 30, 45
    ahead = from_afar(0, 0, 0)
    assert from_afar(20, 0, 0)[nose, 0] < ahead[nose, 0]
    assert from_afar(0, 20, 0)[nose, 1] < ahead[nose, 1]
    assert from_afar(0, 0, 20)[picture_right_eye, 1] > ahead[picture_right_eye, 1]


@given(ANGLES, st.integers(0, 99))
def test_a_mirror_image_changes_the_sign_of_yaw_and_roll_only(angles, seed):
    points = from_afar(*angles) + np.random.default_rng(seed).normal(0, 2, (68, 2))
    pose = estimate_pose(points, SCHEME)
    mirrored = estimate_pose(points[list(SCHEME.mirror)] * (-1, 1), SCHEME)
    assert mirrored[:3] == pytest.approx((-pose.yaw, pose.pitch, -pose.roll), abs=1e-6)


@given(ANGLES, st.floats(-0.5, 0.5), st.floats(-0.4, 0.4), st.floats(0.25, 4))
def test_a_camera_gives_back_what_opencv_projected(angles, right, down, depth_m):
    position_m = (right * depth_m, down * depth_m, depth_m)
    pose = estimate_pose(through_lens(turned(*angles), position_m), SCHEME, Camera(MATRIX, DISTORTION))
    np.testing.assert_allclose(pose.position_m, position_m, atol=0.003 * depth_m)
    np.testing.assert_allclose(pose.rotation, turned(*angles).as_matrix(), atol=0.005)


def test_a_head_that_faces_the_lens_from_a_corner_has_zero_angles():
    position_m = (0.4, -0.3, 1.0)
    facing = Rotation.align_vectors([position_m], [(0, 0, 1)])[0]
    points = through_lens(facing, position_m)
    assert estimate_pose(points, SCHEME, Camera(MATRIX, DISTORTION))[:3] == pytest.approx((0, 0, 0), abs=1)
    assert estimate_pose(points, SCHEME)[:3] == pytest.approx((0, 0, 0), abs=2)


@pytest.mark.parametrize("camera", [None, Camera(MATRIX), Camera(MATRIX, DISTORTION)])
@pytest.mark.parametrize("points", [np.zeros((68, 2)), np.full((68, 2), 1e9), from_afar(0, 0, 0) * (1e6, 0)])
def test_a_collapsed_shape_has_a_finite_pose(points, camera):
    pose = estimate_pose(points.astype(np.float32), SCHEME, camera)
    assert np.isfinite([*pose[:3], *(pose.position_m or ())]).all()


def test_a_scheme_without_a_shape_says_so():
    with pytest.raises(InputError, match=r"head pose needs shape_3d.*'plain'"):
        estimate_pose(np.zeros((5, 2)), Scheme("plain", 5))


def test_a_camera_is_a_value():
    camera = Camera(MATRIX, DISTORTION)
    assert pickle.loads(pickle.dumps(camera)) == camera == Camera(MATRIX.tolist(), DISTORTION.T)


@pytest.mark.parametrize(
    ("matrix", "distortion", "cause"),
    [
        (None, None, r"\(3, 3\)"),
        ("calibration.yml", None, "numbers"),
        (MATRIX.T, None, "fx, 0, cx"),
        (np.zeros((3, 3)), None, "positive"),
        (MATRIX * np.nan, None, "NaN"),
        (MATRIX, [0.1, 0.2], "4, 5, 8"),
    ],
)
def test_bad_intrinsics_are_refused(matrix, distortion, cause):
    with pytest.raises(InputError, match=cause):
        Camera(matrix, distortion)
