"""The package's structure, and what `help()` shows of it."""

import inspect
import typing

import pytest
from support import ROOT

import tritensor as tt

FUNCTIONS = [name for name in tt.__all__ if inspect.isfunction(getattr(tt, name))]


def test_imports_run_one_way():
    cli = pytest.importorskip("importlinter.cli")
    assert cli.lint_imports(str(ROOT / "pyproject.toml"), no_cache=True) == 0


@pytest.mark.parametrize("name", sorted({*FUNCTIONS} - {"explain"}))
def test_help_names_every_argument(name):
    function = getattr(tt, name)
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert f"{parameter.name}: " in function.__doc__
    assert typing.get_type_hints(function)["return"] is not typing.Any


def test_an_unknown_keyword_is_blamed_on_the_function_that_was_called():
    with pytest.raises(TypeError, match=r"matmul\(\) got an unexpected keyword argument 'bias'"):
        tt.matmul(None, None, bias=None)
