"""Adding the faces that MediaPipe is known to miss."""

import json
from pathlib import Path

import cv2
import numpy as np

from edgealign.settings import parse_settings, read_toml
from edgealign_tools.data import read_set
from edgealign_tools.synth.mark import Missed, add_missed


def test_missed_faces_are_read_back_as_faces_and_as_regions_to_ignore(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((100, 200), np.uint8))
    document = {
        "categories": [{"id": 1, "name": "face"}],
        "images": [{"id": 7, "file_name": "a.png"}],
        "annotations": [],
    }
    add_missed(document, Missed((("a.png", 50, 40, 30), ("other.png", 1, 1, 9)), (("a.png", 150, 60, 20),)))
    (tmp_path / "faces.json").write_text(json.dumps(document))
    (picture,) = read_set(tmp_path / "faces.json")
    (face,), (ignored,) = picture.faces, picture.ignored_boxes
    np.testing.assert_allclose(face.box[1::2], (25, 55), atol=0.5)
    np.testing.assert_allclose(ignored, (140, 50, 160, 70), atol=0.5)


def test_the_list_for_open_images_is_valid():
    path = Path(__file__).parents[3] / "labels/open-images-missed.toml"
    assert len(parse_settings(read_toml(path), Missed, path).faces) > 100
