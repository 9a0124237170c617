import cv2
import numpy as np
import pytest

from edgealign.errors import InputError
from edgealign_tools.data.check import check_set
from edgealign_tools.data.sheet import GREEN, ORANGE, Tile

HEADER = "image,left,top,right,bottom,x0,y0,x1,y1,x2,y2"
FACE = "20,20,80,80,30,40,70,40,50,70"


def write_set(folder, rows):
    for name in ("a.png", "b.png"):
        cv2.imwrite(str(folder / name), np.full((100, 100), 90, np.uint8))
    (folder / "labels.csv").write_text("\n".join([HEADER, *rows]))
    return folder / "labels.csv"


def has_color(sheet, color):
    return (cv2.imread(str(sheet)) == color).all(axis=2).any()


def test_a_good_set_is_returned_and_drawn(tmp_path):
    labels = write_set(tmp_path, [f"a.png,{FACE}"] * 20 + ["b.png" + "," * 10])
    pictures = check_set(labels, None, tmp_path / "out" / "sheet.png")
    assert [len(picture.faces) for picture in pictures] == [20, 0]
    assert has_color(tmp_path / "out" / "sheet.png", GREEN)
    assert has_color(tmp_path / "out" / "sheet.png", ORANGE)


def test_bad_rows_and_bad_pictures_are_listed_together_and_the_sheet_is_still_drawn(tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"\xff\xd8 not a picture")
    rows = [f"a.png,{FACE}", f"gone.png,{FACE}", f"broken.jpg,{FACE}", "b.png,220,20,280,80,,,,,,", "a.png,1"]
    with pytest.raises(InputError, match="4 bad rows") as caught:
        check_set(write_set(tmp_path, rows), None, tmp_path / "sheet.png")
    for problem in (
        ":3: there is no picture",
        ":4: cannot decode",
        ":5: the face lies outside",
        ":6: the row",
    ):
        assert f"labels.csv{problem}" in str(caught.value)
    assert has_color(tmp_path / "sheet.png", GREEN)


@pytest.mark.parametrize("size", [40, 900])
def test_a_point_is_drawn_on_its_pixel(size):
    grey = np.zeros((1000, 1200), np.uint8)
    cv2.circle(grey, (515, 490), size // 10, 255, -1)
    tile = Tile(grey, np.array([500, 500, 500, 500]) + np.array([-0.5, -0.5, 0.5, 0.5]) * size, 192)
    spot = np.argwhere(tile.pixels[:, :, 0] > 127).mean(axis=0)
    tile.pixels[:] = 0
    tile.draw_points(np.array([[515.0, 490.0]]), (255, 255, 255))
    np.testing.assert_allclose(np.argwhere(tile.pixels[:, :, 0] > 127).mean(axis=0), spot, atol=0.7)
