"""Frozen dataclasses as compile-time arguments of kernels."""

import dataclasses
import functools
import hashlib
from typing import Any

import triton


class Static:
    """Base of the frozen dataclasses that kernels take as compile-time arguments.

    Triton names functions and keys its disk cache by an argument's text, so that text is a
    digest of the fields, which covers the source of any `@triton.jit` function among them.
    """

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


def _fingerprint(value: Any) -> str:
    if dataclasses.is_dataclass(value):
        value = tuple(
            getattr(value, field.name) for field in dataclasses.fields(value) if field.compare
        )
    if isinstance(value, tuple):
        return f"({','.join(map(_fingerprint, value))})"
    return value.cache_key if isinstance(value, triton.JITFunction) else repr(value)
