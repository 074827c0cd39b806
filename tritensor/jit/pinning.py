"""Pins a user's function, or reducer, to what it means at the moment of a call.

Triton tells functions apart by name, and reads their globals only once. A pinned copy has the
constants and helpers that the original reads now, and a digest of all that in its name. Equal
contents give the same copy, so every cache further on can compare functions by identity.
"""

import ast
import dataclasses
import functools
import hashlib
import inspect
import weakref
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch.utils.weak import WeakIdKeyDictionary

from tritensor.compat import triton_internals
from tritensor.compat.triton_internals import FUNCTION_TYPES

_ABSENT = object()


class HoldsFunctions:
    """Base of the dataclasses that users make from their functions."""


class Origin(NamedTuple):
    """Where a pinned function came from, and what it meant."""

    module: str
    name: str
    digest: str


class _Pin(NamedTuple):
    copy: Any
    reads: list[tuple[Callable[[], Any], Any]]
    """How each value that went into the copy was read, and what that gave."""


_pins = WeakIdKeyDictionary()
_origins = WeakIdKeyDictionary()
_by_digest: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def pinned[T](original: T) -> T:
    """Anything but a `@triton.jit` function or a holder of such is returned as it is."""
    if not isinstance(original, (HoldsFunctions, *FUNCTION_TYPES)) or original in _origins:
        return original
    pin = _pins.get(original)
    if pin is None or any(read() is not value for read, value in pin.reads):
        snapshot = _Snapshot()
        pin = _pins[original] = _Pin(snapshot.of_root(original), snapshot.reads)
    return pin.copy


def origin_of(function: Any) -> Origin | None:
    """None unless the function is a pinned copy."""
    return _origins.get(function)


def find(digest: str) -> Any:
    """The pinned function with this digest, if the process has one."""
    return _by_digest.get(digest)


class _Snapshot:
    def __init__(self) -> None:
        self.reads: list[tuple[Callable[[], Any], Any]] = []
        self._text: list[str] = []
        self._functions: dict[int, Any] = {}
        self._owners: list[Any] = []
        """The objects whose attributes are being read, which may refer to each other."""

    def of_root(self, root: Any) -> Any:
        if isinstance(root, HoldsFunctions):
            fields = {k: v for k, v in vars(root).items() if isinstance(v, FUNCTION_TYPES)}
            copies = {name: self.of_root(function) for name, function in fields.items()}
            return dataclasses.replace(root, **copies)  # type: ignore[type-var]
        self._text, self._functions = [], {}
        function = self._of(root, frozenset())
        digest = hashlib.sha256(repr(self._text).encode()).hexdigest()[:20]
        for number, each in enumerate(self._functions.values()):
            triton_internals.rename(each, f"{digest}_{number}")
        _origins[function] = Origin(root.fn.__module__, root.fn.__qualname__, digest)
        return _by_digest.setdefault(digest, function)

    def _read(self, attributes: frozenset[str], read: Callable[..., Any], *arguments: Any) -> Any:
        value = read(*arguments)
        if not inspect.ismethod(value) and not inspect.isbuiltin(value):  # New at every read.
            self.reads.append((functools.partial(read, *arguments), value))
        return self._of(value, attributes)

    def _of(self, value: Any, attributes: frozenset[str]) -> Any:
        """A copy of a value. `attributes` are those that the function at hand names."""
        self._text.append(type(value).__name__)
        if isinstance(value, tl.constexpr):
            return tl.constexpr(self._read(attributes, getattr, value, "value"))
        if value is _ABSENT:
            return value
        if _is_tritons(value):
            self._text.append(getattr(value, "__name__", None) or repr(value))
            return value
        if isinstance(value, FUNCTION_TYPES):
            return self._of_function(value)
        if isinstance(value, (tuple, list, dict)):
            return self._of_container(value, attributes)
        if isinstance(value, (np.ndarray, torch.Tensor)):
            self._read(attributes, type(value).tolist, value)  # A new list, so always read again.
            return value
        self._text.append(value.__name__ if isinstance(value, ModuleType) else repr(value))
        if hasattr(value, "__dict__") and not any(value is owner for owner in self._owners):
            return self._of_object(value, attributes)
        return value

    def _of_object(self, value: Any, attributes: frozenset[str]) -> Any:
        """A module is copied, for the functions in it. Any other object is only watched."""
        names = {name for name in attributes if hasattr(value, name)}
        if not isinstance(value, ModuleType):  # It may be handed to a helper, which reads others.
            names |= {name for name in vars(value) if not name.startswith("_")}
        self._text += sorted(names)
        self._owners.append(value)
        members = {name: self._read(attributes, getattr, value, name) for name in sorted(names)}
        self._owners.pop()
        if isinstance(value, ModuleType):
            value = ModuleType(value.__name__)
            vars(value).update(members)
        return value

    def _of_container(self, value: Any, attributes: frozenset[str]) -> Any:
        keys = list(value) if isinstance(value, dict) else range(len(value))
        self._text.append(repr(getattr(value, "_fields", keys)))
        self._read(attributes, len, value)
        items = [self._read(attributes, _item, value, key) for key in keys]
        if isinstance(value, dict):
            return dict(zip(keys, items, strict=True))
        return value._make(items) if hasattr(value, "_fields") else type(value)(items)

    def _of_function(self, function: Any) -> Any:
        if id(function) in self._functions:
            self._text.append(str(list(self._functions).index(id(function))))
            return self._functions[id(function)]
        fn, source = function.fn, triton_internals.source_of(function)
        self._text.append(source)

        scope = {"__name__": fn.__module__, "tl": tl}
        cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))
        new_cells = {name: CellType() for name in cells}
        body = FunctionType(fn.__code__, scope, fn.__name__, None, tuple(new_cells.values()))
        body.__annotations__ = fn.__annotations__
        copy = self._functions[id(function)] = triton_internals.with_body(function, body)

        names, attributes = _free_names(source)
        body.__defaults__ = self._of(fn.__defaults__, attributes)
        for name in names:
            self._text.append(name)
            if name in cells:
                scope[name] = self._read(attributes, getattr, cells[name], "cell_contents")
                new_cells[name].cell_contents = scope[name]
            elif (value := self._read(attributes, _item, fn.__globals__, name)) is not _ABSENT:
                scope[name] = value
        return copy


def _item(container: Any, key: Any) -> Any:
    try:
        return container[key]
    except LookupError:
        return _ABSENT


def _is_tritons(value: Any) -> bool:
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    if isinstance(value, FUNCTION_TYPES):
        home = value.fn.__module__
    return str(home).partition(".")[0] == triton.__name__


def _free_names(source: str) -> tuple[list[str], frozenset[str]]:
    """The names that a function's source reads but does not bind, and the attributes."""
    nodes = list(ast.walk(ast.parse(source)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    attributes = frozenset(node.attr for node in nodes if isinstance(node, ast.Attribute))
    return sorted({node.id for node in names} - bound), attributes
