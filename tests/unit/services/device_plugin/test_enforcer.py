"""What the device plugin gives a container so that its share is a limit."""

import asyncio
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest

from gpuwright.services.device_plugin import grants, plugin
from gpuwright.services.device_plugin.enforcer import Options
from gpuwright.shared import names
from gpuwright.shared.gpu import limits
from gpuwright.shared.gpu.shares import CARD_UNITS, share_of
from tests.unit.services.builders import divided, eventually, pod
from tests.unit.services.device_plugin.support import variables


@pytest.fixture
def limiting(host, api, monkeypatch):
    """Sets the Node's labels and the plugin's flags, and returns the folder of grants."""
    monkeypatch.setattr(plugin, "POLL_SECONDS", 0.05)

    def configure(method, mode="share", **flags):
        labels = {names.MODE_LABEL: mode} | ({names.ENFORCEMENT_LABEL: method} if method else {})
        node = api.objects["nodes"]["n"]
        api.put(node | {"metadata": node["metadata"] | {"labels": labels}})
        host.options = Options(Path(folder), **flags)
        return Path(folder)

    with tempfile.TemporaryDirectory() as folder:
        yield configure


def mounts(answer):
    assert all(mount.read_only for mount in answer.mounts)
    return {mount.container_path: mount.host_path for mount in answer.mounts}


def capacity(api):
    return api.objects["nodes"]["n"]["status"]["capacity"].get(names.GPU_PERCENT)


def test_each_container_gets_a_grant_of_its_own_and_the_pod_is_recorded_as_limited(host, api, limiting):
    root = limiting("library", context_mib=500)

    async def scenario(kubelet):
        api.put(divided(pod("p", 4, 2, on="n", card="GPU-n-0,GPU-n-1"), 2))
        for answer, units in zip(await kubelet.admit("p"), (2, 1), strict=True):
            outside = mounts(answer)[limits.CONTAINER_FOLDER]
            assert mounts(answer)["/etc/ld.so.preload"] == f"{outside}/ld.so.preload"
            folder = root / Path(outside).relative_to(limits.HOST_FOLDER)
            assert (folder / "limits").read_text() == (
                f"format 1\nshare_mib {units * 1024}\ncontext_mib 500\nlease_seconds 0\nturns 0\n"
                "card GPU-n-0\ncard GPU-n-1\n"
            )
            assert (folder / limits.LIBRARY).read_bytes() == grants.OWN_LIBRARY.read_bytes()
            assert (folder / "arbiter").is_socket()
            assert variables(answer)[CARD_UNITS] == str(units)
        await eventually(lambda: share_of(api.pod("p")).limit == "library")
        assert capacity(api) == "200"
        limiting("")
        await eventually(lambda: capacity(api) is None)

    host.run(scenario)


@pytest.mark.parametrize(
    ("method", "flags", "added", "mounted"),
    [
        ("", {}, {}, {}),
        ("", {"device_mounts": True}, {}, {f"{limits.DEVICE_REQUESTS}/GPU-n-1": "/dev/null"}),
        ("driver", {}, {"NVIDIA_GPU_MEMORY_REQUEST": "3072", "NVIDIA_GPU_MEMORY_LIMIT": "3072"}, {}),
    ],
)
def test_a_container_gets_only_what_was_asked_for(host, api, limiting, method, flags, added, mounted):
    root = limiting(method, **flags)

    async def scenario(kubelet):
        api.put(pod("p", 3, on="n", card="GPU-n-1"))
        [answer] = await kubelet.admit("p")
        given = {name: value for name, value in variables(answer).items() if not name.startswith("ALIYUN")}
        assert given == {"NVIDIA_VISIBLE_DEVICES": "GPU-n-1", **added}
        assert mounts(answer) == mounted
        await eventually(lambda: share_of(api.pod("p")).granted)
        assert (share_of(api.pod("p")).limit, capacity(api), list(root.iterdir())) == (method, None, [])

    host.run(scenario)


def test_a_container_that_cannot_be_limited_is_refused(host, api, limiting, monkeypatch):
    limiting("library")
    monkeypatch.setattr(os, "statvfs", lambda path: SimpleNamespace(f_flag=os.ST_NOEXEC))

    async def scenario(kubelet):
        api.put(pod("p", 3, on="n", card="GPU-n-1"))
        with pytest.raises(grpc.aio.AioRpcError, match="mounted noexec"):
            await kubelet.admit("p")

    host.run(scenario)


def test_an_on_demand_card_is_oversubscribed_and_a_wait_raises_an_event(host, api, limiting):
    root = limiting("library", names.ON_DEMAND_MODE, oversubscription=3)

    async def scenario(kubelet):
        assert [(card.units, card.lease_units) for card in host.cards()] == [(42, 14)] * 2
        answers, writers = [], []
        for name in "ab":
            api.put(pod(name, 8, on="n", card="GPU-n-0"))
            [answer] = await kubelet.admit(name)
            folder = root / Path(mounts(answer)[limits.CONTAINER_FOLDER]).name
            reader, writer = await asyncio.open_unix_connection(folder / "arbiter")
            writer.write(b"L")
            writers.append(writer)
            answers.append(await reader.read(1))
        assert answers == [b"G", b"Q"]
        await eventually(lambda: [one["involvedObject"]["name"] for one in api.warnings.values()] == ["b"])
        writers[0].close()
        assert await reader.read(1) == b"G"
        writers[1].close()
        api.put(pod("large", 15, on="n", card="GPU-n-1"))
        with pytest.raises(grpc.aio.AioRpcError, match="more than the GPU really has"):
            await kubelet.admit("large")

    host.run(scenario)


def test_a_folder_goes_only_when_nothing_can_need_it(tmp_path):
    store = grants.Grants(tmp_path)
    made = {
        name: grants.Grant([name], {"x": 1}, 1, 1, pod=["ns", name, name])
        for name in ("live", "held", "gone")
    }
    made["earlier"] = grants.Grant(["live", "more"], {"x": 1}, 1, 1, pod=["ns", "earlier", "earlier"])
    for grant in made.values():
        store.write(grant)
    store.prune((), ())
    assert len(store.by_name) == 4
    for folder in tmp_path.glob("*/"):
        os.utime(folder, (0, 0))
    store = grants.Grants(tmp_path)
    store.prune({"held", "live"}, {"live"})
    assert grants.Grants(tmp_path).by_name == {made[name].name: made[name] for name in ("live", "held")}
    store.prune((), ())
    assert list(tmp_path.iterdir()) == []
