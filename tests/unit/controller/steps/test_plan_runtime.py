import json
import tomllib

import pytest

from gpuwright.controller.planning import runtimes
from gpuwright.controller.steps.runtime import plan as runtime
from gpuwright.shared.changes import Disruption
from gpuwright.shared.errors import InputError
from tests.unit.builders import (
    CONFIG_TOML,
    CONTAINERD,
    DAEMON_JSON,
    DOCKER,
    KUBELET,
    changes_of,
    machine,
    notes_of,
    written,
)

LOGGING = {"docker_log_driver": "local"}
FLAGGED = ["dockerd", "--add-runtime", "runsc=/opt/runsc"]


def docker_host(endpoint=None, docker=None, **facts):
    kubelet = endpoint and {**KUBELET, "endpoint": endpoint}
    return machine(kubelet=kubelet, containerd=None, docker={**DOCKER, **(docker or {})}, **facts)


def only_change(host):
    (change,) = changes_of(runtime.plan(host))
    return change


def daemon_json(change):
    return json.loads(written([change])[DAEMON_JSON])


def test_docker_alone_gets_the_runtime_by_a_reload_and_keeps_its_default():
    change = only_change(docker_host(files={DAEMON_JSON: b'{"data-root": "/srv/d"}'}))
    assert daemon_json(change).keys() == {"data-root", "runtimes"}
    assert (change.disruption, change.actions[0].daemon["verb"]) == (Disruption.RELOAD, "reload")
    assert not change.cautions


@pytest.mark.parametrize("endpoint", ["dockershim", "/var/run/dockershim.sock", "/run/cri-dockerd.sock"])
def test_a_kubelet_on_docker_makes_nvidia_the_default_with_a_warning(endpoint):
    change = only_change(docker_host(endpoint))
    assert daemon_json(change)["default-runtime"] == "nvidia"
    assert change.actions[0].daemon["default_runtime"] == "nvidia"
    assert runtimes.exposure(machine())[0] in change.warnings


def test_a_kubelet_on_containerd_makes_it_the_default_there_alone():
    containerd, docker = changes_of(runtime.plan(machine()))
    cri = tomllib.loads(written([containerd])[CONFIG_TOML].decode())["plugins"]["io.containerd.grpc.v1.cri"]
    assert cri["containerd"]["default_runtime_name"] == "nvidia"
    assert cri["containerd"]["runtimes"]["nvidia"]["options"]["SystemdCgroup"] is True
    assert (containerd.disruption, containerd.consent_reason) == (Disruption.RESTART, "")
    assert "default-runtime" not in daemon_json(docker)


def test_a_second_run_changes_nothing():
    live = {"docker": {**DOCKER, "runtimes": ["nvidia"]}}
    live["containerd"] = {**CONTAINERD, "default_runtime": "nvidia"}
    done = machine(files=written(runtime.plan(machine())), **live)
    assert list(runtime.plan(done)) == []
    assert runtime.missing(done) == []
    assert len(runtime.missing(machine(**live))) == 2


def test_daemons_that_have_not_read_their_files_are_made_to_read_them():
    host = machine(
        files=written(runtime.plan(machine())), containerd={**CONTAINERD, "default_runtime": "runc"}
    )
    changes = changes_of(runtime.plan(host))
    assert [change.disruption for change in changes] == [Disruption.RESTART, Disruption.RELOAD]
    assert written(changes) == {}
    assert [fault.startswith("the running") for fault in runtime.missing(host)] == [True, True]


@pytest.mark.parametrize("lagging", [False, True])
def test_a_reload_never_drops_the_runtimes_of_a_flag(lagging):
    files = written(runtime.plan(docker_host())) if lagging else {}
    change = only_change(docker_host(docker={"argv": FLAGGED, "running_containers": 1}, files=files))
    assert change.actions[0].daemon["verb"] == "restart"
    assert change.consent_reason


@pytest.mark.parametrize(
    ("endpoint", "docker", "disruption", "consent"),
    [
        (None, {}, Disruption.RESTART, False),
        (None, {"running_containers": 2, "live_restore": True}, Disruption.RESTART, False),
        (None, {"running_containers": 2}, Disruption.RESTART, True),
        ("/run/cri-dockerd.sock", {"running_containers": 2}, Disruption.DRAIN, True),
    ],
)
def test_a_docker_restart_needs_consent_where_it_stops_containers(endpoint, docker, disruption, consent):
    change = only_change(docker_host(endpoint, docker, settings=LOGGING))
    assert change.actions[0].daemon["verb"] == "restart"
    assert (change.disruption, change.as_json()["needs_consent"]) == (disruption, consent)


@pytest.mark.parametrize("control_plane", [False, True])
def test_a_containerd_that_takes_its_containers_with_it_is_drained(control_plane):
    containerd = {**CONTAINERD, "kill_mode": "control-group"}
    change = only_change(machine(control_plane=control_plane, docker=None, containerd=containerd))
    assert (change.disruption, change.one_host_at_a_time) == (Disruption.DRAIN, control_plane)
    assert "emptyDir" in change.consent_reason


def test_a_stopped_docker_is_left_with_a_note():
    assert "not running" in notes_of(runtime.plan(machine(docker=None)))[0]


@pytest.mark.parametrize("path", [CONFIG_TOML, "/etc/containerd/conf.d/a.toml", DAEMON_JSON])
def test_an_unreadable_file_is_never_taken_for_an_absent_one(path):
    with pytest.raises(InputError, match="too large"):
        list(runtime.plan(machine(unreadable={path: "too large"})))


def test_a_proxys_password_stays_out_of_the_diff():
    before = b'{"proxies": {"http-proxy": "http://ann:hunter2@proxy.example"}}'
    change = only_change(docker_host(files={DAEMON_JSON: before}))
    assert "proxy.example" in change.diff
    assert "hunter2" not in change.diff
