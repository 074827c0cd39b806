"""Frozen dataclasses as compile-time arguments of kernels."""

import dataclasses
import functools
import hashlib
from typing import Any, Self, dataclass_transform

import triton

_instances: dict[tuple[Any, ...], Any] = {}


class _Interned(type):
    @functools.cache  # noqa: B019 - They are as few as the kernels, which are kept too.
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        instance = super().__call__(*args, **kwargs)
        return _instances.setdefault((cls, *_compared(instance)), instance)


@dataclass_transform(frozen_default=True)
class Static(metaclass=_Interned):
    """Base of the dataclasses that kernels take as compile-time arguments.

    Equal ones are the same object, so a kernel is found without comparing their fields.

    Triton names functions and keys its disk cache by an argument's text, so that text is a
    digest of the fields, which covers the source of any `@triton.jit` function among them.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, repr=False, eq=False)(cls)

    @functools.cache  # noqa: B019
    def having(self, **changes: Any) -> Self:
        """`dataclasses.replace`, remembered."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    @functools.cached_property
    def cache_key(self) -> str:
        digest = hashlib.sha256(_fingerprint(self).encode()).hexdigest()
        return f"{type(self).__name__}_{digest[:20]}"

    def __repr__(self) -> str:
        return self.cache_key


@triton.constexpr_function
def static(field: Any) -> Any:
    """A `Static`'s field, in a form that one `@triton.jit` function can pass to another."""
    return field


def _compared(instance: Any) -> tuple[Any, ...]:
    fields = dataclasses.fields(instance)
    return tuple(getattr(instance, field.name) for field in fields if field.compare)


def _fingerprint(value: Any) -> str:
    if dataclasses.is_dataclass(value):
        value = _compared(value)
    if isinstance(value, tuple):
        return f"({','.join(map(_fingerprint, value))})"
    return value.cache_key if isinstance(value, triton.JITFunction) else repr(value)
