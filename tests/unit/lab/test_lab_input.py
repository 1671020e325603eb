"""What the lab refuses, and that it does so before it writes anything."""

import pytest

from gpuwright.lab import CardSpec, HostSpec, Lab, LabSpec, Role
from gpuwright.lab.build.cache import Cache
from gpuwright.shared.errors import GpuwrightError, InputError


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ("cp1:control-plane", HostSpec("cp1", Role.CONTROL_PLANE)),
        ("a:standalone:2", HostSpec("a", Role.STANDALONE, (CardSpec(), CardSpec()))),
        (
            "a:worker:NVIDIA L4=23034, A10=1",
            HostSpec("a", Role.WORKER, (CardSpec("NVIDIA L4", 23034), CardSpec("A10", 1))),
        ),
    ],
)
def test_hosts_from_the_command_line(text, host):
    assert HostSpec.parse(text) == host


@pytest.mark.parametrize(
    ("hosts", "version", "message"),
    [
        ([], "1.34.3", "from 1 to"),
        (["gpu1"], "1.34.3", "is not NAME:ROLE"),
        (["../x:worker"], "1.34.3", "not a host name"),
        (["a:master"], "1.34.3", "none of control-plane, worker, standalone"),
        (["a:standalone"], "1.34.3", "needs a card"),
        (["a:standalone:17"], "1.34.3", "at most 16"),
        (["a:standalone:T4=0"], "1.34.3", "above 0 MiB"),
        (["a:worker:1"], "1.34.3", "need a control plane"),
        (["a:control-plane", "a:worker"], "1.34.3", "Two hosts are named a"),
        (["a:control-plane"], "1.34", "not a full Kubernetes version"),
        (["a:control-plane"], "1.20.4", "from 1.21 on"),
    ],
)
def test_bad_specs(hosts, version, message):
    with pytest.raises(InputError, match=message):
        LabSpec(tuple(map(HostSpec.parse, hosts)), version)


@pytest.mark.parametrize(
    ("system", "uid", "message"),
    [("Darwin", 0, "needs Linux"), ("Linux", 1000, "needs root"), ("Linux", 0, "apt-get install binutils")],
)
def test_an_unfit_machine_is_told_what_it_needs(monkeypatch, tmp_path, system, uid, message):
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("os.geteuid", lambda: uid)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=message):
        Lab(tmp_path / "lab").up()
    assert not (tmp_path / "lab").exists()


def test_a_lab_that_is_down_has_no_inventory(monkeypatch, tmp_path):
    monkeypatch.setattr("platform.system", lambda: "Linux")
    monkeypatch.setattr("os.geteuid", lambda: 0)
    with pytest.raises(GpuwrightError, match="No lab is up"):
        _ = Lab(tmp_path).inventory


def test_an_interrupted_build_is_done_again_from_nothing_and_a_finished_one_is_kept(tmp_path):
    def interrupted(directory):
        (directory / "half").touch()
        raise KeyboardInterrupt

    cache = Cache(tmp_path, lambda message: None)
    with pytest.raises(KeyboardInterrupt):
        cache.get("thing", 1, interrupted)
    built = cache.get("thing", 1, lambda directory: (directory / "whole").touch())
    assert [path.name for path in built.iterdir()] == ["whole"]
    assert cache.get("thing", 1, interrupted) == built
    assert cache.get("thing", 2, lambda directory: None) != built
