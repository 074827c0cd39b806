"""Completes a public function's docstring with the arguments that it shares with others."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any


def with_arguments[F: Callable[..., Any]](meanings: Mapping[str, str]) -> Callable[[F], F]:
    """Adds an `Args:` section, before any example, with each of the function's parameters."""

    def document(function: F) -> F:
        summary, heading, example = (inspect.getdoc(function) or "").partition("\n\nExample:")
        lines = (
            textwrap.fill(
                f"{name}: {meanings[name]}", 92, initial_indent=" " * 4, subsequent_indent=" " * 8
            )
            for name in inspect.signature(function).parameters
        )
        function.__doc__ = "\n".join((summary, "", "Args:", *lines)) + heading + example
        return function

    return document
