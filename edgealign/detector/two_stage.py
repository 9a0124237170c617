"""The search: a proposer scans each octave, and a verifier looks at each proposal, turned upright."""

import math
from collections.abc import Sequence

import numpy as np

from edgealign.backends.convnet import runner
from edgealign.detector.finds import SAME_FACE, Find, Tolerance
from edgealign.detector.pyramid import Pyramid
from edgealign.kernels.contrast import even_contrast
from edgealign.models.detector import CELL, CROP, FIRST_CELL, PROPOSED_FACE, VERIFIED_FACE, DetectorWeights

SMALLEST_PROPOSED = 16  # pixels of the finest level that the proposer scans
SMALLEST_KEPT = 0.7  # of `min_face`: a face's size is an estimate
MAX_LOOKS = 3
HOPELESS, SURE = -1.5, 3.0  # logits beyond which another look would change nothing
STRONG, DOUBTED = 0.5, 1.5  # the proposer's logit, and the verifier's, at which other rolls are tried
PROPOSER_SAY = 0.5  # in the final logit, against the verifier's 1
SAME_PROPOSAL = Tolerance(0.25, 1.5)
SETTLED = Tolerance(0.2, 1.3)  # a correction this small needs no further look
WITHIN, PART_RATIO = Tolerance(0.48, math.inf), 1.7  # a find within a larger, surer face is a part of it
AROUND = Tolerance(0.2, math.inf)  # a find centred on a surer face is that face's surroundings
_MAX_LOG = 1.0


def pyramid_for(grey: np.ndarray, min_face: float) -> Pyramid:
    """Its finest level is for the verifier alone, and the proposer scans the rest."""
    return Pyramid(grey, 2 * SMALLEST_PROPOSED / min_face)


class TwoStage:
    def __init__(self, weights: DetectorWeights, backend: str = "numba") -> None:
        self.calibration = weights.calibration
        self.proposer, self.verifier = runner(weights.proposer, backend), runner(weights.verifier, backend)

    def search(
        self, grey: np.ndarray, min_face: float, least: float, skip: Sequence[Find] = ()
    ) -> list[Find]:
        """The faces whose logit is at least `least`, best first."""
        pyramid = pyramid_for(grey, min_face)
        faces: list[Find] = []
        tried: list[Find] = []
        taken = list(skip)
        for proposal in self.propose(pyramid, self.calibration.least_proposal):
            if proposal.is_on_any(taken, SAME_FACE) or proposal.is_on_any(tried, SAME_PROPOSAL):
                continue
            tried.append(proposal)
            face = self.examine(pyramid, proposal)
            if face.logit >= least and max(face.width, face.height) >= SMALLEST_KEPT * min_face:
                faces.append(face)
            if face.logit > 0:
                taken.append(face)
        kept = list(skip)
        for face in sorted(faces, reverse=True):
            larger = (other for other in kept if other.height > PART_RATIO * face.height)
            repeats = face.is_on_any(kept, SAME_FACE) or face.is_on_any(kept, AROUND)
            if not (repeats or face.is_on_any(larger, WITHIN)):
                kept.append(face)
        return kept[len(skip) :]

    def verify(self, grey: np.ndarray, face: Find) -> float:
        # Whole octaves, which are the quickest to shrink by.
        scale = 0.5 ** max(0, math.floor(math.log2(1.3 * face.height / VERIFIED_FACE)))
        found = self.examine(Pyramid(grey, scale), face._replace(logit=0.0))
        return found.logit if found.is_on_any([face], SAME_FACE) else min(found.logit, -SURE)

    def outputs(self, grey: np.ndarray) -> np.ndarray:
        return np.concatenate([self.proposer(even_contrast(grey[None])), self.judge(grey[None])], axis=None)

    def judge(self, crops: np.ndarray) -> np.ndarray:
        """The verifier's outputs for grey crops."""
        return self.verifier(even_contrast(crops, shaded=True))

    def propose(self, pyramid: Pyramid, least: float) -> list[Find]:
        """Every cell whose logit is at least `least`, best first."""
        proposals = []
        for level in pyramid.levels[1:]:
            if min(level.shape) < CELL // 2:
                break
            cells = self.proposer(even_contrast(level[None]))[0]
            rows, columns = (cells[:, :, 0] >= least).nonzero()
            if not len(rows):
                continue
            across, down = pyramid.width / level.shape[1], pyramid.height / level.shape[0]
            found = zip(rows.tolist(), columns.tolist(), cells[rows, columns].tolist(), strict=True)
            for row, column, (logit, dx, dy, log_height, cos, sin) in found:
                x, y = FIRST_CELL + CELL * (column + dx), FIRST_CELL + CELL * (row + dy)
                height = PROPOSED_FACE * _growth(log_height) * down
                proposals.append(Find(logit, x * across, y * down, height, height, math.atan2(sin, cos)))
        return sorted(proposals, reverse=True)

    def examine(self, pyramid: Pyramid, proposal: Find) -> Find:
        """The verifier's answer to a proposal. It doubts a strong one mostly because the roll is wrong."""
        prior = PROPOSER_SAY * proposal.logit
        face = self._settle(pyramid, self.look(pyramid, proposal), proposal, prior)
        if face.logit < DOUBTED and proposal.logit > STRONG:
            turned = [proposal._replace(roll_rad=face.roll_rad + turn * math.pi / 2) for turn in (1, 2, 3)]
            best, start = max((self.look(pyramid, start), start) for start in turned)
            if best.logit > max(face.logit, DOUBTED):
                face = self._settle(pyramid, best, start, prior)
        return face._replace(logit=face.logit + prior - self.calibration.even_odds)

    def _settle(self, pyramid: Pyramid, face: Find, before: Find, prior: float) -> Find:
        """Look again from the corrected place while the answer is in doubt, the first time in a mirror."""
        for number in range(1, MAX_LOOKS):
            turn = abs(math.remainder(face.roll_rad - before.roll_rad, math.tau))
            settled = turn < 0.5 and face.is_on_any([before], SETTLED)
            if face.logit + prior < HOPELESS or (settled and (face.logit > SURE or number > 1)):
                break
            before, face = face, self.look(pyramid, face, mirrored=number == 1)
            # A look from the wrong place says less than the one that corrects it.
            face = face._replace(logit=(before.logit + 2 * face.logit) / 3)
        return face

    def look(self, pyramid: Pyramid, face: Find, mirrored: bool = False) -> Find:
        step, side = face.height / VERIFIED_FACE, -1.0 if mirrored else 1.0
        crop = pyramid.view(face.x, face.y, step, face.roll_rad, (CROP, CROP), side)
        logit, dx, dy, log_height, cos, sin, log_width = self.judge(crop[None]).ravel().tolist()
        dx, dy = CELL * step * dx * side, CELL * step * dy
        along, across = math.cos(face.roll_rad), math.sin(face.roll_rad)
        return Find(
            logit,
            face.x + along * dx - across * dy,
            face.y + across * dx + along * dy,
            face.height * _growth(log_width),
            face.height * _growth(log_height),
            math.remainder(face.roll_rad + side * math.atan2(sin, cos), math.tau),
        )


def _growth(logarithm: float) -> float:
    return math.exp(min(max(logarithm, -_MAX_LOG), _MAX_LOG))
