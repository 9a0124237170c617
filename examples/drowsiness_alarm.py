"""Warn of closed eyes, yawns and nodding off: python examples/drowsiness_alarm.py [demo | camera | FILE]

A starting point, not a safety device.
"""

import sys
from collections.abc import Iterable, Iterator

import numpy as np

import edgealign

CLOSED_BELOW = 0.18  # eyes differ: about two thirds of a person's open value suits them best
YAWN_ABOVE = 0.45
DROOP_BELOW_DEG = -25
ALARM_AFTER_S = {"eyes closed": 1.0, "yawning": 1.5, "head drooping": 2.0, "no face in view": 3.0}


def signs(faces: list[edgealign.Face]) -> set[str]:
    if not faces:
        return {"no face in view"}
    face = faces[0]
    shown = {
        "eyes closed": max(face.eye_openness) < CLOSED_BELOW,  # both of them: a wink is no sign
        "yawning": face.mouth_openness > YAWN_ABOVE,
        "head drooping": face.pose.pitch < DROOP_BELOW_DEG,
    }
    return {sign for sign, is_shown in shown.items() if is_shown}


def alarms(frames: Iterable[tuple[np.ndarray, float]]) -> Iterator[tuple[float, str]]:
    """Yield the time and the sign, once each time that a sign has lasted too long."""
    tracker = edgealign.Tracker(max_faces=1)
    due_s: dict[str, float] = {}
    for frame, timestamp_s in frames:
        shown = signs(tracker.update(frame, timestamp_s))
        due_s = {sign: due_s.get(sign, timestamp_s + ALARM_AFTER_S[sign]) for sign in shown}
        for sign in shown:
            if timestamp_s >= due_s[sign]:
                due_s[sign] = float("inf")
                yield timestamp_s, sign


def main(source: str = "demo") -> None:
    count = 0
    for timestamp_s, sign in alarms(edgealign.frames(source)):
        print(f"\a{timestamp_s:.1f} s: {sign}", flush=True)
        count += 1
    print(f"{count} alarms")


if __name__ == "__main__":
    main(*sys.argv[1:])
