"""TOML files read into typed, validated settings: camera configs and training recipes."""

import os
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from edgealign.errors import InputError

T = TypeVar("T")


class Settings(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """Base class of every table of settings."""


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def parse_settings(table: dict[str, Any], kind: type[T], origin: object) -> T:
    """Validate `table` as `kind`. Errors name `origin`, the file that it came from."""
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{origin}: {error}") from error
