import contextlib
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Meta, field

from edgealign.errors import InputError
from edgealign.settings import Settings, parse_settings, read_toml


class Layer(Settings, frozen=True):
    cells: Annotated[int, Meta(ge=1, le=4)]
    kind: Literal["hog", "sift"] = "sift"

    def __post_init__(self):
        if self.kind == "hog" and self.cells != 2:
            raise InputError("a hog layer has 2 cells")


class Adam(Settings, frozen=True, tag="adam", tag_field="kind"):
    rate: Annotated[float, Meta(gt=0)] = 0.1


class Sgd(Settings, frozen=True, tag="sgd", tag_field="kind"):
    nesterov: bool = False


class Recipe(Settings, frozen=True):
    name: str | None = None
    size: tuple[int, int] = (1, 1)
    layers: list[Layer] = field(default_factory=list)
    optimiser: Adam | Sgd | None = None


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            {"nam": 1},
            "unknown key `nam` (did you mean `name`?); the keys allowed there are name, size, layers,",
        ),
        ({"name": 1}, "`name` must be text in quotes"),
        ({"size": [1]}, "`size` must be a list of 2 items: a whole number"),
        ({"size": [1, "2"]}, "`size[1]` must be a whole number"),
        ({"layers": 3}, "`layers` must be a list, each item a table, which may have the keys cells, kind"),
        (
            {"layers": [{}]},
            "`layers[0].cells` is missing; it must be a whole number, at least 1 and at most 4",
        ),
        (
            {"layers": [{"cells": 1}, {"cells": 5}]},
            "`layers[1].cells` must be a whole number, at least 1 and",
        ),
        (
            {"layers": [{"cells": 1, "x": 0}]},
            "unknown key `layers[0].x`; the keys allowed there are cells, kind",
        ),
        ({"layers": [{"cells": 1, "kind": "HOG"}]}, '`layers[0].kind` must be one of "hog", "sift"'),
        ({"layers": [{"cells": 1, "kind": "hog"}]}, "in `layers[0]`: a hog layer has 2 cells"),
        ({"optimiser": {"kind": "lion"}}, '`optimiser.kind` must be one of "adam", "sgd"'),
        ({"optimiser": {"kind": "adam", "rate": float("nan")}}, "`optimiser.rate` must be a number, above 0"),
        ({"optimiser": {"kind": "sgd", "nesterov": "yes"}}, "`optimiser.nesterov` must be true or false"),
        ({"optimiser": {"kind": "sgd", "rate": 1}}, "`optimiser.rate`; the keys allowed there are nesterov"),
    ],
)
def test_an_error_names_the_file_the_key_and_what_is_allowed(table, message):
    with pytest.raises(InputError, match=r"^recipe\.toml: ") as caught:
        parse_settings(table, Recipe, "recipe.toml")
    assert message in str(caught.value)


KEYS = st.sampled_from(["name", "size", "layers", "optimiser", "cells", "kind", "rate"]) | st.text(
    "`$.[]0 -at"
)
VALUES = st.recursive(
    st.integers() | st.floats() | st.booleans() | st.sampled_from(["adam", "sgd", "hog"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_table_is_taken_or_refused_with_an_input_error(table):
    with contextlib.suppress(InputError):
        assert isinstance(parse_settings(table, Recipe, "recipe.toml"), Recipe)


def test_a_file_from_windows_reads_the_same(tmp_path):
    (tmp_path / "a.toml").write_bytes(b'\xef\xbb\xbf# title\r\n\r\nname = "caf\xc3\xa9"\r\n')
    assert read_toml(tmp_path / "a.toml") == {"name": "café"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"name = fast", "line 1"),
        ("name = 'a'".encode("utf-16"), "save it as UTF-8"),
        (b"a = " + b"[" * 50_000, "nested too deeply"),
        (b"#" * 2**21, "larger than the limit"),
    ],
    ids=["missing", "no quotes", "utf-16", "nested", "huge"],
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(InputError, match=f"a.toml: .*{cause}"):
        read_toml(tmp_path / "a.toml")
