"""The expert for turned heads, on copies of `fast` whose answers are known."""

import numpy as np
import pytest
import safetensors

from edgealign import Aligner, ModelError
from edgealign.backends import BACKENDS
from edgealign.models.container import Container, read_container, write_container
from edgealign.selftest import self_test
from edgealign.sources.demo import PORTRAIT_BOX, portrait

GREY = portrait()[:256, :320, 1].copy()


def model(turn_deg=None, **changes):
    """`fast`'s frontal cascade. With `turn_deg`, every face has about that turn, and the expert is a copy."""
    fast = read_container("fast")
    layout = fast.header["stages"][0] | {
        "second_look": False,
        "turned": [],
        "turned_deg": 35,
        "activation_bits": 16,
    }
    arrays = {name: a for name, a in fast.arrays.items() if name.startswith("0.") and "turn" not in name}
    if turn_deg is not None:
        layers = layout["views"][-1]["layers"]
        layout |= {"turned": layers, "turned_deg": 35}
        for t in range(len(layers)):
            own = f"0.{sum(len(view['layers']) for view in layout['views'][:-1]) + t}."
            arrays |= {k.replace(own, f"0.turned.{t}."): v for k, v in arrays.items() if k.startswith(own)}
        mean = arrays["0.mean_shape"]
        arrays["0.turn"] = mean * np.float32(turn_deg / np.square(mean).sum())
    header = {"scheme": fast.header["scheme"], "stages": [layout | changes], "origin": [{}]}
    return Container("aligner", header, arrays)


@pytest.fixture(scope="module")
def plain():
    return Aligner(model())


@pytest.fixture(scope="module")
def settled(plain):
    fit = plain.fit_box(GREY, PORTRAIT_BOX)
    for _ in range(3):
        fit = plain.fit_shape(GREY, fit.points)
    return fit


@pytest.mark.parametrize(("turn_deg", "expert"), [(0, 0), (-30, 0), (30, 0), (40, 1), (-40, -1)])
def test_the_turn_picks_the_expert(turn_deg, expert, settled):
    aligner = Aligner(model(turn_deg))
    assert aligner.fit_box(GREY, PORTRAIT_BOX).expert == expert
    assert aligner.fit_shape(GREY, settled.points).expert == expert


def test_the_expert_runs_its_own_weights(plain, settled):
    container = model(60)
    last = len(container.header["stages"][0]["turned"]) - 1
    bias = container.arrays[name := f"0.turned.{last}.output.bias"].copy()
    expected = plain.fit_shape(GREY, settled.points)
    np.testing.assert_array_equal(Aligner(container).fit_shape(GREY, settled.points).points, expected.points)
    bias[-1] -= 100
    container.arrays[name] = bias
    assert Aligner(container).fit_shape(GREY, settled.points).confidence < 0.01 < expected.confidence


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_head_turned_the_other_way_is_fitted_as_in_a_mirror(backend, plain, settled):
    twins, flip = list(plain.scheme.mirror), lambda points: points[twins] * (-1, 1) + (319, 0)
    covered = GREY.copy()
    covered[:, : int(settled.points[36, 0])] = 0
    fit = Aligner(model(-60), backend).fit_shape(covered, settled.points)
    in_mirror = plain.fit_shape(covered[:, ::-1], flip(settled.points))
    assert np.abs(fit.points - plain.fit_shape(covered, settled.points).points).max() > 0.5
    np.testing.assert_allclose(fit.points, flip(in_mirror.points), atol=0.25)
    np.testing.assert_allclose(fit.point_confidence, in_mirror.point_confidence[twins], atol=0.03)


@pytest.mark.parametrize(
    ("turn_deg", "before", "after"),
    [(33, 1, 1), (37, 0, 0), (-33, -1, -1), (-37, 0, 0), (25, 1, 0), (45, 0, 1), (-45, 1, -1)],
)
def test_a_tracked_face_keeps_its_expert_near_the_border_and_no_further(turn_deg, before, after, settled):
    fit = Aligner(model(turn_deg)).fit_shape(GREY, settled.points, settled._replace(expert=before))
    assert fit.expert == after


def test_activations_of_7_bits_hardly_move_the_points(plain, settled):
    fits = [each.fit_shape(GREY, settled.points) for each in (plain, Aligner(model(activation_bits=7)))]
    assert 0 < np.linalg.norm(fits[0].points - fits[1].points, axis=1).mean() < 0.002 * settled.square.side


def one_layer(**settings):
    return {"turned": [], "views": [{"size": 32, "span": 0.8, "layers": [{"cell_px": 3, **settings}]}]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"turned": [{"cell_px": 3}]}, "as many layers"),
        (one_layer(points=[1, 1]), "each point once"),
        (one_layer(points=[1, 68]), "scheme lacks"),
    ],
)
def test_a_layout_that_cannot_run_is_refused(changes, message):
    with pytest.raises(ModelError, match=message):
        Aligner(model(0, **changes))


def test_only_a_model_that_uses_something_new_needs_format_2(tmp_path):
    last = model().header["stages"][0]["views"][-1]
    plain = model(views=[last | {"layers": last["layers"][-1:]}])
    layer = f"0.{len(Aligner(model()).step_names) - 1}."
    plain.arrays.update({k.replace(layer, "0.0."): v for k, v in plain.arrays.items() if k.startswith(layer)})
    coarse = Container(
        "aligner",
        plain.header | {"stages": [plain.header["stages"][0] | {"activation_bits": 7}]},
        plain.arrays,
    )
    for container, version in ((plain, "1"), (coarse, "2"), (model(), "2")):
        write_container(tmp_path / "model", container)
        with safetensors.safe_open(tmp_path / "model", "np") as file:
            assert file.metadata()["edgealign_format"] == version
            for key in ('"activation_bits"', '"points"'):
                assert (key in file.metadata()["header"]) == (version == "2")
        fits = (Aligner(each).fit_box(GREY, PORTRAIT_BOX) for each in (container, tmp_path / "model"))
        np.testing.assert_array_equal(*(fit.points for fit in fits))


def test_the_self_test_reaches_the_turned_expert(tmp_path):
    from edgealign_tools.export.aligner import with_self_test

    container, bias = with_self_test(model(0)), "0.turned.0.output.bias"
    write_container(tmp_path / "model", container)
    assert self_test(tmp_path / "model") < 0.1
    container.arrays[bias] = container.arrays[bias] + 0.2
    write_container(tmp_path / "model", container)
    with pytest.raises(ModelError, match="fails its self-test"):
        self_test(tmp_path / "model")
