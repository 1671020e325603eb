import asyncio
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuwright.services.common import discovery
from gpuwright.services.device_plugin import plugin
from gpuwright.shared.gpu.cards import published_cards
from tests.unit.services.builders import eventually, free_port, node
from tests.unit.services.device_plugin.support import T4
from tests.unit.services.fake_kubelet import FakeKubelet, FakeSmi


@pytest.fixture
def host(api, tmp_path, monkeypatch):
    """Node ``n`` with two cards of 14 GiB. ``host.run`` starts its kubelet and the plugin."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(discovery, "_DRIVER_CARDS", tmp_path / "gpus")
    for name in ("nvidia0", "nvidia1", "nvidiactl", "nvidia-uvm"):
        (tmp_path / name).symlink_to("/dev/null")
    api.put(node("n"))

    async def main(scenario):
        async with api.running() as host.kube:
            await host.kubelet.start()
            service = plugin.Plugin(host.kube, "n", host.kubelet.root, tmp_path, enforcement=host.options)
            host.task = asyncio.create_task(service.run("127.0.0.1", free_port()))
            try:
                await eventually(lambda: host.kubelet.health and not service._problem())
                await eventually(lambda: len(host.kubelet.whole) == sum(card.whole for card in host.cards()))
                await scenario(host.kubelet)
            finally:
                host.task.cancel()
                with suppress(asyncio.CancelledError):
                    await host.task
                await host.kubelet.stop()

    # The path of a unix socket has to be short.
    with tempfile.TemporaryDirectory() as root:
        host = SimpleNamespace(smi=FakeSmi(tmp_path), kubelet=FakeKubelet(Path(root), api), options=None)
        host.run = lambda scenario: asyncio.run(main(scenario))
        host.cards = lambda: published_cards(api.objects["nodes"]["n"])
        host.smi.answer(T4, T4)
        yield host
