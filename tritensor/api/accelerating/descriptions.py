"""A call of torch as plain data, which a cache can compare and another process can try."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritensor.api import contractions
from tritensor.api.accelerating.substitutes import Substitute
from tritensor.compat import torch_internals
from tritensor.core.tensors import TensorSpec, spec_of
from tritensor.pytorch import invariance
from tritensor.pytorch.context import PLAIN_TYPES


class Operand(NamedTuple):
    spec: TensorSpec
    is_recorded: bool


class Description(NamedTuple):
    """All that a verdict depends on."""

    overload: str
    args: tuple[Any, ...]
    keywords: tuple[str, ...]
    values: tuple[Any, ...]
    is_invariant: bool
    is_required: bool
    """Whether it is taken even if it does not pay."""
    allows_tf32: bool

    @property
    def operands(self) -> list[Operand]:
        return [leaf for leaf in leaves((self.args, self.values)) if isinstance(leaf, Operand)]

    def on_meta(self) -> tuple[list[Any], dict[str, Any]]:
        """The arguments again, with tensors that have no data."""
        values = map(_stand_in, self.values)
        return _stand_in(self.args), dict(zip(self.keywords, values, strict=True))


def describe(substitute: Substitute, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Description:
    """Raises `NotImplementedError` unless all tensors are plain."""
    described = _described(args), (*kwargs,), _described(kwargs.values())
    is_invariant = invariance.setting.is_on
    settings = is_invariant, is_invariant or substitute.is_required, contractions.allows_tf32()
    return Description(substitute.overload, *described, *settings)


def leaves(tree: Any) -> Iterator[Any]:
    if type(tree) in (list, tuple):
        for item in tree:
            yield from leaves(item)
    else:
        yield tree


def _described(values: Iterable[Any]) -> tuple[Any, ...]:
    described = []
    for value in values:
        if (kind := type(value)) in PLAIN_TYPES:
            value = Operand(spec_of(value), value.requires_grad and torch.is_grad_enabled())
        elif kind is list:
            value = _described(value)
        elif isinstance(value, Tensor):
            raise NotImplementedError(f"a {kind.__name__} has ways of its own")
        described.append(value)
    return (*described,)


def _stand_in(value: Any) -> Any:
    if type(value) is tuple:
        return [*map(_stand_in, value)]
    if not isinstance(value, Operand):
        return value
    spec, offset = value.spec, value.spec.misalignment // value.spec.dtype.itemsize
    storage = torch.empty(offset + spec.extent, dtype=spec.dtype, device="meta")
    tensor = storage.as_strided(spec.shape, spec.strides, offset)
    tensor = tensor.conj() if spec.conjugated else tensor
    tensor = torch_internals.negated_view(tensor) if spec.negated else tensor
    return tensor.requires_grad_(value.is_recorded)
