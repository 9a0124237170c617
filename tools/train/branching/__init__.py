"""Training the branching paper's first three steps. The fourth, its CNN, is a `refiner` recipe."""

from edgealign_tools.train.branching.run import Recipe, run

__all__ = ["Recipe", "run"]
