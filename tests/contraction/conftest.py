import pytest

from tritensor.engine import dispatch
from tritensor.ops.contract.plan import costs, planner
from tritensor.ops.contract.problem import arithmetic


@pytest.fixture
def force_strategy(monkeypatch):
    """Makes small problems take the routes of large ones: tensor cores, splitting and TMA."""

    def force(strategy):
        monkeypatch.setattr(costs, "choose_strategy", lambda problem, device: strategy)
        monkeypatch.setattr(costs, "is_thin", lambda problem: False)
        monkeypatch.setattr(arithmetic, "_SMALL_PRODUCTS", 0)
        monkeypatch.setattr(planner, "_TMA_PRODUCTS", 0)
        dispatch.forget_plans()

    return force
