"""What of a launch is compiled into its kernel, and how Triton spells that."""

from collections.abc import Callable, Hashable
from typing import Any

from triton.compiler import ASTSource

from tritensor.core import dtypes
from tritensor.core.program import Descriptor, Integer, Launch, Pointer

Path = tuple[int, ...]

_INTEGERS = frozenset(Integer.__subclasses__())


def specialisation(launch: Launch) -> Hashable:
    """Everything that tells one compiled kernel from another."""
    return separate(launch)[0]


def separate(launch: Launch) -> tuple[Hashable, tuple[Any, ...]]:
    """The specialisation, and the arguments after the buffers as plain tuples and ints.

    Triton's C code reads those several times as fast, and the garbage collector ignores them.
    """
    buffers = [
        (buffer.base.dtype, buffer.block)
        if isinstance(buffer, Descriptor)
        else tuple([pointer.dtype for pointer in buffer])
        for buffer in launch.buffers
    ]
    compiled_in: list[Any] = [id(launch.kernel), *launch[-4:], *buffers]
    arguments = _plain(launch.ordered_arguments, compiled_in)
    return tuple(compiled_in), arguments


def _plain(tree: Any, compiled_in: list[Any]) -> tuple[Any, ...]:
    """Notes the tree's shape, its constants and the types of its run-time numbers."""
    compiled_in.append(len(tree))
    items = []
    for item in tree:
        if (kind := type(item)) in _INTEGERS:
            compiled_in.append(kind)
            items.append(+item)
        elif isinstance(item, tuple):
            compiled_in.append(tuple)
            items.append(_plain(item, compiled_in))
        else:
            compiled_in.append(item)
            items.append(item)
    return tuple(items)


def source(launch: Launch) -> ASTSource:
    constants = {}

    def visit(leaf: Any, path: Path) -> str:
        if (name := type_name(leaf)) == "constexpr":
            constants[path] = leaf
        return name

    signature = dict(zip(launch.kernel.arg_names, map_arguments(visit, launch), strict=True))
    return ASTSource(launch.kernel, signature, constants)


def map_arguments(function: Callable[[Any, Path], Any], launch: Launch) -> tuple[Any, ...]:
    """Apply `function(leaf, path)` to all the kernel's arguments. Named tuples stay so."""
    return _map(function, (*launch.buffers, *launch.ordered_arguments), ())


def _map(function: Callable[[Any, Path], Any], tree: Any, path: Path) -> Any:
    if not isinstance(tree, tuple) or isinstance(tree, Pointer | Descriptor):
        return function(tree, path)
    items = [_map(function, item, (*path, i)) for i, item in enumerate(tree)]
    return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)


def type_name(leaf: Any) -> str:
    match leaf:
        case Integer():
            return leaf.type_name
        case Pointer():
            return "*" + dtypes.STORAGE[leaf.dtype].name.replace("uint", "u").replace("int", "i")
        case Descriptor():
            return f"tensordesc<{type_name(leaf.base)[1:]}{list(leaf.block)}>"
    return "constexpr"
