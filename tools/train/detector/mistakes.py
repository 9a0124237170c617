"""Places with no face that the proposer takes for one. They are what the verifier has to learn to refuse."""

import itertools
import math
from collections.abc import Iterator
from random import Random

import numpy as np
import torch
from torch import Tensor, nn

from edgealign.detector.finds import Find
from edgealign.detector.pyramid import Pyramid
from edgealign.detector.two_stage import SAME_PROPOSAL, TwoStage
from edgealign.models.detector import CROP, VERIFIED_FACE
from edgealign_tools.train.detector.pool import HEIGHT, Pool, X, Y
from edgealign_tools.train.detector.views import View, anywhere, whole

KEPT = 40_000
SEARCHED_SIDE = 256
FROM_A_SEARCH = 5
# A face is in the way if its centre is within this many heights, and its height within this ratio.
NEAR, LIKE = 0.62, 2.7


def urgency(scores: np.ndarray) -> np.ndarray:
    """How often to draw a mistake that the verifier gave this score.

    One that it is certain of is likely to be a face with no label, so that is drawn less.
    """
    return np.minimum(np.minimum(scores, 0.25), 4 * (1 - scores)) + 0.004


class Mistakes(nn.Module):
    """The latest ones. They are buffers, so that a run resumes with those that it had."""

    table: Tensor  # the scene's number, then a face's five columns
    weights: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("table", torch.zeros(KEPT, 6))
        self.register_buffer("weights", torch.zeros(KEPT))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def clear(self) -> None:
        self.weights.zero_()
        self.count.zero_()

    def draw(self, count: int) -> tuple[Tensor, list[list[float]]]:
        """Rows, and what they hold. There are none until some have been collected."""
        totals = self.weights.cumsum(0)
        wanted = torch.rand(count if self.count else 0, device=totals.device) * totals[-1]
        rows = torch.searchsorted(totals, wanted).clamp(max=min(int(self.count), KEPT) - 1)
        return rows, self.table[rows].tolist()

    def rate(self, rows: Tensor, logits: Tensor) -> None:
        fresh = torch.from_numpy(urgency(logits.detach().sigmoid().cpu().numpy())).to(self.weights)
        self.weights[rows] = (self.weights[rows] + fresh) / 2

    def collect(self, search: TwoStage, pool: Pool, searches: int, random: Random) -> None:
        numbers = {id(held): number for number, held in enumerate(pool.scenes)}
        rows, crops = [], []
        for number in range(searches):
            if number % 2:
                view, width, height = whole(pool, SEARCHED_SIDE, random)
            else:
                view, width, height = anywhere(pool, SEARCHED_SIDE, random), SEARCHED_SIDE, SEARCHED_SIDE
            for x, y, size, roll in itertools.islice(
                _mistakes_in(search, view, width, height), FROM_A_SEARCH
            ):
                rows.append((numbers[id(view.held)], x, y, size, size, roll))
                crops.append(view.held.pyramid.view(x, y, size / VERIFIED_FACE, roll, (CROP, CROP)))
        if rows:
            logits = torch.from_numpy(search.judge(np.array(crops))[:, 0, 0, 0])
            places = (self.count + torch.arange(len(rows), device=self.count.device)) % KEPT
            self.table[places] = torch.tensor(rows).to(self.table)
            self.weights[places] = torch.from_numpy(urgency(logits.sigmoid().numpy())).to(self.weights)
            self.count += len(rows)


def _mistakes_in(search: TwoStage, view: View, width: int, height: int) -> Iterator[tuple[float, ...]]:
    """The centre, height and roll of each in its scene, worst first."""
    cos, sin = view.step * math.cos(view.roll_rad), view.step * math.sin(view.roll_rad)
    proposals = search.propose(Pyramid(view.render(width, height), 1.0), search.calibration.least_proposal)
    tried: list[Find] = []
    for find in proposals[: 8 * FROM_A_SEARCH]:
        if not find.is_on_any(tried, SAME_PROPOSAL):
            tried.append(find)
            dx, dy = (find.x - width / 2) * view.stretch, find.y - height / 2
            x, y, size = view.x + cos * dx - sin * dy, view.y + sin * dx + cos * dy, find.height * view.step
            if not _is_face(view.held.faces, view.held.learnable, x, y, size):
                yield x, y, size, view.roll_rad + view.stretch * find.roll_rad


def _is_face(faces: np.ndarray, learnable: np.ndarray, x: float, y: float, height: float) -> bool:
    """A region to ignore may be a crowd, so anything smaller within it counts."""
    heights = faces[:, HEIGHT]
    near = np.hypot(faces[:, X] - x, faces[:, Y] - y) < NEAR * np.maximum(heights, 0.8 * height)
    return bool((near & (height < LIKE * heights) & ((heights < LIKE * height) | ~learnable)).any())
