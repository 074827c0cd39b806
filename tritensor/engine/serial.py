"""Calls and operations as text, which is the same in every process.

The text is JSON. A list is a tuple, and any other value that JSON lacks is an object with one
member, whose name says what it is. A user's function is named by where it can be imported, and by
the digest of its content.
"""

import dataclasses
import functools
import json
import pkgutil
import uuid
from typing import Any

import torch

from tritensor.compat.triton_internals import FUNCTION_TYPES
from tritensor.core import dtypes
from tritensor.core.scalars import ExactFloat
from tritensor.core.version import VERSION
from tritensor.jit import pinning

# Never evicted, since a compiled graph may use its text at any later time.
_written: dict[str, Any] = {}
_tokens: dict[int, str] = {}


def dumps(value: Any) -> str:
    return json.dumps([VERSION, _encode(value)], separators=(",", ":"))


@functools.lru_cache(4096)
def loads(text: str) -> Any:
    version, tree = json.loads(text)
    if version != VERSION:
        raise RuntimeError(
            f"this graph was traced with tritensor {version}, but this is {VERSION}: trace it again"
        )
    return _decode(tree)


def _encode(value: Any) -> Any:
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return {"float": value.hex()}
    if isinstance(value, torch.dtype):
        return {"dtype": dtypes.name(value)}
    if type(value) is tuple:
        return [*map(_encode, value)]
    if isinstance(value, FUNCTION_TYPES) and (origin := pinning.origin_of(value)):
        _written[origin.digest] = value
        return {"function": origin}
    if isinstance(value, FUNCTION_TYPES):
        return {"name": _name_of(value.fn)}
    if _is_ours(value) and hasattr(value, "__qualname__"):
        return {"name": _name_of(value)}
    if _is_ours(value):
        return {"record": [_name_of(type(value)), {k: _encode(v) for k, v in _fields(value)}]}
    # An optimiser of einsum paths, say. Its token is new, so no disk cache takes it for another.
    token = _tokens.setdefault(id(value), uuid.uuid4().hex)
    _written[token] = value
    return {"object": token}


def _fields(record: Any) -> list[tuple[str, Any]]:
    if isinstance(record, tuple):
        return [*record._asdict().items()]  # type: ignore[attr-defined]
    return [(f.name, getattr(record, f.name)) for f in dataclasses.fields(record) if f.init]


def _is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("tritensor.")


def _name_of(value: Any) -> str:
    return f"{value.__module__.removeprefix('tritensor.')}:{value.__qualname__}"


def _decode(tree: Any) -> Any:
    match tree:
        case list():
            return tuple(map(_decode, tree))
        case {"float": text}:
            return ExactFloat.fromhex(text)
        case {"dtype": name}:
            return getattr(torch, name)
        case {"name": name}:
            return _find_ours(name)
        case {"record": [name, fields]}:
            return _find_ours(name)(**{k: _decode(v) for k, v in fields.items()})
        case {"function": origin}:
            return _function(pinning.Origin(*origin))
        case {"object": token} if token in _written:
            return _written[token]
        case {"object": _}:
            raise RuntimeError("this graph holds an object of the process that traced it")
    return tree


def _find_ours(name: str) -> Any:
    value = pkgutil.resolve_name(f"tritensor.{name}")
    if not _is_ours(getattr(value, "fn", value)):
        raise RuntimeError(f"this graph names {name}, which is not tritensor's")
    return value


def _function(origin: pinning.Origin) -> Any:
    if known := pinning.find(origin.digest):
        return known
    name = f"{origin.module}:{origin.name}"
    try:
        function = pinning.pinned(pkgutil.resolve_name(name))
    except (ImportError, AttributeError, ValueError) as error:
        raise RuntimeError(
            f"this graph calls the function {name}, which cannot be imported: define it at the "
            "top level of a module, and trace the graph again"
        ) from error
    if function is not pinning.find(origin.digest):
        raise RuntimeError(
            f"the function {name}, or a constant that it reads, has changed since this graph was "
            "traced: trace it again"
        )
    return function
