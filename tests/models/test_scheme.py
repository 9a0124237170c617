import msgspec
import numpy as np
import pytest

from edgealign.errors import InputError
from edgealign.models.scheme import Scheme, built_in_schemes, load_scheme


@pytest.mark.parametrize("name", built_in_schemes())
def test_a_built_in_scheme_agrees_with_its_own_shape(name):
    scheme = load_scheme(name)
    shape, mirror = np.array(scheme.shape_3d), np.array(scheme.mirror)
    left, right = (shape[list(eye)].mean(axis=0) for eye in (scheme.left_eye, scheme.right_eye))

    np.testing.assert_allclose(shape[mirror] * (-1, 1, 1), shape, atol=1e-5)
    np.testing.assert_allclose([left, right], [(0.0315, 0, 0), (-0.0315, 0, 0)], atol=1e-4)
    for part in (scheme.pose_points, scheme.mouth, scheme.left_eye + scheme.right_eye):
        assert set(mirror[list(part)]) == set(part)
    for ring in (scheme.left_eye, scheme.right_eye, scheme.mouth):
        assert abs(shape[ring[0], 0] - shape[ring[len(ring) // 2], 0]) > 0.95 * np.ptp(shape[list(ring), 0])
    assert shape[:, 2].min() < -0.01 < 0.02 < shape[0, 2], "the nose stands out, the ears lie back"


@pytest.mark.parametrize("name", built_in_schemes())
def test_a_scheme_survives_a_model_header(name):
    scheme = load_scheme(name)
    assert msgspec.json.decode(msgspec.json.encode(scheme), type=Scheme) == scheme


def test_a_users_file_needs_only_a_count(tmp_path):
    (path := tmp_path / "cat.toml").write_bytes(b"\xef\xbb\xbf# nine points\r\ncount = 9\r\n")
    assert load_scheme(path) == load_scheme(str(path)) == Scheme("cat", 9)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "count"),
        ("count = 0", "count must be from 1"),
        ("count = 1000000000", "count must be from 1"),
        ("count = 3\nmirror = [1, 0]", "mirror must have 3"),
        ("count = 3\nmirror = [1, 2, 0]", "pairs 0 with 1"),
        ("count = 3\nleft_eye = [1, 2, 3]", "left_eye names point 3.*0 to 2"),
        ("count = 3\nmouth = [-1]", "mouth names point -1"),
        ("count = 3\nmouth = [1, 1]", "twice"),
        ("count = 3\nmouth_corners = [1]", "mouth_corners must have 2"),
        ("count = 3\nleft_ear = [1]", "left_ear"),
        ("count = 1\nshape_3d = [[30, 0, 0]]", "metres"),
        ("count = 1\nshape_3d = [[nan, 0, 0]]", "metres"),
        ("count = 4\nshape_3d = [[0, 0, 0], [0.1, 0, 0], [0, 0.1, 0], [0.1, 0.1, 0]]", "one plane"),
        ("count = [", "cannot read"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, text, cause):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=cause) as refusal:
        load_scheme(path)
    assert "mine.toml" in str(refusal.value)


def test_an_unknown_name_lists_the_known():
    with pytest.raises(InputError, match="helen194, ibug68"):
        load_scheme("ibug86")
