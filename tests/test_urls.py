import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgealign.urls import public_name


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("clips/12:30.mp4", "clips/12:30.mp4"),
        ("rtsp://camera.local", "rtsp://camera.local/..."),
        ("rtsp://admin:secret@192.0.2.7:554/live", "rtsp://192.0.2.7:554/..."),
        ("http://[2001:db8::1]:80/video?pwd=secret", "http://[2001:db8::1]:80/..."),
        ("rtsp://admin:12/34@camera.local/live", "rtsp://..."),
    ],
)
def test_a_name_keeps_what_tells_cameras_apart(source, name):
    assert public_name(source) == name


@given(st.text(":/@?#&= %1aZ[]", max_size=6), st.text(":/@?#&= %1aZ[]", max_size=6))
@pytest.mark.parametrize(
    "form",
    [
        "rtsp://admin:{}@camera.local/live",
        "rtsp://camera.local/user=admin&password={}&channel=1",
        "HTTP://camera.local/video.cgi?pwd={}",
        "rtsp:/admin:{}@camera.local",
        "admin:{}@camera.local",
    ],
)
def test_no_password_survives_however_it_is_written(form, before, after):
    assert "SECRET" not in public_name(form.format(f"{before}SECRET{after}"))
