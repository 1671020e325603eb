"""Everyday work on a provisioned cluster."""

import base64
import shutil

import pytest

from gpuwright.cli import demo_group
from tests import manual
from tests.lab.group import clear_teams
from tests.lab.installing import Installation
from tests.lab.site import changed, run


@pytest.mark.full
def test_an_installation_from_git_runs_the_demo_and_both_engines(site, tmp_path):
    installed = Installation(tmp_path / "git", "git")
    try:
        assert "18/42 GiB (42%)" in installed.run("gpuwright", "demo").stdout
    finally:
        site.lab.kubectl("delete", "namespace", "gpuwright-demo", "--ignore-not-found")
    site.variables.update(demo_group.SETTINGS)
    installed.assert_engines_find_nothing_to_change(site)
    shutil.rmtree(site.lab.inventory.with_name("group_vars"))
    clear_teams(site)


def test_the_manuals_python_program_mends_drift(provisioned):
    site = provisioned
    site.write("gpu2", "/etc/docker/daemon.json", "{}\n")
    program = manual.blocks("python.md", "python")[0].replace("site/hosts.ini", site.inventory)
    printed = run("python", "-c", program).stdout
    assert "+++ /etc/docker/daemon.json" in printed
    assert "gpu2: docker passed" in printed
    assert printed.endswith("gpu1 0 28\ngpu2 0 14\n")
    site.gpuwright("plan", "--exit-code")


@pytest.mark.keeps_provisioning
def test_nodes_are_labelled_and_offer_their_memory(provisioned):
    nodes = {node["metadata"]["name"]: node for node in provisioned.get("nodes")}
    wanted = {
        "gpushare": "true",
        "aliyun.accelerator/nvidia": "Tesla-T4",
        "aliyun.accelerator/nvidia_count": "2",
        "aliyun.accelerator/nvidia_mem": "15360MiB",
    }
    assert wanted.items() <= nodes["gpu1"]["metadata"]["labels"].items()
    offers = {name: node["status"]["allocatable"].get("aliyun.com/gpu-mem") for name, node in nodes.items()}
    assert offers == {"cp1": None, "gpu1": "28", "gpu2": "14"}


def test_drift_shows_and_the_deploy_scripts_mend_it_through_a_control_plane_outside_the_limit(provisioned):
    site = provisioned
    site.lab.kubectl("label", "node", "gpu2", "aliyun.accelerator/nvidia=wrong", "--overwrite")
    site.lab.kubectl(
        "patch",
        "clusterrole",
        "gpuwright-extender",
        "--type=json",
        '--patch=[{"op":"add","path":"/rules/0/verbs/-","value":"delete"}]',
    )
    diffs = "".join(change["diff"] for change in site.json("plan")["changes"])
    assert "-aliyun.accelerator/nvidia=wrong" in diffs
    assert "-  - delete" in diffs
    site.pyinfra("labels", "-y", "--limit", "gpu2")
    assert [change["step"] for change in site.json("plan")["changes"]] == ["extender"]
    site.pyinfra("extender", "-y")
    site.gpuwright("plan", "--exit-code")
    assert site.get("leases", "-A", "--selector=app.kubernetes.io/managed-by=gpuwright") == []


@pytest.mark.keeps_provisioning
def test_the_token_is_never_shown(provisioned):
    site = provisioned
    encoded = site.get("secret", "-n", "gpuwright", "gpuwright-gateway")["data"]["token"]
    site.set(gateway=False)
    shown = site.gpuwright("plan").text + site.playbook("gateway", "--check", "--diff", "-vvv").text
    assert "Secret/gpuwright/gpuwright-gateway" in shown
    assert encoded not in shown
    assert base64.b64decode(encoded).decode() not in shown


@pytest.mark.keeps_provisioning
def test_what_render_prints_is_what_is_in_the_cluster(provisioned):
    rendered = provisioned.gpuwright("render").stdout
    assert "kind: DaemonSet" in rendered
    diff = ("diff", "--server-side", "--field-manager=gpuwright", "-f", "-")
    assert provisioned.lab.kubectl(*diff, stdin=rendered, check=False).returncode == 0


def test_a_kubeconfig_reaches_the_cluster_without_a_control_plane(provisioned):
    site = provisioned
    del site.hosts["cp1"], site.document["all"]["children"]["control_plane"]
    context = site.lab.kubectl("config", "current-context").stdout.strip()
    site.set(kubeconfig=str(site.lab.kubeconfig), kube_context=context)
    path = {"PATH": f"{run('printenv', 'PATH').stdout.strip()}:{site.lab.kubectl_path.parent}"}
    assert site.json("inspect", env=path)["total"] == 42
    assert changed(site.playbook("labels", env=path)) == []


@pytest.mark.full
def test_the_image_can_go_through_a_registry(provisioned):
    site = provisioned
    # The controller and the nodes know the lab's registry by different names, so only the push is tried.
    site.set(image_registry=site.variables["gpuwright_base_image"].partition("/")[0] + "/team")
    assert [one["summary"] for one in site.json("apply", "--yes", "--only", "images")["changes"]] == [
        "push gpuwright's image"
    ]
    site.gpuwright("plan", "--only", "images", "--exit-code")
    tag = site.gpuwright("render", "--only", "extender").stdout.partition("/team/gpuwright:")[2].split()[0]
    pod = site.pod("pulled", node="gpu2")
    command = ["python3", "-c", "import grpc, time, gpuwright.shared.gpu.usage; time.sleep(86400)"]
    pod["spec"]["containers"][0] |= {"image": f"{site.lab.registry}/team/gpuwright:{tag}", "command": command}
    site.start(pod)
