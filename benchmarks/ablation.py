"""What each part of `accurate` buys: its error, its time for a face and its bytes.

python benchmarks/ablation.py --data DATA [MODEL]
"""

import argparse
from pathlib import Path

import numpy as np
from timing import Contender, pin_to_core, time_in_turns

from edgealign import Aligner
from edgealign.models.container import Container, read_container
from edgealign.picture import check_image, read_image, to_grey
from edgealign_tools.data import read_set
from edgealign_tools.evaluate.errors import face_errors, interocular_distance, interpupil_distance

SETS = {"300w_full": interpupil_distance, "300w_private": interocular_distance}


def part_of(whole: Container, mirror_average: bool, stages: int) -> Container:
    first, *later = whole.header["stages"][:stages]
    header = whole.header | {"stages": [first | {"mirror_average": mirror_average}, *later]}
    prefixes = tuple(f"{stage}." for stage in range(stages))
    return Container(whole.kind, header, {k: a for k, a in whole.arrays.items() if k.startswith(prefixes)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="accurate")
    parser.add_argument("--data", type=Path, required=True, help="the folder of the public sets")
    arguments = parser.parse_args()
    print(pin_to_core(None))
    whole = read_container(arguments.model)
    parts = {
        "cascade": part_of(whole, False, 1),
        "cascade + CNN": part_of(whole, False, 2),
        "cascade + mirror": part_of(whole, True, 1),
        "cascade + mirror + CNN": part_of(whole, True, 2),
    }
    aligners = {name: Aligner(part) for name, part in parts.items()}
    for set_name, distance in SETS.items():
        pictures = read_set(set_name, arguments.data)
        faces = [(to_grey(check_image(read_image(p.path)), "bgr"), [p.faces[0].box]) for p in pictures]
        labels = np.array([picture.faces[0].points for picture in pictures])
        calls = {name: Contender(lambda face, a=a: a.align(*face)) for name, a in aligners.items()}  # type: ignore[misc]
        print(f"\n{set_name}, by {distance.__name__}; the CNN's change has its standard error")
        before = None
        for name, timing in time_in_turns(calls, faces).items():
            points = np.array([aligners[name].align(*face)[0].points for face in faces])
            errors = face_errors(points, labels, distance(labels, aligners[name].scheme))
            megabytes = sum(array.nbytes for array in parts[name].arrays.values()) / 1e6
            line = f"{name:24}{errors.mean():6.2f}{timing.median_ms:8.3f} ms{megabytes:6.2f} MB"
            if name.endswith("CNN"):
                change = errors - before
                line += f"{change.mean():+8.3f} +- {change.std() / len(change) ** 0.5:.3f}"
            print(line)
            before = errors


if __name__ == "__main__":
    main()
