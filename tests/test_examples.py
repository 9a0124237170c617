import runpy
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from use_cases.staging import FPS, LEFT_EYE, RIGHT_EYE, WALL, Shot, with_eyes_shut

import edgealign
from edgealign.face import CHIP_TEMPLATE

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr()

    return run


def test_the_follower_pans_both_ways_on_the_demo(run):
    pans = [float(line.split()[1]) for line in run("follow_head.py", "demo").out.splitlines()]
    assert len(pans) == 600
    assert np.diff(pans).min() < -0.2 < 0.2 < np.diff(pans).max()


def test_the_follower_centres_a_face_when_the_camera_turns_with_it(monkeypatch):
    main = runpy.run_path(str(EXAMPLES / "follow_head.py"))["main"]
    mount = [(0, 0)]

    def camera(source):
        for index in range(60):
            right, up = 533 * np.tan(np.radians(np.subtract((18, 9), mount[-1])))
            yield Shot(320 + right, 240 - up, 120).frame(), index / FPS

    monkeypatch.setattr(edgealign, "frames", camera)
    monkeypatch.setitem(main.__globals__, "move_servos", lambda *angles: mount.append(angles))
    main("camera")
    assert mount[-1] == pytest.approx((18, 9), abs=3)


def test_the_alarm_is_silent_on_the_demo(run):
    assert run("drowsiness_alarm.py").out == "0 alarms\n"


def test_the_alarm_sounds_once_for_sleep_and_not_for_a_blink_or_a_wink():
    alarms = runpy.run_path(str(EXAMPLES / "drowsiness_alarm.py"))["alarms"]
    awake = Shot().frame()
    points = edgealign.Aligner().align(awake)[0].points
    asleep, wink = with_eyes_shut(awake, points, LEFT_EYE, RIGHT_EYE), with_eyes_shut(awake, points, LEFT_EYE)
    clip = [awake] * 10 + [asleep] * 5 + [wink] * 45 + [asleep] * 90 + [WALL] * 100
    times, signs = zip(*alarms((frame, index / FPS) for index, frame in enumerate(clip)), strict=True)
    assert signs == ("eyes closed", "no face in view")
    assert times == pytest.approx((3, 8), abs=0.1)


def test_a_chip_of_the_demo_has_its_eyes_where_recognisers_expect(run, tmp_path):
    run("face_chips.py", "demo")
    (path,) = (tmp_path / "chips").iterdir()
    chip = cv2.imread(str(path))
    (face,) = edgealign.Aligner().align(chip)
    assert chip.shape == (112, 112, 3)
    eyes = face.points[[RIGHT_EYE, LEFT_EYE]].mean(axis=1) @ (1, 1j)
    assert np.abs(eyes - CHIP_TEMPLATE[:2]).max() < 4


def test_chips_of_a_folder_survive_a_bad_file_and_like_names(run, tmp_path):
    (tmp_path / "a.jpg").write_text("no picture")
    cv2.imwrite(str(tmp_path / "b.JPG"), Shot().frame())
    cv2.imwrite(str(tmp_path / "b.png"), Shot(150).head_on(Shot(490).head_on(WALL)))
    assert "a.jpg" in run("face_chips.py", tmp_path, "out").err
    assert sorted(path.name for path in tmp_path.glob("out/*")) == [
        "b.JPG.0.png",
        "b.png.0.png",
        "b.png.1.png",
    ]
