"""What each step of the branching pipeline buys. See docs/papers.md."""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from parts import GreySet, Stage, assemble, grey_set, stages_of

from edgealign import Aligner, Face
from edgealign.cli.run import run_command
from edgealign.fit import Fit
from edgealign.models.container import Container, read_container
from edgealign.models.scheme import Scheme
from edgealign_tools.evaluate import copies
from edgealign_tools.evaluate.errors import face_errors, interocular_distance, interpupil_distance
from edgealign_tools.evaluate.tables import aligned

Finder = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from a picture and a box to points
YAW_BANDS_DEG = ((0, 15), (15, 30), (30, 90))


def finder(model: Container, stages: list[Stage]) -> Finder:
    aligner = Aligner(assemble(model, stages))
    return lambda grey, box: aligner.fit_box(grey, box).points


def without_cascade(model: Container, stages: list[Stage]) -> Finder:
    """The CNN starts from the fiducials' shape, and its answer is taken whole."""
    *earlier, cnn = stages
    whole = cnn._replace(arrays=cnn.arrays | {"blend": np.ones_like(cnn.arrays["blend"])})
    aligner = Aligner(assemble(model, [*earlier, whole]))

    def find(grey: np.ndarray, box: np.ndarray) -> np.ndarray:
        shapes = aligner.layer_shapes(grey, box)
        return aligner.layer_shapes(grey, box, np.broadcast_to(shapes[0], shapes.shape))[-1]

    return find


def finders(whole: str, others: list[str]) -> Iterator[tuple[str, Finder]]:
    model = read_container(whole)
    stages = stages_of(model)
    yield "whole pipeline", finder(model, stages)
    yield "whole pipeline, no CNN", finder(model, stages[:-1])
    yield "no branching cascade", without_cascade(model, stages)
    for other in others:
        own = stages_of(read_container(other))
        yield other, finder(model, [*own, stages[-1]])
        yield f"{other}, no CNN", finder(model, own)


def scores(find: Finder, sets: dict[str, GreySet], scheme: Scheme) -> dict[str, np.ndarray]:
    def errors(
        faces: GreySet, each: Finder = find, distance: Callable[..., np.ndarray] = interpupil_distance
    ) -> np.ndarray:
        points = np.array([each(*face) for face in faces.faces])
        return face_errors(points, faces.labels, distance(faces.labels, scheme))

    random = np.random.default_rng(0)

    def find_occluded(grey: np.ndarray, box: np.ndarray) -> np.ndarray:
        view = copies.occluded(copies.surroundings(grey, box), random)
        return view.in_original(find(view.grey, view.box))

    common, challenging, wflw = sets.values()
    columns = {"common": errors(common), "challenging": errors(challenging)}
    columns["full"] = full = np.concatenate(list(columns.values()))
    columns["occluded"] = np.concatenate([errors(faces, find_occluded) for faces in (common, challenging)])
    labels = np.concatenate([common.labels, challenging.labels])
    yaws = np.abs([Face(Fit(points, np.ones_like(points[:, 0]), 1.0), scheme).pose.yaw for points in labels])
    columns |= {f"yaw {low}-{high}": full[(low <= yaws) & (yaws < high)] for low, high in YAW_BANDS_DEG}
    hard = errors(wflw, find, interocular_distance)
    return columns | {
        f"WFLW {flag}": hard[[flag in own for own in wflw.flags]] for flag in ("occlusion", "pose")
    }


def ablate(arguments: argparse.Namespace) -> None:
    sets = {name: grey_set(name, arguments.data) for name in ("300w_common", "300w_challenging", "wflw68")}
    scheme = Aligner(arguments.model).scheme
    results = {name: scores(find, sets, scheme) for name, find in finders(arguments.model, arguments.others)}
    first = next(iter(results.values()))
    rows = [["", *first, "full: change"], ["faces", *(str(len(each)) for each in first.values()), ""]]
    for name, columns in results.items():
        change = columns["full"] - results["whole pipeline" + ", no CNN" * name.endswith("CNN")]["full"]
        error = f"{change.mean():+.2f} +- {change.std() / len(change) ** 0.5:.2f}"
        rows.append([name, *(f"{each.mean():.2f}" for each in columns.values()), error])
    print(f"Error, % of inter-pupil; for WFLW, of inter-ocular\n{aligned(rows)}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a whole pipeline")
    parser.add_argument("others", nargs="*", help="models with no CNN, which are each given the first one's")
    parser.add_argument("--data", type=Path, required=True, help="the folder of the public sets")
    arguments = parser.parse_args()
    return run_command(lambda: ablate(arguments))


if __name__ == "__main__":
    sys.exit(main())
