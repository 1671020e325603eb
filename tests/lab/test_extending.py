"""Patches to gpuwright's objects."""

import pytest

from tests.lab.site import changed


@pytest.mark.full
def test_a_patch_holds_on_both_engines_and_goes_when_it_is_taken_out(provisioned):
    site = provisioned

    def limits():
        workload = site.get("daemonset", "-n", "kube-system", "gpuwright-extender")
        return workload["spec"]["template"]["spec"]["containers"][0]["resources"].get("limits")

    container = {"name": "extender", "resources": {"limits": {"memory": "1Gi"}}}
    merge = {"spec": {"template": {"spec": {"containers": [container]}}}}
    site.set(patches=[{"kind": "DaemonSet", "name": "gpuwright-extnder", "merge": merge}])
    for engine in ("pyinfra", "ansible"):
        assert "is a DaemonSet gpuwright-extnder" in site.apply(engine, "extender", fails=True).text
    site.set(patches=[{"kind": "DaemonSet", "name": "gpuwright-extender", "merge": merge}])
    assert "memory: 1Gi" in site.gpuwright("render", "--only", "extender").stdout
    assert changed(site.playbook("extender"))
    assert limits() == {"memory": "1Gi"}
    site.gpuwright("plan", "--exit-code", "--only", "extender")  # The portal keeps a copy of the patches.
    site.set(patches=[])
    site.apply("pyinfra", "extender")
    assert limits() is None
