"""What others build on gpuwright: patches, and workspaces without an inventory."""

import pytest
from kubernetes import config

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube.api_client import ApiClient
from gpuwright.shared.kube.objects import role, role_binding, rule, service_account
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.manager import Manager
from gpuwright.shared.workspaces.workspace_settings import Workspace
from tests.lab.site import changed
from tests.lab.workspaces import Workspaces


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
    site.gpuwright("plan", "--exit-code")
    site.set(patches=[])
    site.apply("pyinfra", "extender")
    assert limits() is None


@pytest.fixture
def as_service_account(provisioned):
    """A client with only a service account's token, as a pod has."""
    site = provisioned
    everything = ["get", "list", "create", "update", "patch", "delete"]
    own = ["pods", "pods/exec", "configmaps", "secrets", "services", "serviceaccounts"]
    rules = [
        rule(["nodes", "namespaces"], ["list"]),
        rule([*own, "persistentvolumes", "persistentvolumeclaims"], everything),
        rule(["storageclasses"], ["list"], group="storage.k8s.io"),
        rule(["deployments", "deployments/scale"], everything, group="apps"),
        rule(["roles", "rolebindings"], everything, group="rbac.authorization.k8s.io"),
        rule(["leases"], everything, group="coordination.k8s.io"),
    ]
    account = service_account("manager", "default", component="test")
    rights = role("manager", rules, component="test")
    site.create(account, rights, role_binding(rights, account))
    configuration = config.new_client_from_config(str(site.lab.kubeconfig)).configuration
    configuration.cert_file = configuration.key_file = None
    token = site.lab.kubectl("create", "token", "manager").stdout.strip()
    configuration.api_key = dict.fromkeys(("authorization", "BearerToken"), f"Bearer {token}")
    yield ApiClient(configuration)
    site.lab.kubectl("delete", "serviceaccount,clusterrole,clusterrolebinding", "manager")


@pytest.mark.keeps_provisioning
def test_workspaces_are_managed_with_a_token_and_the_defaults_as_json(provisioned, as_service_account):
    site, command = provisioned, Workspaces(provisioned)
    text = defaults_of(Settings.from_variables("all", site.variables).located()).as_json()
    manager = Manager(as_service_account, WorkspaceDefaults.model_validate_json(text))
    first, second = command.key("first"), command.key("second")
    with pytest.raises(
        GpuwrightError, match=r'Cannot list events: .*:default:manager" cannot list resource "events"'
    ):
        as_service_account.find("events")

    spec = Workspace(kind="ssh", gpu_mem=2, keys=[first.read_text()], image=site.image("cuda"))
    manager.create("ann", spec, (), wait=True)
    assert [(one.state, one.gpu) for one in manager.statuses()] == [("running", "2 GiB of a GPU")]
    assert manager.parts("ann")["Secret"]["data"] == {"token": ""} != manager.token("ann")
    manager.set_keys("ann", [second.read_text()], (str(second.with_suffix("")),))
    assert "GPU 0" in command("connect", "ann", command=["nvidia-smi", "-L"]).stdout
    manager.stop("ann")
    assert command.states() == {"ann": "stopped"}
    manager.delete("ann", data=True)
    assert manager.statuses() == command.objects("all,pvc,pv") == []
