"""Identities over time, long runs, and sharing between threads and processes."""

import gc
import multiprocessing
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from use_cases.staging import FPS, WALL, Shot, error, ids, play

import edgealign
from edgealign.errors import InputError

FRAME = Shot().frame()
LEFT, RIGHT = Shot(150, size=120), Shot(490, size=120)


def id_at(faces, shot):
    near = [face for face in faces if np.linalg.norm(face.points.mean(axis=0) - shot[:2]) < 0.3 * shot.size]
    return near[0].track_id if near else None


@pytest.mark.parametrize("twins", [False, True])
@pytest.mark.parametrize(("px_a_frame", "lower"), [(3, 0), (8, 0), (16, 0), (6, 45), (6, -45)])
def test_ids_hold_when_two_faces_cross(aligner, px_a_frame, lower, twins):
    paths = [
        (Shot(x, size=120), Shot(640 - x, 240 + lower, 110)) for x in np.arange(160, 480, px_a_frame, float)
    ]
    clip = (front.head_on(back.head_on(WALL, stranger=not twins)) for front, back in paths)
    results = play(edgealign.Tracker(aligner, max_faces=3), clip)
    first = [id_at(results[0], shot) for shot in paths[0]]
    assert set(first) == set().union(*ids(results)) == {0, 1}
    for (front, back), faces in zip(paths, results, strict=True):
        assert id_at(faces, front) == first[0]
        if abs(front.x - back.x) > 150:
            assert id_at(faces, back) == first[1]


def test_ids_hold_when_one_steps_behind_another_and_back(aligner):
    front = Shot(size=130)
    backs = [Shot(x, size=110) for x in [*range(140, 320, 9), *[320] * 45, *range(320, 130, -9)]]
    clip = (front.head_on(back.head_on(WALL, stranger=True)) for back in backs)
    results = play(edgealign.Tracker(aligner, max_faces=2), clip)
    assert {id_at(faces, front) for faces in results} == {0}
    assert id_at(results[0], backs[0]) == id_at(results[-1], backs[-1]) == 1


@pytest.mark.parametrize("hidden_frames", [1, 5, 20])
@pytest.mark.parametrize("roll", [0, 180])
def test_a_face_that_hides_is_dropped_at_once_and_keeps_its_id(aligner, upright, hidden_frames, roll):
    other = RIGHT.head_on(WALL, stranger=True)
    turning = [LEFT._replace(roll=angle).head_on(other) for angle in np.linspace(0, roll, 20)]
    back = LEFT._replace(x=165, roll=roll)
    results = play(
        edgealign.Tracker(aligner, max_faces=2), turning + [other] * hidden_frames + [back.head_on(other)]
    )
    hider, stayer = id_at(results[0], LEFT), id_at(results[0], RIGHT)
    assert ids(results) == [[0, 1]] * 20 + [[stayer]] * hidden_frames + [[0, 1]]
    assert error(results[-1][hider].points, back.carry(upright.points)) < 4


@pytest.mark.parametrize("max_faces", [1, 3])
@pytest.mark.parametrize("stranger", [False, True])
def test_after_a_cut_a_face_elsewhere_is_new_and_nothing_carries_over(aligner, max_faces, stranger):
    after = [RIGHT.head_on(WALL, stranger)] * 3
    results = play(edgealign.Tracker(aligner, max_faces), [LEFT.head_on(WALL)] * 20 + after)
    assert ids(results) == [[0]] * 20 + [[1]] * 3
    for (face,), (fresh,) in zip(results[20:], play(edgealign.Tracker(aligner), after), strict=True):
        np.testing.assert_allclose(face.points, fresh.points, atol=1e-3)


@pytest.mark.parametrize("timestamps", [True, False])
def test_a_face_then_a_hundred_empty_frames_then_a_face(aligner, timestamps):
    clip, tracker = [FRAME] * 5 + [WALL] * 100 + [FRAME], edgealign.Tracker(aligner)
    results = play(tracker, clip) if timestamps else [tracker.update(frame) for frame in clip]
    assert ids(results) == [[0]] * 5 + [[]] * 100 + [[1]]


@pytest.mark.parametrize(("max_faces", "most_searches"), [(1, 1), (2, 10)])
def test_the_detector_rests_while_a_face_is_followed(monkeypatch, max_faces, most_searches):
    aligner, searches = edgealign.Aligner(), []
    detect = aligner.detector.detect
    monkeypatch.setattr(aligner.detector, "detect", lambda image: searches.append(1) or detect(image))
    assert ids(play(edgealign.Tracker(aligner, max_faces), [FRAME] * 100)) == [[0]] * 100
    assert 1 <= len(searches) <= most_searches


@pytest.mark.parametrize("fps", [2, 30, 240])
def test_a_newcomer_is_found_within_half_a_second_if_there_is_room(aligner, fps):
    one = LEFT.head_on(WALL)
    clip = [one] * 3 + [RIGHT._replace(size=160).head_on(one)] * (fps // 2 + 1)
    for max_faces in (1, 2):
        tracker = edgealign.Tracker(aligner, max_faces)
        results = [tracker.update(frame, index / fps) for index, frame in enumerate(clip)]
        assert ids(results)[-1] == list(range(max_faces))
        assert id_at(results[-1], LEFT) == 0


def test_odd_clocks_frame_sizes_and_a_reset(aligner, upright):
    tracker = edgealign.Tracker(aligner)
    for timestamp_s in [5, 5.0, np.float32(4), -1e9, 1.7e9, None, np.int64(7), 7 + 1e-9, -1e308, 1e308, 0]:
        (face,) = tracker.update(FRAME, timestamp_s)
        assert face.track_id == 0
        assert error(face.points, upright.points) < 2
    for timestamp_s in [float("nan"), float("inf"), "now"]:
        with pytest.raises(InputError, match="timestamp_s"):
            tracker.update(FRAME, timestamp_s)
    assert tracker.update(FRAME[:1, :1]) == []
    tracker.reset()
    assert ids([tracker.update(FRAME[::2, ::2])]) == [[1]]


@pytest.mark.parametrize(
    "setting",
    [{"aligner": 2}, {"max_faces": 0}, {"max_faces": 1.5}, {"max_faces": 101}, {"min_confidence": 50}],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=f"(?i){next(iter(setting))}"):
        edgealign.Tracker(**setting)


def resident_bytes():
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * 4096


@pytest.mark.skipif(sys.platform != "linux", reason="reads the memory in use from /proc")
def test_memory_is_flat_over_a_hundred_thousand_frames(aligner):
    one = LEFT.head_on(WALL)
    scenes = [one] * 470 + [RIGHT.head_on(one)] * 20 + [WALL] * 10
    tracker, used = edgealign.Tracker(aligner, max_faces=2), []
    for index in range(100_000):
        faces = tracker.update(scenes[index % 500], index / FPS + index // 500 * 10)
        if index % 500 == 480:
            last_ids = [face.to_dict()["track_id"] for face in faces]
        if index in (5_000, 99_999):
            used.append(resident_bytes())
    assert max(last_ids) >= 200
    assert used[1] - used[0] < 2**20


def test_a_thousand_objects_leave_nothing_behind(aligner):
    def make_and_drop(count):
        for index in range(count):
            own = edgealign.Aligner() if index % 25 == 0 else aligner
            (face,) = edgealign.Tracker(own).update(FRAME)
            face.to_dict()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], resident_bytes() if sys.platform == "linux" else 0

    tracemalloc.start()
    try:
        traced, resident = np.subtract(*reversed([make_and_drop(100), make_and_drop(1000)]))
    finally:
        tracemalloc.stop()
    assert traced < 100_000
    assert resident < 16 * 2**20


def varied_frames():
    return [Shot(200 + 30 * i, size=100 + 20 * i, roll=3 * i).frame((640, 400 + 16 * i)) for i in range(8)]


def dicts(results):
    return [[face.to_dict() for face in faces] for faces in results]


def test_threads_on_one_aligner_agree_with_a_series(aligner):
    def work(frame):
        return dicts([aligner.align(frame), *play(edgealign.Tracker(aligner), [frame] * 10)])

    frames = varied_frames()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, frames * 8)) == list(map(work, frames)) * 8


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize(
    "method", [m for m in ("fork", "spawn") if m in multiprocessing.get_all_start_methods()]
)
def test_a_process_pool_agrees_with_a_series(aligner, method):
    frames = varied_frames()
    expected = dicts(map(aligner.align, frames))
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert dicts(pool.map_async(aligner.align, frames).get(timeout=120)) == expected


def test_the_gil_is_released_while_aligning(aligner):
    """With forced switches off, another thread runs only if a call lets go of the GIL by itself."""
    go, ran = threading.Event(), threading.Event()
    boxes = [Shot().box.tolist()]
    aligner.align(FRAME, boxes)
    other = threading.Thread(target=lambda: go.wait() and ran.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(aligner.align(FRAME, boxes) and ran.is_set() for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize("name", ["webcam.mp4", "talking_face.mp4"])
def test_a_real_clip_of_one_person_has_one_face(aligner, shared_data, name):
    tracker = edgealign.Tracker(aligner, max_faces=4)
    seen = ids(tracker.update(*frame) for frame in edgealign.frames(shared_data / "video" / name))
    assert seen.count([0]) >= 0.98 * len(seen)
