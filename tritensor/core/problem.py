"""What the engine needs of a computation on given layouts, whatever its kind."""

from collections.abc import Sequence
from typing import Protocol

import triton

from tritensor.core.device import Device
from tritensor.core.keys import Key
from tritensor.core.program import Program
from tritensor.core.tensors import TensorSpec


class Schedule(Protocol):
    """A problem's tiles and grid, for one configuration and device."""

    @property
    def path(self) -> str:
        """The name of its main kernel."""

    def details(self) -> dict[str, str]:
        """Rows for `explain`."""


class Problem(Protocol):
    """Hashable, and free of tensors. Every method is a pure function."""

    @property
    def operands(self) -> Sequence[TensorSpec]:
        """The leading inputs. Any others are read at a result's place, so they may be `out=`."""

    @property
    def results(self) -> Sequence[TensorSpec]: ...

    @property
    def is_invariant(self) -> bool:
        """Whether a row's bits must not depend on the batch, so that tuning has no say."""

    def misfits(self) -> Sequence[int]:
        """The inputs that must be copied into row-major order first."""

    def key(self, device: Device) -> Key | None:
        """Its size bucket, or None if it has one configuration only."""

    def heuristic(self, device: Device) -> triton.Config: ...

    def candidates(self, device: Device) -> list[triton.Config]: ...

    def plan(self, config: triton.Config, device: Device) -> tuple[Schedule, Program]: ...

    def microseconds(self, device: Device) -> float:
        """An estimate."""

    def microseconds_in_torch(self, device: Device) -> float:
        """An estimate for the kernels with which torch would solve it."""

    def __hash__(self) -> int: ...


class Launchable(Protocol):
    """Hashable, and free of tensors."""

    def describe(
        self, inputs: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None
    ) -> Problem:
        """Check the inputs, and state the problem."""

    def __hash__(self) -> int: ...
