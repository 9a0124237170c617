"""Write a small labelled set to try the training tools on: python examples/practice_set.py FOLDER

The pictures are the demo's portrait, moved and lit at random. Their 13 points are model-labelled.
"""

import csv
import sys
from pathlib import Path

import cv2
import numpy as np

import edgealign
from edgealign.sources.demo import PORTRAIT_BOX, portrait

# The corners, top and bottom of each eye, the nose's tip, and the corners, top and bottom of the mouth.
POINTS = [36, 37, 39, 41, 42, 44, 45, 46, 30, 48, 62, 54, 66]
SIDE = 320

folder = Path(sys.argv[1])
folder.mkdir(parents=True)
random = np.random.default_rng(0)
points = edgealign.Aligner().align(portrait(), boxes=[PORTRAIT_BOX])[0].points[POINTS]
centre, width = points.mean(axis=0), PORTRAIT_BOX[2] - PORTRAIT_BOX[0]

for name, count in (("train", 60), ("test", 15)):
    with (folder / f"{name}.csv").open("w", newline="") as file:
        labels = csv.writer(file)
        labels.writerow(["image", *(f"{axis}{i}" for i in range(len(POINTS)) for axis in "xy")])
        for index in range(count):
            matrix = cv2.getRotationMatrix2D(
                centre.tolist(), random.uniform(-15, 15), random.uniform(90, 130) / width
            )
            matrix[:, 2] += SIDE / 2 - centre + random.uniform(-20, 20, 2)
            picture = cv2.warpAffine(portrait(), matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT)
            cv2.imwrite(
                str(folder / f"{name}{index}.jpg"), cv2.convertScaleAbs(picture, alpha=random.uniform(0.5, 1))
            )
            labels.writerow([f"{name}{index}.jpg", *cv2.transform(points[None], matrix).ravel().round(2)])
