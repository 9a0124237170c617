"""A cascade's layout as the table that its kernels read."""

import numpy as np

from edgealign.kernels.cascade import LAYER
from edgealign.kernels.dense import LANES
from edgealign.models.layout import CascadeLayout


def padded(count: int, multiple: int = LANES) -> int:
    return -(-count // multiple) * multiple


def make_plan(layout: CascadeLayout, point_count: int) -> np.ndarray:
    plan = np.zeros(len(layout.layers()), LAYER)
    opens = [index == 0 for view in layout.views for index in range(len(view.layers))]
    weights_at = factors_at = 0
    for t, ((view, layer), sizes) in enumerate(zip(layout.layers(), layout.sizes(point_count), strict=True)):
        projected, hidden, outputs = sizes.groups * layer.kept, padded(layer.hidden), padded(sizes.outputs)
        row = {
            **sizes._asdict(),
            **{name: getattr(view, name) for name in ("size", "span", "blur")},
            **{name: getattr(layer, name) for name in ("hog_bins", "cell_px", "kept")},
            "opens_view": opens[t],
            "follows_shape": view.follows_shape and t > 0,
            "cells": 2 if layer.hog_bins else layer.cells,
            "hidden": hidden,
            "outputs": outputs,
            "weights_at": weights_at,
            "factors_at": factors_at,
        }
        plan[t] = tuple(row[name] for name in LAYER.names or ())
        weights_at += projected * sizes.values + sizes.inputs * hidden + (hidden or sizes.inputs) * outputs
        factors_at += 2 * (projected + hidden + outputs)
    return plan
