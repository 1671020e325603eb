"""Workspaces, with the real ssh, JupyterLab, code-server and Chromium."""

import json
import os
import subprocess
import time

import httpx
import pytest

from gpuwright.lab.build.workspaces import MUSL
from gpuwright.shared import names
from tests.lab.site import eventually, run
from tests.lab.workspaces import HOMES, Workspaces, browser_page

UUIDS = ("nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader")
AWKWARD = "a'b\"c $(HOME) $$ `id`; é"
KERNEL_IDLE = 12


@pytest.fixture
def workspaces(provisioned, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    made = Workspaces(provisioned)
    yield made
    made.clear()


@pytest.mark.full
def test_ssh_sees_one_card_and_keeps_its_file_and_host_key(workspaces):
    site, key, other = workspaces.site, workspaces.key("ann"), workspaces.key("bob")
    image = f"{site.lab.registry}/{MUSL}"
    options = ("--key", key, "--image", image, "--node", "gpu1", "--env", f"NOTE={AWKWARD}")
    workspaces("create", "box", "--kind", "ssh", "--gpu-mem", "4", *options)
    ((units, card),) = workspaces.bookings().values()
    assert units == 4
    assert workspaces("connect", "box", command=UUIDS).stdout.split() == [card]

    content = os.urandom(300_000)
    (site.folder / "sent").write_bytes(content)
    with workspaces.connected("box") as directions:
        config = workspaces.ssh_config(directions)
        ssh = ("ssh", "-F", config, directions["host"])
        seen = run(*ssh, "env; ls /lib /var/run/secrets; which sshd", code=1).stdout.splitlines()
        assert {f"NOTE={AWKWARD}", "CUDA_VERSION=12.8.1", "ALIYUN_COM_GPU_MEM_CONTAINER=4"} <= set(seen)
        assert any(line.startswith("PATH=/home/user/.local/bin:/usr/local/cuda/bin:") for line in seen)
        assert any(line.startswith("ld-musl-") for line in seen)
        assert "kubernetes.io" not in seen
        run("scp", "-F", config, "sent", f"{directions['host']}:kept", cwd=site.folder)
        host_key = run("ssh-keyscan", "-p", str(directions["port"]), "127.0.0.1").stdout.split()[-1]

    workspaces("stop", "box")
    assert workspaces.bookings() == {}
    assert "is stopped" in workspaces("connect", "box", code=1).stderr
    workspaces("start", "box")
    (pod,) = workspaces.objects("pods")
    with workspaces.connected("box") as directions:
        config = workspaces.ssh_config(directions)
        assert run("ssh-keyscan", "-p", str(directions["port"]), "127.0.0.1").stdout.split()[-1] == host_key
        run("sftp", "-F", config, "-b", "-", directions["host"], stdin="get kept back", cwd=site.folder)
        assert (site.folder / "back").read_bytes() == content

        workspaces("keys", "box", "--key", other)
        assert "Permission denied (publickey)" in run(*ssh, "true", code=255).stderr
        assert run(*ssh[:1], "-i", str(other.with_suffix("")), *ssh[1:], "whoami").stdout == "user\n"
    (after,) = workspaces.objects("pods")
    assert after["status"]["containerStatuses"] == pod["status"]["containerStatuses"]

    assert site.json("plan", "--only", "workspaces")["changes"] == []
    workspaces("delete", "box")
    assert workspaces.states() == {"box": "deleted"}
    workspaces("delete", "box", "--data", code=2)
    assert site.sh("gpu1", f"ls {HOMES}/box") == "kept\n"
    workspaces("delete", "box", "--data", "--yes")
    assert site.sh("gpu1", f"ls -A {HOMES}/box") == ""
    assert workspaces.objects("all,configmaps,secrets,pvc,pv") == []


CELL = """\
import os, pathlib, subprocess
pathlib.Path("result.txt").write_text("from the kernel")
print("Share:", os.environ["ALIYUN_COM_GPU_MEM_CONTAINER"], "GiB")
print(subprocess.getoutput("nvidia-smi -L"))
6 * 7"""


GREET = """url => new Promise(done => {
    const socket = new WebSocket(url)
    const header = {msg_id: "hello", msg_type: "kernel_info_request", session: "s", version: "5.3"}
    const request = {header, parent_header: {}, metadata: {}, content: {}, channel: "control"}
    socket.onopen = () => setTimeout(() => socket.send(JSON.stringify(request)), 500)
    socket.onmessage = event => event.data.includes("kernel_info_reply") && done()
    socket.onerror = () => done(Promise.reject("no connection"))
})"""


def run_cell(page, code):
    page.locator(".jp-Notebook .jp-Cell .cm-content").last.click()
    page.keyboard.insert_text(code)
    page.keyboard.press("Shift+Enter")


@pytest.mark.full
def test_a_notebooks_kernel_holds_a_share_only_while_it_is_used(workspaces):
    site = workspaces.site
    site.set(kernel_idle_timeout=KERNEL_IDLE)
    workspaces("create", "notes", "--kind", "jupyter", "--gpu-mem", "3")
    assert workspaces.bookings() == {}
    with workspaces.connected("notes") as directions, browser_page() as page:
        base, _, token = directions["url"].partition("lab?token=")
        assert httpx.get(f"{base}api/contents", trust_env=False).status_code == 403
        page.goto(directions["url"])
        page.locator('.jp-LauncherCard[data-category="Notebook"]').click()
        page.get_by_text("| Idle").wait_for()
        page.get_by_role("button", name="No", exact=True).click()  # To Jupyter's news.
        run_cell(page, CELL)
        page.locator(".jp-OutputArea-executeResult").get_by_text("42").wait_for()
        page.screenshot(path=os.environ.get("GPUWRIGHT_SCREENSHOT") or site.folder / "jupyterlab.png")
        printed = page.locator(".jp-OutputArea").first.inner_text()

        # A silent cell outlasts the limit, though another client's greeting makes the kernel say "idle".
        run_cell(page, f"import time; time.sleep({KERNEL_IDLE + 9}); 'out' + 'lasted'")
        (kernel,) = page.request.get(f"{base}api/kernels?token={token}").json()
        page.evaluate(GREET, f"{base.replace('http', 'ws')}api/kernels/{kernel['id']}/channels?token={token}")
        ((pod, (units, card)),) = workspaces.bookings().items()
        assert (pod, units) == (f"kernel-{kernel['id']}", 3)
        assert "Share: 3 GiB" in printed
        assert [word for word in printed.split() if word.startswith("GPU-")] == [f"{card})"]
        assert site.get("pod", "-n", "gpuwright", pod)["spec"]["automountServiceAccountToken"] is False
        page.get_by_text("'outlasted'").wait_for(timeout=40_000)

        eventually(
            lambda: page.wait_for_timeout(1000) or len(workspaces.objects("pods")) == 1, "the cull", 60
        )
        assert workspaces.bookings() == {}
        written = page.request.get(f"{base}api/contents/result.txt?token={token}").json()
        assert written["content"] == "from the kernel"


@pytest.mark.full
def test_code_server_takes_only_its_password_and_stops_when_idle(workspaces, monkeypatch):
    """With a kubeconfig, where the other tests go through the control plane."""
    site, context = workspaces.site, workspaces.site.lab.kubectl("config", "current-context").stdout.strip()
    site.set(kubeconfig=str(site.lab.kubeconfig), kube_context=context)
    monkeypatch.setenv("PATH", str(site.lab.kubectl_path.parent), prepend=os.pathsep)
    workspaces("create", "code", "--kind", "code-server", "--gpu-mem", "2", "--idle-timeout", "8")
    with workspaces.connected("code") as directions, httpx.Client(trust_env=False) as client:
        url = directions["url"]
        refused = client.post(f"{url}login", data={"password": "wrong"})
        assert "Incorrect password" in refused.text
        assert "login" in client.get(url).headers["location"]
        assert client.post(f"{url}login", data={"password": directions["password"]}).status_code == 302
        assert "vscode-workbench-web-configuration" in client.get(url, follow_redirects=True).text
        time.sleep(3)  # For the idle watch to see this connection.
    eventually(lambda: not workspaces.objects("pods"), "the idle stop", 60)
    assert workspaces.states() == {"code": "stopped"}
    assert workspaces.bookings() == {}


@pytest.mark.full
def test_a_login_or_a_gpu_process_keeps_a_workspace_on_stock_tensorflow(workspaces):
    options = ("--key", workspaces.key("ann"), "--idle-timeout", "15", "--expose", "nodeport", "--root")
    workspaces("create", "tf", "--kind", "ssh", "--gpu-mem", "2", *options)
    job = "sleep 17; whoami; nohup sleep 25 </dev/nvidiactl >/dev/null 2>&1 &"
    assert workspaces("connect", "tf", command=[job]).stdout == "root\n"
    time.sleep(20)
    (listed,) = workspaces.site.json("workspace", "list")["workspaces"]
    assert listed["state"] == "running"
    assert workspaces.site.sh(
        "cp1", f"ssh-keyscan -t ed25519 -p {' '.join(listed['address'].split(':')[::-1])}"
    )
    eventually(lambda: workspaces.states() == {"tf": "stopped"}, "the idle stop", 60)


@pytest.mark.full
def test_declared_workspaces_follow_the_settings_and_keep_their_homes(workspaces, engine):
    site, key, other = workspaces.site, workspaces.key("ann"), workspaces.key("bob")
    dev = {"kind": "ssh", "gpu_mem": 2, "keys": [key.read_text()], "cpu": 0.25, "memory": "1024Mi"}
    dev |= {"image": f"{site.lab.registry}/{MUSL}", "env": {"EMPTY": "", "PRICE": "$5"}}

    def login(private, line, **options):
        return workspaces("connect", "dev", "--identity", private.with_suffix(""), command=[line], **options)

    site.set(workspaces={"dev": dev})
    site.apply(engine, "workspaces")
    assert login(key, 'echo "$PRICE" >kept; cat kept').stdout == "$5\n"
    workspaces("delete", "dev", code=2)
    dev["keys"] = [other.read_text()]
    site.apply(engine, "workspaces")
    login(key, "true", code=255)

    workspaces("stop", "dev")
    dev["gpu_mem"] = 5
    site.apply(engine, "workspaces")
    assert workspaces.states() == {"dev": "stopped"}
    site.set(workspaces={})
    site.apply(engine, "workspaces")
    assert workspaces.states() == {"dev": "deleted"}
    site.undo(engine, "rollback")
    assert login(other, "cat kept; echo $ALIYUN_COM_GPU_MEM_CONTAINER").stdout == "$5\n5\n"


@pytest.mark.full
def test_a_workspace_waits_for_its_homes_node_and_says_what_it_cannot_get(workspaces):
    site = workspaces.site
    small = ("--kind", "ssh", "--key", workspaces.key("ann"), "--image", f"{site.lab.registry}/{MUSL}")
    assert "no node offers" in workspaces("create", "big", *small, "--gpu-mem", "99", code=2).stderr
    assert "OrionX" in workspaces("create", "big", *small, "--orion-mem", "5000", code=2).stderr
    assert workspaces.states() == {}
    workspaces("create", "bare", *small, "--node", "gpu2")
    assert workspaces("connect", "bare", command=["ls /dev | grep -c nvidia"], code=1).stdout == "0\n"
    workspaces("stop", "bare")
    site.lab.kubectl("cordon", "gpu2")
    try:
        workspaces("start", "bare", "--no-wait")
        eventually(lambda: workspaces.states() == {"bare": "waiting"}, "a pending pod")
    finally:
        site.lab.kubectl("uncordon", "gpu2")
    workspaces("start", "bare")

    site.start(site.pod("hog", share=14, node="gpu2"))
    site.set(share_wait=2)
    refusal = workspaces("create", "late", *small, "--gpu-mem", "4", "--node", "gpu2", code=1).stderr
    assert "stays in line" in refusal


@pytest.mark.full
def test_the_api_server_takes_a_request_to_orionx(workspaces):
    site = workspaces.site

    def offer(amount):
        status = {part: {"virtaitech.com/gpu": amount} for part in ("capacity", "allocatable")}
        patch = json.dumps({"status": status})
        site.lab.kubectl("patch", "node", "gpu2", "--subresource=status", "--type=merge", "-p", patch)

    offer("100")
    try:
        asked = ("--orion-mem", "5000", "--orion-ratio", "60", "--orion-mode", "on-demand", "--no-wait")
        workspaces("create", "vgpu", "--kind", "ssh", "--key", workspaces.key("ann"), *asked)
        (pod,) = eventually(lambda: workspaces.objects("pods"), "its pod")
    finally:
        offer(None)
    container = pod["spec"]["containers"][0]
    env = {one["name"]: one.get("value") for one in container["env"]}
    assert pod["spec"]["schedulerName"] == "orion-scheduler"
    assert container["resources"]["limits"] == {"virtaitech.com/gpu": "1"}
    assert [env[f"ORION_{name}"] for name in ("GMEM", "RATIO", "RESERVED", "VGPU")] == [
        "5000",
        "60",
        "0",
        "1",
    ]


@pytest.mark.full
def test_a_kernel_says_that_it_gets_no_share_and_ends_with_its_gateway(workspaces):
    site = workspaces.site
    kernels = {"small": {"gpu_mem": 1, "env": {"NOTE": AWKWARD}}, "vast": {"gpu_mem": 40}}
    site.set(kernels=kernels, share_wait=3)
    workspaces("create", "notes", "--kind", "jupyter")
    with workspaces.connected("notes") as directions:
        base, _, token = directions["url"].partition("lab?token=")
        with httpx.Client(base_url=base, params={"token": token}, trust_env=False, timeout=90) as client:
            refused = client.post(
                "api/sessions", json={"path": "a", "type": "notebook", "kernel": {"name": "vast"}}
            )
            assert "cannot get 40 GiB of a GPU" in refused.json()["message"]
            eventually(lambda: len(workspaces.objects("pods")) == 1, "the pending pod to go", 10)
            started = client.post("api/kernels", json={})
            assert started.status_code == 201, started.text
            pod = f"kernel-{started.json()['id']}"
    assert site.lab.kubectl("exec", "-n", "gpuwright", pod, "--", "printenv", "NOTE").stdout == f"{AWKWARD}\n"
    crash = (
        "exec",
        "-n",
        "gpuwright",
        "deploy/workspace-notes",
        "-c",
        "gateway",
        "--",
        "pkill",
        "-9",
        "jupyter",
    )
    subprocess.run(site.lab.kubectl_command(*crash), capture_output=True)
    eventually(lambda: not workspaces.bookings(), "the restarted gateway to delete the kernel", 60)


@pytest.mark.full
def test_a_home_comes_from_the_default_storage_class(workspaces):
    site, path = workspaces.site, "/var/lib/gpuwright-homes/disk"
    about = {"name": "disks", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    by_hand = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    disk = {"storageClassName": "disks", "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    disk["hostPath"] = {"path": path, "type": "DirectoryOrCreate"}
    named = {"name": "disk", "labels": {names.WORKSPACE_LABEL: "box"}}
    site.create(
        {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": about, **by_hand},
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": named, "spec": disk},
    )
    try:
        options = ("--key", workspaces.key("ann"), "--image", f"{site.lab.registry}/{MUSL}", "--node", "gpu2")
        workspaces("create", "box", "--kind", "ssh", "--gpu-mem", "1", "--home-size", "1Gi", *options)
        workspaces("connect", "box", command=["echo here >file"])
        assert site.sh("gpu2", f"cat {path}/file") == "here\n"
    finally:
        site.lab.kubectl("delete", "storageclass", "disks")
