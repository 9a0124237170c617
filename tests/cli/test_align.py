import os
import pty
import termios
from pathlib import Path

import cv2
import numpy as np
import pytest
from commands import EDGEALIGN, records, run, running

import edgealign
from edgealign.cli.main import main
from edgealign.sources.demo import PORTRAIT_BOX, portrait

HEAD = portrait()[:240, 100:350]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.chdir(tmp_path)
    Path("photos/sub folder").mkdir(parents=True)
    cv2.imwrite("photos/one.png", HEAD)
    cv2.imwrite("photos/one.jpg", np.full((64, 64), 128, np.uint8))
    cv2.imwrite("photos/sub folder/twö.TIF", np.hstack([HEAD] * 2).astype(np.uint16) * 257)
    Path("photos/notes.txt").write_text("no picture")
    Path("photos/._one.jpg").write_text("what a Mac leaves behind")
    Path("photos/sub folder/loop").symlink_to(tmp_path / "photos")


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def test_a_folder_gives_the_librarys_faces_in_order_on_any_number_of_cores(capfd):
    assert main(["align", "photos", "--jobs", "1"]) == 0
    written = records(capfd.readouterr().out)
    assert [(record["path"], len(record["faces"])) for record in written] == [
        ("photos/one.jpg", 0),
        ("photos/one.png", 1),
        ("photos/sub folder/twö.TIF", 2),
    ]
    np.testing.assert_allclose(
        written[1]["faces"][0]["points"], edgealign.Aligner().align(HEAD)[0].points, atol=0.01
    )
    assert main(["align", "photos", "--jobs", "4"]) == 0
    assert records(capfd.readouterr().out) == written


def test_every_face_and_picture_gets_a_file_of_its_own():
    for _ in range(2):
        assert main(["align", "photos", "--pts", "points", "--annotated", "photos/drawn"]) == 0
        assert files_in("points") == ["one.png.pts", "sub folder/twö.face2.pts", "sub folder/twö.pts"]
        assert files_in("photos/drawn") == ["one.jpg", "one.png", "sub folder/twö.TIF.jpg"]
    [face] = edgealign.Aligner().align(HEAD)
    one_based = np.loadtxt("points/one.png.pts", comments=("version", "n_points", "{", "}"))
    np.testing.assert_allclose(one_based - 1, face.points, atol=0.001)
    x, y = face.points.round().astype(int).T
    assert (cv2.imread("photos/drawn/one.png")[y, x] != HEAD[y, x]).any(axis=1).all()


def test_a_box_is_aligned_with_no_detection(capfd):
    assert (
        main(["align", "photos/one.jpg", "--box", *map(str, PORTRAIT_BOX), "--box", "1", "1", "50", "50"])
        == 0
    )
    assert len(records(capfd.readouterr().out)[0]["faces"]) == 2


def test_bad_pictures_are_named_and_lose_no_other_result(capfd):
    Path("photos/empty.jpg").touch()
    Path("photos/phone.heic").write_bytes(bytes(100))
    Path(os.fsdecode(b"photos/latin\xe9.png")).write_text("text")
    cv2.imwrite("photos/nan.tif", np.full((64, 64), np.nan, np.float32))
    assert main(["align", "photos", "missing.jpg", "--jsonl", "out.jsonl"]) == 1
    written, messages = records(Path("out.jsonl").read_text()), capfd.readouterr().err
    assert sum(len(record.get("faces", ())) for record in written) == 3
    failed = [record for record in written if "error" in record]
    assert len(failed) == 5 and all(record["path"] in record["error"] in messages for record in failed)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.jpg"], "cannot read missing.jpg: No such file"),
        (["photos/notes.txt", "--jsonl", "photos/one.pts"], "not a picture"),
        (["empty"], "there are no pictures in empty"),
        (["photos", "--box", "9", "9", "1", "1"], "inverted"),
        (["photos", "--model", "photos/one.png"], "not an edgealign model"),
        (["photos", "--jobs", "0"], "--jobs must be from 1"),
        (["photos", "--annotated", "photos"], "would be overwritten"),
        (["photos", "--jsonl", "photos/one.png"], "would be overwritten"),
        (["photos/one.png", "--pts", "photos"], "may be this picture's labels"),
        (["photos", "--jsonl", "/dev/full"], "/dev/full: No space left on device"),
        (["photos", "--pts", "photos/notes.txt"], "photos/notes.txt/"),
    ],
)
def test_bad_input_names_the_cause_and_changes_no_file(arguments, cause, capfd):
    Path("empty").mkdir()
    Path("photos/one.pts").write_text("labels")
    before = {name: Path("photos", name).read_bytes() for name in files_in("photos")}
    assert main(["align", *arguments]) == 1
    assert cause in capfd.readouterr().err
    assert {name: Path("photos", name).read_bytes() for name in files_in("photos")} == before


def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with running(EDGEALIGN, "align", "photos", "--pts", "points", stderr=terminal) as process:
        assert process.wait(120) == 0
        assert b"3/3" in os.read(screen, 10_000)
    os.close(screen)
    os.close(terminal)


def test_a_closed_pipe_ends_it_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = run(EDGEALIGN, "align", "photos", stdout=writing)
    os.close(writing)
    assert done.returncode == 141 and "rror" not in done.stderr
