"""Cartoon faces with nine known points, and small models trained on them."""

import cv2
import numpy as np

# Eye corners, nose, mouth corners, chin and forehead.
MEAN = np.array(
    [[-35, -15], [-12, -15], [12, -15], [35, -15], [0, 10], [-18, 28], [18, 28], [0, 50], [0, -48]], float
)
SIDE = 200

RECIPE = """
kind = "cascade"
data = { sets = [{ source = "faces" }], validation = 4 }
schedule = { steps = 250, batch = 16, learning_rate = 0.006, validations = 2 }
augment = { roll_deg = 15, loose = 0.1, occluded = 0, cut = 0, lighting = 0.3, faceless = 0.05 }

[[views]]
size = 32
span = 0.6
layers = [{ hog_bins = 8, cell_px = 8, hidden = 24 }]

[[views]]
size = 48
span = 0.7
layers = [{ cell_px = 5, hidden = 40 }, { cell_px = 3, hidden = 40 }]
"""


def draw_face(random):
    """A grey picture, its points and a box that says little about them."""
    points = (MEAN + random.normal(0, 3, MEAN.shape)) * random.uniform(0.9, 1.1) + SIDE / 2
    points += random.uniform(-6, 6, 2)
    picture = np.full((SIDE, SIDE), random.integers(30, 70), np.uint8)
    fine = [tuple(point) for point in np.rint(points * 16).astype(int).tolist()]
    centre, height = tuple(np.rint((points[7] + points[8]) * 8).astype(int)), points[7, 1] - points[8, 1]
    cv2.ellipse(picture, centre, (50 * 16, int(height * 8)), 0, 0, 360, 190, -1, cv2.LINE_AA, 4)
    for start, end in ((0, 1), (2, 3), (5, 6)):
        cv2.line(picture, fine[start], fine[end], 20, 5, cv2.LINE_AA, 4)
    for dot in (4, 7, 8):
        cv2.circle(picture, fine[dot], 5 * 16, 250 if dot > 4 else 90, -1, cv2.LINE_AA, 4)
    return picture, points, (50, 50, 150, 150)


def write_set(folder, count=20, seed=0):
    """Pictures with iBUG's .pts files and a file of boxes. Returns the faces."""
    folder.mkdir(parents=True)
    random, faces = np.random.default_rng(seed), []
    for index in range(count):
        faces.append(face := draw_face(random))
        cv2.imwrite(str(folder / f"{index:03}.png"), face[0])
        rows = "".join(f"{x + 1:.3f} {y + 1:.3f}\n" for x, y in face[1])
        (folder / f"{index:03}.pts").write_text(f"version: 1\nn_points: {len(MEAN)}\n{{\n{rows}}}\n")
    rows = "".join(f"{index:03}.png,50,50,150,150\n" for index in range(count))
    (folder / "boxes.csv").write_text(f"image,x0,y0,x1,y1\n{rows}")
    return faces


def mean_error_px(aligner, faces):
    found = [aligner.align(picture, boxes=[box])[0].points for picture, _, box in faces]
    return np.linalg.norm(np.array(found) - [points for _, points, _ in faces], axis=2).mean()
