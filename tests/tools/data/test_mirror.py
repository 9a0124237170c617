import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgealign.errors import InputError
from edgealign.models.scheme import load_scheme
from edgealign_tools.data import read_set
from edgealign_tools.data.mirror import derive_mirror

# Eye corners, nose, mouth corners and chin.
SHAPE = np.array([[-45, 0], [-15, 0], [15, 0], [45, 0], [0, 35], [-25, 60], [25, 60], [0, 100]])
TWINS = np.array([3, 2, 1, 0, 4, 6, 5, 7])


@given(seed=st.integers(0, 999), lean=st.floats(-35, 35), scale=st.floats(0.01, 100))
def test_pairs_survive_order_lean_scale_and_noise(seed, lean, scale):
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(SHAPE))
    noisy = (SHAPE + rng.normal(0, 0.7, SHAPE.shape)) @ [1, 1j]
    turned = (noisy * np.exp(1j * np.radians(lean)) + 300)[order] * scale
    twins = derive_mirror(np.column_stack([turned.real, turned.imag]))
    assert order[list(twins)].tolist() == TWINS[order].tolist()


@pytest.mark.parametrize(
    ("shape", "twins"),
    [
        ([[0, 0], [9, 0.2]], (1, 0)),
        ([[0, 0], [9, 0], [0, 9], [9, 9]], (1, 0, 3, 2)),
        ([[0, 0], [0, 5], [0, 9]], (0, 1, 2)),
    ],
)
def test_the_axis_is_the_upright_one(shape, twins):
    assert derive_mirror(np.array(shape)) == twins


def test_a_lopsided_or_incomplete_shape_is_refused():
    with pytest.raises(InputError, match="not symmetric"):
        derive_mirror(SHAPE[1:])
    with pytest.raises(InputError, match="point 8 is labelled on no face"):
        derive_mirror(np.vstack([SHAPE, [np.nan, np.nan]]))


@pytest.mark.parametrize(("name", "scheme"), [("300w", "ibug68"), ("helen194", "helen194")])
def test_real_mean_shapes_give_the_known_pairs(shared_data, name, scheme):
    shapes = np.array([picture.faces[0].points for picture in read_set(name, shared_data)])
    assert derive_mirror(shapes.mean(axis=0)) == load_scheme(scheme).mirror
