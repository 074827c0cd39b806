import pytest

from tritensor.api.accelerating import payoff


@pytest.fixture(autouse=True)
def everything_pays(request, monkeypatch):
    if "payoff" not in request.node.nodeid:
        monkeypatch.setattr(payoff, "is_small", lambda *_: False)
        monkeypatch.setattr(payoff, "suits_cublas", lambda *_: False)
        monkeypatch.setattr(payoff, "pays", lambda *_: True)
