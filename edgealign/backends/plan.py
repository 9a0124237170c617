"""A cascade's crops and layers as the table that its kernels read."""

from collections.abc import Sequence

import numpy as np

from edgealign.kernels.cascade import LAYER, Net
from edgealign.kernels.dense import LANES
from edgealign.models.layout import Layer, View, layer_sizes


def padded(count: int, multiple: int = LANES) -> int:
    return -(-count // multiple) * multiple


def _make_plan(views: Sequence[View], point_count: int, turned: Sequence[Layer]) -> np.ndarray:
    """A row for each layer of each view, and then for each `turned` layer of the last view."""
    steps = [(view, layer, index) for view in views for index, layer in enumerate(view.layers)]
    rows = [*steps, *((views[-1], layer, index) for index, layer in enumerate(turned))]
    plan, weights_at, factors_at, points_at = np.zeros(len(rows), LAYER), 0, 0, point_count
    for t, (view, layer, index) in enumerate(rows):
        step = t if t < len(steps) else t - len(turned)
        sizes = layer_sizes(view, layer, point_count, step == len(steps) - 1)
        projected, hidden, outputs = sizes.groups * layer.kept, padded(layer.hidden), padded(sizes.outputs)
        row = {
            **sizes._asdict(),
            **{name: getattr(view, name) for name in ("size", "span", "blur")},
            **{name: getattr(layer, name) for name in ("hog_bins", "cell_px", "kept")},
            "step": step,
            "opens_view": index == 0,
            "follows_shape": view.follows_shape and t > 0,
            "rough": view.size < views[-1].size,
            "is_last": step == len(steps) - 1,
            "turned_row": t + len(turned) if len(steps) - len(turned) <= t < len(steps) else 0,
            "cells": 2 if layer.hog_bins else layer.cells,
            "hidden": hidden,
            "outputs": outputs,
            "weights_at": weights_at,
            "factors_at": factors_at,
            "points_at": points_at if layer.points else 0,
        }
        plan[t] = tuple(row[name] for name in LAYER.names or ())
        weights_at += projected * sizes.values + sizes.inputs * hidden + (hidden or sizes.inputs) * outputs
        factors_at += 2 * (projected + hidden + outputs)
        points_at += len(layer.points)
    return plan


def make_net(
    views: Sequence[View], mean_shape: np.ndarray, shape_in_box: np.ndarray, turned: Sequence[Layer] = ()
) -> Net:
    """The caller adds what chooses the `turned` expert."""
    plan, layers = _make_plan(views, len(mean_shape), turned), [n for view in views for n in view.layers]
    read = np.array([*range(len(mean_shape)), *(p for n in (*layers, *turned) for p in n.points)], np.uint32)
    low, high = shape_in_box.min(0), shape_in_box.max(0)
    x, y = ((low + high) / 2).tolist()
    usual = x, y, max(float((high - low).max()), 1e-3)
    return Net(plan, read, mean_shape.flatten(), np.zeros(0, np.float32), np.zeros(0, np.int32), 0.0, usual)
