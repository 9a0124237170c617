"""Which faces each node of the tree learns from: two overlapping halves of its parent's (section 3.3)."""

import torch
from sklearn.decomposition import PCA
from torch import Tensor


class Partition:
    """A node's faces are split along the way in which their true shapes differ most: at first, yaw."""

    def __init__(self, unit_shapes: Tensor, depth: int, overlap: float) -> None:
        self._splits: list[tuple[Tensor, Tensor]] = []
        for level in range(depth):
            directions, cuts = [], []
            for members in self.members(unit_shapes, level).T:
                shapes = unit_shapes[members].flatten(1)
                direction = torch.tensor(PCA(1, svd_solver="full").fit(shapes.numpy()).components_[0])
                directions.append(direction)
                cuts.append((shapes @ direction).quantile(torch.tensor([0.5 - overlap, 0.5, 0.5 + overlap])))
            self._splits.append((torch.stack(directions, 1), torch.stack(cuts, 1)))

    def members(self, unit_shapes: Tensor, depth: int) -> Tensor:
        """`(N, nodes)`: whether each face belongs to each node, `depth` branchings from the root."""
        members = torch.ones(len(unit_shapes), 1, dtype=torch.bool)
        for directions, (low, _, high) in self._splits[:depth]:
            along = unit_shapes.flatten(1) @ directions
            members = torch.stack([members & (along <= high), members & (along >= low)], 2).flatten(1)
        return members

    def goes_right(self, unit_shapes: Tensor, depth: int) -> Tensor:
        """`(N, nodes)`: what each node's gate should say."""
        directions, (_, middle, _) = self._splits[depth]
        return unit_shapes.flatten(1) @ directions > middle
