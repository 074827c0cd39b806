"""The switch for batch invariance. Operations carry it from there, into backward passes too."""

import contextlib
import threading
from collections.abc import Iterator

from tritensor.pytorch.checkpoints import Block


class _Setting(threading.local):
    """torch.compile can read a thread's attribute, but not a context variable."""

    def __init__(self) -> None:
        self.is_on = False


setting = _Setting()
block = Block("batch_invariant")


@contextlib.contextmanager
def batch_invariant() -> Iterator[None]:
    """A row's result has the same bits whatever the batch's size or the row's place in it.

    This holds for this thread's calls in the block, and for their backward passes anywhere.
    Use it as a block or a decorator.

    Example:
        >>> with tt.batch_invariant():
        ...     assert torch.equal(tt.sum(x, 1)[:1], tt.sum(x[:1], 1))
    """
    block.enter()
    before, setting.is_on = setting.is_on, True
    try:
        yield
    finally:
        setting.is_on = before
        block.exit()
