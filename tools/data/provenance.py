"""Opening what a model learns from, and keeping the list of it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from edgealign.errors import InputError
from edgealign.files import replacing
from edgealign.models.container import Container, read_container, shipped_names
from edgealign.models.provenance import TRAINING_SETS, Source, merged, sources_of
from edgealign.models.scheme import BUILT_IN_FOLDER, Scheme, built_in_schemes, load_scheme
from edgealign.settings import Settings, parse_settings, read_toml
from edgealign_tools.data.check import check_set
from edgealign_tools.data.face_boxes import DETECTOR, with_face_boxes
from edgealign_tools.data.labels import LabelledPicture
from edgealign_tools.data.public import PUBLIC_SETS, TEST_SETS, public_sets_holding
from edgealign_tools.data.sets import read_pictures, read_set

TERMS_FILE = "terms.toml"


class Terms(Settings, frozen=True):
    """What a user states about the labels and pictures in a folder."""

    terms: str
    open: bool = False
    credit: str = ""
    labelled_by: tuple[str, ...] = ()  # the models that made or started the labels


@dataclass
class Inputs:
    """Each method takes a name as a recipe gives it, and adds what it opens to `sources`."""

    data: Path | None = None  # holds the public sets
    base: Path = Path()  # relative paths start here, or else in `data`
    open_only: bool = field(default=False, kw_only=True)
    sources: list[Source] = field(default_factory=list, kw_only=True)

    def read(self, name: str, face_boxes: bool = False) -> list[LabelledPicture]:
        """A labelled set. With `face_boxes`, a user's boxes that fit only part of a face are grown."""
        source = self.source(name)
        if isinstance(source, str):
            return read_set(source, self.data)
        if (source / "heads.npz").is_file():
            return read_set(source)
        pictures = self._with_public_terms(check_set(source, self.data, self.sheet_path(source)))
        if face_boxes and (boxed := with_face_boxes(pictures)) is not pictures:
            self.model(DETECTOR, role="teacher")
            return boxed
        return pictures

    def backgrounds(self, name: str) -> list[LabelledPicture]:
        """A public set, a file of labels, or a folder whose pictures are taken to hold no face."""
        source = self.source(name)
        if isinstance(source, Path):
            return self._with_public_terms(
                read_set(source) if source.suffix == ".json" else read_pictures(source)
            )
        return read_set(source, self.data)

    def source(self, name: str) -> str | Path:
        """A public set's name, or the path of any other set."""
        if name in TEST_SETS:
            raise InputError(f"{name} is a test set: it may neither train a model nor choose a checkpoint")
        if name in PUBLIC_SETS and (self.data is not None or not (self.base / name).exists()):
            self.add(TRAINING_SETS[name])
            return name
        return self.file(name, "set").absolute() if name in PUBLIC_SETS else self.file(name, "set")

    def file(self, name: str | Path, role: str = "labels") -> Path:
        """The path of a file or folder, such as model-labelled points, that `write_sources` described."""
        path = self.locate(name)
        if not path.exists():
            raise InputError(f"there is no file or folder at {path}")
        self._inherit(role, str(name), path)
        return path

    def model(self, name: str, kind: str | None = None, role: str = "model") -> Container:
        """A shipped model or a model file: a parent, or with `role="teacher"` one that labels."""
        model = read_container(self.locate_model(name), kind)
        self.add_derived(role, name, sources_of(model))
        return model

    def scheme(self, name: str) -> Scheme:
        """A built-in scheme or a TOML file. Its 3-D shape, if it has one, is a source."""
        path = BUILT_IN_FOLDER / f"{name}.toml" if name in built_in_schemes() else self.locate(name)
        scheme = load_scheme(path)
        if scheme.shape_3d:
            self._inherit("shape", name, path)
        return scheme

    def add(self, *sources: Source) -> None:
        """Record sources that have no file of their own here, such as `MEDIAPIPE`."""
        if self.open_only and (closed := next((source for source in sources if not source.open), None)):
            advice = (
                f"; state them in a {TERMS_FILE} beside it"
                if closed == Source(closed.role, closed.name)
                else ""
            )
            raise InputError(
                f"the recipe has `open = true`, but the terms of the {closed.role} {closed.name} "
                f"are not open: {closed.terms}{advice}"
            )
        self.sources = merged([*self.sources, *map(_without_folder, sources)])

    def add_derived(self, role: str, name: str, sources: list[Source]) -> None:
        """Record something that was made from `sources`, and those too."""
        closed = ", ".join([_short(source.name) for source in sources if not source.open][:3])
        terms = f"those of its sources, such as {closed}" if closed else "those of its sources"
        self.add(Source(role, name, terms, not closed), *sources)

    def write_sources(self, made: Path) -> None:
        """Store `sources` beside the file, or inside the folder, that was made from them."""
        write_sources(made, self.sources)

    def locate(self, name: str | Path) -> Path:
        path = Path(os.path.expanduser(name))
        places = [self.base / path] + ([self.data / path] if self.data else [])
        return next(filter(os.path.exists, places), places[0])

    def locate_model(self, name: str) -> str | Path:
        return name if name in shipped_names() else self.locate(name)

    def sheet_path(self, labels: Path) -> Path | None:
        """Where a user's set has its contact sheet drawn, if anywhere."""
        return None

    def _with_public_terms(self, pictures: list[LabelledPicture]) -> list[LabelledPicture]:
        """A user's own list of a public set's pictures does not change that set's terms."""
        for name in public_sets_holding((p.path for p in pictures), self.data) if self.data else ():
            self.source(name)
        return pictures

    def _inherit(self, role: str, name: str, path: Path) -> None:
        recorded, stated = sources_path(path), (path if path.is_dir() else path.parent) / TERMS_FILE
        if recorded.is_file():
            self.add_derived(role, name, _read_sources(recorded))
        elif stated.is_file():
            terms = parse_settings(read_toml(stated), Terms, stated)
            self.add(Source(role, name, terms.terms, terms.open, terms.credit))
            for model in terms.labelled_by:
                self.model(model if model in shipped_names() else str(stated.parent / model), role="teacher")
        else:
            self.add(Source(role, name))


def _without_folder(source: Source) -> Source:
    """A model file is passed on, and must not tell where things lay on its maker's disk."""
    return msgspec.structs.replace(source, name=_short(source.name))


def _short(name: str) -> str:
    return Path(name).name if os.path.isabs(name) else name


def sources_path(made: Path) -> Path:
    return made / "sources.json" if made.is_dir() else made.with_suffix(".sources.json")


def write_sources(made: Path, sources: Iterable[Source]) -> None:
    with replacing(sources_path(made)) as scratch:
        scratch.write_bytes(msgspec.json.format(msgspec.json.encode(merged(sources))) + b"\n")


def _read_sources(path: Path) -> list[Source]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=list[Source]) or [Source("set", "unknown")]
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged: {error}") from error
