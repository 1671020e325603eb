"""Kernels, as a client of the shared gateway meets them."""

import base64
import json
from pathlib import Path

import httpx
import pytest

from gpuwright.lab.build import kernels
from gpuwright.shared import names, pins
from tests.lab.site import eventually
from tests.lab.workspaces import Workspaces

CLIENT = Path(__file__).with_name("gateway_client.py").read_text()
OWN = ("-n", "gpuwright")
SLEEP = "import time; print('started', flush=True); time.sleep(600)"


def client(site, *arguments):
    command = ("exec", "-i", *OWN, "deploy/gpuwright-gateway", "--", "python", "-", *arguments)
    return json.loads(site.lab.kubectl(*command, stdin=CLIENT).stdout)


def ask_gateway(site, method, path, body=None):
    return client(site, method, path, json.dumps(body) if body else "")


def start(site, name):
    return ask_gateway(site, "POST", "kernels", {"name": name, "env": {"KERNEL_USERNAME": "u"}})


def started(site, name):
    answer = start(site, name)
    assert "id" in answer, answer
    return answer["id"]


def pods(site):
    return [one["metadata"]["uid"] for one in site.get("pods", *OWN, "--selector=component=kernel")]


def secrets(site):
    return [one for one in site.get("secrets", *OWN) if one["metadata"]["name"].startswith("kernel-")]


def stop(site, kernel):
    ask_gateway(site, "DELETE", f"kernels/{kernel}")
    eventually(lambda: not pods(site), "the pod to go")


@pytest.fixture
def offering(provisioned):
    """Gives the gateway other settings for one test."""
    site, before = provisioned, dict(provisioned.variables)

    def offer(**settings):
        site.set(**settings)
        site.gpuwright("apply", "--yes", "--only", "gateway", "--allow-disruption")
        return site

    yield offer
    print(site.lab.kubectl("logs", *OWN, "deploy/gpuwright-gateway", "--tail=60", check=False).stdout)
    site.lab.kubectl("delete", "resourcequotas", *OWN, "--all")
    site.variables.clear()
    site.variables.update(before)
    offer()


@pytest.mark.keeps_provisioning
def test_a_client_chooses_nothing_about_its_kernel_pod(provisioned):
    site = provisioned
    assert list(ask_gateway(site, "GET", "kernelspecs")["kernelspecs"]) == ["tensorflow"]
    assert "id" not in ask_gateway(
        site, "POST", "kernels", {"name": "python3", "env": {"KERNEL_USERNAME": "u"}}
    )
    wishes = {
        "KERNEL_USERNAME": "u",
        "KERNEL_ID": "7d1c2a52-90a4-4f0e-8d55-3b1f6f0c9e11",
        "KERNEL_IMAGE": "other",
        "KERNEL_LAUNCH_TIMEOUT": "0.1",
        "KERNEL_NAMESPACE": "default",
        "KERNEL_POD_NAME": "mine",
        "KERNEL_VOLUMES": "[{name: extra, emptyDir: {}}]",
    }
    kernel = ask_gateway(site, "POST", "kernels", {"name": "tensorflow", "env": wishes})["id"]
    assert kernel != wishes["KERNEL_ID"]
    spec = site.get("pod", "-n", "gpuwright", f"kernel-{kernel}")["spec"]
    assert spec["containers"][0]["image"] == site.image("kernel")
    assert [volume["name"] for volume in spec["volumes"]] == ["work", "shm", "launcher"]
    assert site.json("inspect")["booked"] == 2
    ask_gateway(site, "DELETE", f"kernels/{kernel}")
    eventually(lambda: site.json("inspect")["booked"] == 0, "the share to come back")


@pytest.mark.keeps_provisioning
def test_a_kernel_in_an_image_with_only_ipykernel_is_interrupted_restarted_and_stopped(provisioned):
    site = provisioned

    def processes():
        return "".join(site.sh(host, "pgrep -f ipykernel_launcher", check=False) for host in ("gpu1", "gpu2"))

    kernel = started(site, "tensorflow")
    fill = "import getpass; x = open('/dev/shm/batch', 'wb', 0).write(bytes(100 << 20))"
    assert client(site, "run", kernel, f"{fill}; print(x, getpass.getuser())") == f"{100 << 20} user"
    assert client(site, "run", kernel, SLEEP) == "started\nKeyboardInterrupt"
    assert client(site, "run", kernel, "print(x)") == str(100 << 20)

    [secret] = secrets(site)
    key = json.loads(base64.b64decode(secret["data"]["connection.json"]))["key"]
    for command in (
        "logs deploy/gpuwright-gateway",
        f"logs kernel-{kernel}",
        f"get -o json pod/kernel-{kernel}",
    ):
        assert key not in site.lab.kubectl(*command.split(), *OWN).stdout

    [first] = pods(site)
    assert ask_gateway(site, "POST", f"kernels/{kernel}/restart")["id"] == kernel
    [second] = pods(site)
    assert second != first
    assert client(site, "run", kernel, "x") == "NameError"
    assert processes()
    stop(site, kernel)
    assert not processes()
    eventually(lambda: not secrets(site), "the keys to go with their pods")


@pytest.mark.full
def test_other_images_serve_as_kernels_or_are_told_why_not(offering):
    images = {
        "pytorch": {"image": "pytorch"},
        "two": {"image": f"docker.io/{kernels.TWO_PYTHONS}", "entrypoint": False},
        "elyra": {"image": pins.LAB_ELYRA_KERNEL_IMAGE},
        "bare": {"image": pins.TENSORFLOW_IMAGE},
        "missing": {"image": "docker.io/library/missing:1"},
    }
    site = offering(kernels=images, default_kernel="pytorch")
    checks = {
        "pytorch": ("os.environ['CONDA_DEFAULT_ENV'], ipykernel.version_info >= (7,)", "base True"),
        "two": ("sys.executable", "/opt/conda/bin/python"),
        "elyra": ("os.path.basename(sys.argv[0])", "launch_ipykernel.py"),
    }
    for name, (shown, expected) in checks.items():
        kernel = started(site, name)
        assert client(site, "run", kernel, f"import ipykernel, os, sys; print({shown})") == expected
        assert client(site, "run", kernel, SLEEP) == "started\nKeyboardInterrupt"
        assert "hmac-sha256" not in site.lab.kubectl("logs", *OWN, f"kernel-{kernel}").stdout
        stop(site, kernel)
    assert "No Python 3 in this image can import ipykernel" in start(site, "bare")["message"]
    assert "cannot get its image" in start(site, "missing")["message"]
    eventually(lambda: not pods(site), "the failed pods to go")


@pytest.mark.full
def test_kernels_run_under_a_sites_taints_quota_and_pod_security(offering):
    site = offering(tolerations=["sku=gpu:NoSchedule"], default_cpu_limit=1, default_memory_limit="1Gi")
    kubectl, level = site.lab.kubectl, "pod-security.kubernetes.io/enforce"
    hard = f"--hard=requests.{names.GPU_MEM}=2,limits.cpu=8,limits.memory=8Gi"
    kubectl("create", "quota", "team", *OWN, hard)
    eventually(lambda: site.get("quota", "team", *OWN)["status"].get("used"), "the quota to be counted")
    try:
        kubectl("taint", "nodes", "gpu1", "gpu2", "sku=gpu:NoSchedule")
        kubectl("label", "--overwrite", "namespace", "gpuwright", f"{level}=restricted")
        kubectl("rollout", "restart", *OWN, "deploy/gpuwright-gateway")
        kubectl("rollout", "status", *OWN, "--timeout=120s", "deploy/gpuwright-gateway")
        kernel = started(site, "tensorflow")
        assert "exceeded quota: team" in start(site, "tensorflow")["message"]
        # The quota is full, but a restart takes only what the kernel had.
        assert ask_gateway(site, "POST", f"kernels/{kernel}/restart").get("id") == kernel
        kubectl("patch", "quota", "team", *OWN, "-p", '{"spec": {"hard": {"limits.cpu": "1"}}}')
        eventually(
            lambda: site.get("quota", "team", *OWN)["status"]["hard"]["limits.cpu"] == "1", "the quota"
        )
        assert "exceeded quota: team" in ask_gateway(site, "POST", f"kernels/{kernel}/restart")["message"]
        assert ask_gateway(site, "GET", "kernels") == []
    finally:
        kubectl("taint", "nodes", "gpu1", "gpu2", "sku-", check=False)
        kubectl("label", "--overwrite", "namespace", "gpuwright", f"{level}=baseline")


@pytest.mark.full
def test_a_pytorch_notebook_shows_the_quota_that_refuses_its_kernel(provisioned):
    site, workspaces = provisioned, Workspaces(provisioned)
    try:
        workspaces("create", "notes", "--kind", "jupyter", "--image", "pytorch")
        site.lab.kubectl("create", "quota", "team", *OWN, f"--hard=requests.{names.GPU_MEM}=2")
        eventually(lambda: site.get("quota", "team", *OWN)["status"].get("used"), "the quota to be counted")
        with workspaces.connected("notes") as directions:
            base, _, token = directions["url"].partition("lab?token=")
            with httpx.Client(base_url=base, params={"token": token}, trust_env=False, timeout=90) as jupyter:
                first, second = (jupyter.post("api/kernels", json={}).json() for _ in range(2))
        pod = site.get("pod", *OWN, f"kernel-{first['id']}")
        assert pod["spec"]["containers"][0]["image"] == site.image("pytorch")
        assert "exceeded quota: team" in second["message"]
    finally:
        site.lab.kubectl("delete", "resourcequotas", *OWN, "--all")
        workspaces.clear()
