"""What a daemon's systemd unit means for the plan."""

import pytest

from gpuwright.controller.steps.runtime import plan as runtime
from gpuwright.shared.errors import InputError
from tests.unit.builders import CONTAINERD, DAEMON_JSON, DOCKER, machine


def test_a_flag_that_only_the_next_start_gets_is_a_clash_too():
    unit = {"next_argv": ["dockerd", "-s", "overlay2"], "flag_files": ["/etc/systemd/site.conf"]}
    host = machine(docker={**DOCKER, **unit}, files={DAEMON_JSON: b'{"storage-driver": "overlay2"}'})
    with pytest.raises(InputError, match=r"-s flag.*come from /etc/systemd/site\.conf"):
        list(runtime.plan(host))


@pytest.mark.parametrize(("dependants", "harmful"), [([], False), (["docker.service"], True)])
def test_a_containerd_restart_that_takes_docker_with_it_needs_consent(dependants, harmful):
    host = machine(
        docker={**DOCKER, "running_containers": 2}, containerd={**CONTAINERD, "dependants": dependants}
    )
    assert ("stops 2 container(s)" in next(runtime.plan(host)).consent_reason) == harmful
