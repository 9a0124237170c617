"""What is no face starts no track, and one that slips through cannot blind the tracker."""

import cv2
import numpy as np
import pytest
from use_cases.staging import FPS, WALL, Shot, ids, play

import edgealign
from edgealign.geometry import Square
from edgealign.tracker.identities import is_taken

PATTERN, PERSON = Shot(150, size=130), Shot(490, size=110)


class Doubting(edgealign.Aligner):
    """Left of the middle, a face stands in for a pattern: it passes for a face, but no point is certain."""

    sureness = 1.0

    def __init__(self, **options):
        super().__init__(**options)
        self.pipeline.later.append(self)
        self.pipeline._reading.append(self)

    def refine(self, picture, fit):
        if fit.square.x > 320:
            return fit
        return fit._replace(point_confidence=np.minimum(fit.point_confidence, np.float32(self.sureness)))


class Fooled:
    """A detector that sees the pattern for as long as `fooled` is set."""

    fooled = True

    def __init__(self, detector):
        self._detector = detector

    def detect(self, image):
        boxes = self._detector.detect(image)[0]
        return boxes[self.fooled | (boxes[:, 0] > 320)], None


def doubting_tracker(aligner, sureness):
    doubting = Doubting(detector=Fooled(aligner.detector))
    doubting.sureness = sureness
    return edgealign.Tracker(doubting)


def test_a_doubtful_face_starts_a_track_only_by_moving_in_a_still_picture(aligner):
    still = PATTERN.head_on(WALL)
    assert not any(play(doubting_tracker(aligner, 0.7), [still] * 70))
    assert play(doubting_tracker(aligner, 0.7), [still] * 5 + [PATTERN._replace(x=175).head_on(WALL)] * 3)[-1]


def test_a_doubtful_face_is_not_moved_by_the_camera(aligner, rooms):
    room = rooms["still"]._replace(pan_px=1)
    clip = (room.frame(index, Square(200 - index, 240, 130), grey=True) for index in range(30))
    assert not any(play(doubting_tracker(aligner, 0.7), clip))


@pytest.mark.parametrize("moving", [False, True])
def test_an_unproven_track_gives_way_to_a_clear_face_unless_it_moves(aligner, moving):
    shots = [PATTERN._replace(x=150 + 3 * index * moving) for index in range(40)]
    clip = (shot.head_on(WALL if index < 25 else PERSON.head_on(WALL)) for index, shot in enumerate(shots))
    seen = ids(play(doubting_tracker(aligner, 0.93), clip))
    assert (seen[24], seen[-1]) == ([0], [0] if moving else [1])


@pytest.mark.parametrize("detector_agrees", [True, False])
def test_a_track_that_nothing_confirms_any_more_ends(aligner, detector_agrees):
    tracker, frame = doubting_tracker(aligner, 1.0), PATTERN.head_on(WALL)
    assert ids(play(tracker, [frame])) == [[0]]
    tracker.aligner.sureness, tracker.aligner.detector.fooled = 0.7, detector_agrees
    seen = ids(tracker.update(frame, index / FPS) for index in range(1, 5 * FPS))
    assert (seen[FPS], seen[-1]) == ([0], [0] if detector_agrees else [])


def test_a_head_that_turns_away_for_seconds_keeps_its_place_and_id():
    class Steadfast:
        def detect(self, image):
            return np.array([PATTERN.box, PERSON.box]), np.ones(2)

    other = PERSON.head_on(WALL, stranger=True)
    facing = PATTERN.head_on(other)
    away = cv2.circle(other.copy(), (150, 240), 70, (40, 50, 60), -1)
    tracker = edgealign.Tracker(edgealign.Aligner(detector=Steadfast()))
    seen = ids(
        tracker.update(frame, index / 10) for index, frame in enumerate([facing] * 3 + [away] * 40 + [facing])
    )
    assert seen == [[0]] * 3 + [[]] * 40 + [[0]]


def test_a_part_of_a_face_is_not_another_face(aligner):
    fit = aligner.fit_box(Shot().frame(), Shot().box)
    eye = Square(*fit.points[36:42].mean(axis=0).tolist(), 30)
    assert is_taken(eye, [fit])
    assert not is_taken(eye.moved(-120, 0), [fit])


def test_pictures_without_a_face_start_no_track(aligner, shared_data):
    tracker, started = edgealign.Tracker(aligner, max_faces=4), set()
    for path in sorted((shared_data / "no_faces").glob("*.webp")):
        tracker.reset()
        if tracker.update(cv2.resize(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), (640, 480))):
            started.add(path.stem)
    assert not started
