"""TOML files read into typed, validated settings: camera configs and training recipes."""

import difflib
import os
import re
import tomllib
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as schema

from edgealign.errors import InputError

T = TypeVar("T")

MAX_FILE_CHARACTERS = 2**20
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below", "multiple_of": "a multiple of"}
_PLAIN_TYPES = {schema.BoolType: "true or false", schema.DictType: "a table"}


class Settings(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """Base class of every table of settings."""


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARACTERS + 1)
        if len(text) > MAX_FILE_CHARACTERS:
            raise ValueError(f"it is larger than the limit for settings, {MAX_FILE_CHARACTERS >> 20} MB")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"cannot read {path}: it is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        hint = 'TOML wants key = value, with text in "quotes" and true or false in lower case'
        raise InputError(f"cannot read {path}: {error}; {hint}") from error
    except RecursionError as error:
        raise InputError(f"cannot read {path}: it is nested too deeply") from error
    except ValueError as error:
        raise InputError(f"cannot read {path}: {error}") from error


def parse_settings(table: dict[str, Any], kind: type[T], origin: object) -> T:
    """Validate `table` as `kind`. An error names `origin` (the file), the key and what is allowed."""
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{origin}: {_explain(error, table, schema.type_info(kind))}") from error


def _explain(error: msgspec.ValidationError, table: dict[str, Any], root: schema.Type) -> str:
    """Reword msgspec's `problem - at `$.path``. It quotes no value, since a value may be a password."""
    located = re.fullmatch(r"(.*) - at `\$\.?([^`]*)`", str(error), re.DOTALL)
    problem, key = located.groups() if located else (str(error), "")
    expected = _type_at(root, table, key)
    prefix = f"{key}." if key else ""
    named = re.fullmatch(r"Object (contains unknown|missing required) field `(.*)`", problem, re.DOTALL)
    if named and named[1] == "missing required":
        wanted = _describe(_type_at(root, table, prefix + named[2]))
        return f"`{prefix}{named[2]}` is missing; it must be {wanted}"
    if named and isinstance(expected, schema.StructType):
        allowed = [field.encode_name for field in expected.fields]
        guesses = difflib.get_close_matches(named[2].lower(), allowed, 1)
        guess = f" (did you mean `{guesses[0]}`?)" if guesses else ""
        return f"unknown key `{prefix}{named[2]}`{guess}; the keys allowed there are {', '.join(allowed)}"
    raised_by_the_table = error.__cause__ is not None
    if raised_by_the_table or not key or isinstance(expected, schema.AnyType):
        return f"in `{key}`: {problem}" if key else problem
    return f"`{key}` must be {_describe(expected)}"


def _type_at(kind: schema.Type, value: Any, key: str) -> schema.Type:
    """The type that belongs at a path such as `stages[0].cells`, or `AnyType` where that is unclear."""
    for step in re.findall(r"[^.\[\]]+", key):
        options, kind = _options(kind), schema.AnyType()
        tables = [option for option in options if isinstance(option, schema.StructType)]
        if isinstance(value, dict) and tables:
            if step == tables[0].tag_field:
                return schema.LiteralType(tuple(str(table.tag) for table in tables))
            fields = _tagged(tables, value).fields
            kind = next((field.type for field in fields if field.encode_name == step), kind)
            value = value.get(step)
        elif isinstance(value, list | tuple) and step.isdigit():
            for option in options:
                if isinstance(option, schema.CollectionType):
                    kind = option.item_type
                elif isinstance(option, schema.TupleType):
                    kind = option.item_types[int(step)]
            value = value[int(step)]
    tables = [option for option in _options(kind) if isinstance(option, schema.StructType)]
    return _tagged(tables, value) if tables and isinstance(value, dict) else kind


def _tagged(tables: list[schema.StructType], value: dict[str, Any]) -> schema.StructType:
    return next((table for table in tables if value.get(table.tag_field or "") == table.tag), tables[0])


def _options(kind: schema.Type) -> list[schema.Type]:
    """The types that a value may have. TOML cannot write `None`, so that one is left out."""
    if isinstance(kind, schema.Metadata):
        return _options(kind.type)
    if isinstance(kind, schema.UnionType):
        return [option for member in kind.types for option in _options(member)]
    return [] if isinstance(kind, schema.NoneType) else [kind]


def _describe(kind: schema.Type) -> str:
    return ", or ".join(dict.fromkeys(map(_describe_option, _options(kind))))


def _describe_option(kind: schema.Type) -> str:
    if isinstance(kind, schema.IntType | schema.FloatType):
        bounds = [
            f"{words} {at}" for name, words in _BOUNDS.items() if (at := getattr(kind, name)) is not None
        ]
        noun = "a whole number" if isinstance(kind, schema.IntType) else "a number"
        return f"{noun}, {' and '.join(bounds)}" if bounds else noun
    if isinstance(kind, schema.StrType):
        pattern = f" that matches {kind.pattern}" if kind.pattern else ""
        return f"text in quotes{_length(kind, 'characters')}{pattern}"
    if isinstance(kind, schema.LiteralType | schema.EnumType):
        values = kind.values if isinstance(kind, schema.LiteralType) else tuple(kind.cls)
        return "one of " + ", ".join(msgspec.json.encode(value).decode() for value in values)
    if isinstance(kind, schema.CollectionType):
        return f"a list{_length(kind, 'items')}, each item {_describe(kind.item_type)}"
    if isinstance(kind, schema.TupleType):
        items = "; ".join(dict.fromkeys(map(_describe, kind.item_types)))
        return f"a list of {len(kind.item_types)} items: {items}"
    if isinstance(kind, schema.StructType):
        return f"a table, which may have the keys {', '.join(field.encode_name for field in kind.fields)}"
    return _PLAIN_TYPES.get(type(kind), "given")


def _length(kind: schema.StrType | schema.CollectionType, unit: str) -> str:
    limits = (("at least", kind.min_length), ("at most", kind.max_length))
    given = [f"{words} {limit}" for words, limit in limits if limit is not None]
    return f" with {' and '.join(given)} {unit}" if given else ""
