import pytest

from gpuwright.sharing import kubelet, mirror, plugin
from tests.unit.sharing.fake_api import FakeApi


@pytest.fixture
def api(tmp_path, monkeypatch):
    """An API server that is not started yet, for services that hurry."""
    monkeypatch.setattr(mirror, "_FIRST_PAUSE", 0.005)
    monkeypatch.setattr(mirror, "_LONGEST_PAUSE", 0.02)
    monkeypatch.setattr(kubelet, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(plugin, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(plugin, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(plugin, "GATHER_SECONDS", 0.005)
    return FakeApi(tmp_path)
