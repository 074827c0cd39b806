import pytest
from support import force_config

from tritensor.core.keys import make_config


@pytest.fixture
def small_tiles(monkeypatch):
    """A few hundred values then take a relay, and a few thousand a tree of two levels."""
    force_config(monkeypatch, make_config(BLOCK_SIZE=32, ELEMENTS_PER_THREAD=4, BLOCKS_PER_SM=2))
