import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgealign.kernels.contrast import even_contrast


def by_formula(grey, shaded):
    def around(values):
        return cv2.blur(values, (8, 8), borderType=cv2.BORDER_REPLICATE)

    logarithms = 128 * np.log2(1 + grey / 3)
    differences = logarithms - around(logarithms)
    levels = 20 * differences / (around(np.abs(differences)) + 9)
    if shaded:
        middle = logarithms[tuple(slice(int(0.3 * n), n - int(0.3 * n)) for n in grey.shape)]
        shading = (logarithms - middle.mean()) / (np.abs(middle - middle.mean()).mean() + 9)
        levels = 0.6 * levels + (7.7 * shading).clip(-29, 29)
    return (64 + levels).clip(0, 127)


@given(
    st.integers(1, 3), st.integers(1, 40), st.integers(1, 70), st.sampled_from([1, 20, 256]), st.booleans()
)
def test_it_follows_the_formula_at_any_size(count, height, width, levels, shaded):
    greys = np.random.default_rng(0).integers(0, levels, (count, height, width), np.uint8)
    np.testing.assert_allclose(even_contrast(greys, shaded), [by_formula(g, shaded) for g in greys], atol=2.5)


def test_a_dark_copy_beside_a_bright_window_looks_the_same():
    grey = cv2.resize(np.random.default_rng(0).integers(40, 256, (12, 12), np.uint8), (48, 48))
    backlit = np.hstack([grey // 8, np.full_like(grey, 250)])
    plain, dark = (even_contrast(picture[None])[0, :, :40].ravel() for picture in (grey, backlit))
    assert np.corrcoef(plain, dark)[0, 1] > 0.97
    assert dark.std() > 0.85 * plain.std()
