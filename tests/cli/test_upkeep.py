"""`edgealign warmup`, `doctor` and `bench`."""

import re

import pytest
from commands import CAM, EDGEALIGN, run, with_fake_camera

from edgealign.backends import BACKENDS
from edgealign.models.container import Container, read_container, shipped_names, write_container


def test_after_warmup_nothing_compiles():
    assert "kernels ready" in run(EDGEALIGN, "warmup").stdout
    done = run(CAM, "--source", "demo", "--frames", 3, "--backend", "numpy")
    assert done.returncode == 0 and "compiling" not in done.stderr


def test_doctor_passes_a_sound_install_and_tries_the_camera():
    done = run(EDGEALIGN, "doctor", env=with_fake_camera())
    assert done.returncode == 0, done.stdout
    for name in shipped_names():
        assert re.search(rf"ok +model {name} +passes its self-test", done.stdout)
    assert re.search(r"ok +camera +Pi camera 0: 640 x 480 at [\d.]+ fps", done.stdout)


def test_doctor_goes_on_past_a_wrong_model_to_a_missing_camera(tmp_path):
    model = read_container("fast")
    shapes = {"selftest.shapes": model.arrays["selftest.shapes"] + 5}
    write_container(
        tmp_path / "wrong.safetensors", Container(model.kind, model.header, model.arrays | shapes)
    )
    (tmp_path / "cam.toml").write_text(
        'model = "wrong.safetensors"\nsource = "picamera"\ncapture.reopens = 0'
    )
    done = run(EDGEALIGN, "doctor", "--config", "cam.toml", cwd=tmp_path, env=with_fake_camera("absent"))
    assert done.returncode == 1 and "2 of these failed" in done.stdout
    assert "fails its self-test" in done.stdout and "ribbon cable" in done.stdout


@pytest.mark.parametrize("library", ["numba", "cv2"])
def test_doctor_runs_where_a_library_is_broken(tmp_path, library):
    (tmp_path / f"{library}.py").write_text("raise ImportError('libGL.so.1 is missing')")
    done = run(EDGEALIGN, "doctor", env={"PYTHONPATH": str(tmp_path)})
    assert done.returncode == 1
    assert f"{library} cannot be imported (libGL.so.1 is missing); run `pip check`" in done.stdout


def test_bench_prints_a_row_for_each_job_and_backend():
    done = run(EDGEALIGN, "bench", "--model", "fast", "--seconds", 0.01)
    rows = re.findall(r"\| ([\w ]+) \| \w+ \| (\w+) \| ([\d.]+) \| ([\d.]+) \|", done.stdout)
    jobs = [(job, backend) for backend in BACKENDS for job in ("box to points", "tracked frame")]
    assert [row[:2] for row in rows] == [("detect", "tflite"), *jobs]
    assert all(0 < float(median) <= float(slowest) for _, _, median, slowest in rows)
