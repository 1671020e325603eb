"""The manual's commands as they are printed, typed into a shell in a folder like a clone."""

import json
import shutil
import subprocess

import pytest
import yaml

from gpuwright.shared import pins
from tests import manual
from tests.lab.site import BIN, ROOT, changed, eventually, run
from tests.lab.workspaces import Workspaces

README = "../README.md"


class Reader:
    def __init__(self, site):
        self.site, self.folder = site, site.folder
        for name in ("deploy_scripts", "inventory", "playbooks"):
            (self.folder / name).symlink_to(ROOT / name)
        self.env = {
            "GPUWRIGHT_INVENTORY": str(self.folder / "hosts.ini"),
            "KUBECONFIG": str(site.lab.kubeconfig),
            "PATH": f"{BIN}:{site.lab.kubectl_path.parent}:/usr/sbin:/usr/bin:/sbin:/bin",
        }
        self.put_hosts_into(self.folder)

    def put_hosts_into(self, folder):
        groups = self.site.document["all"]["children"]
        lines = [
            line
            for name, group in groups.items()
            for line in (
                f"[{name}]",
                *(f"{host} ansible_port={self.site.hosts[host]['ansible_port']}" for host in group["hosts"]),
            )
        ]
        (folder / "group_vars").mkdir(parents=True, exist_ok=True)
        (folder / "hosts.ini").write_text("\n".join(lines))
        (folder / "group_vars/all.yml").write_text(yaml.safe_dump(self.site.variables))

    def lines(self, page, holding, language="sh"):
        lines = manual.block(page, language, holding).splitlines()
        return [one[2:] for one in lines if one.startswith("$ ")] if language == "console" else lines

    def type(self, *lines, **options):
        return run(
            "bash", "-eo", "pipefail", "-c", "\n".join(lines), cwd=self.folder, env=self.env, **options
        )


@pytest.fixture
def reader(provisioned):
    return Reader(provisioned)


def test_the_readmes_first_steps(reader):
    _, init, plan, apply = reader.lines(README, "gpuwright init")
    reader.type(init)
    reader.put_hosts_into(reader.folder / "site")
    assert reader.type(plan, apply).stdout.count("Nothing to change.") == 2


def test_the_labs_commands(reader):
    *lines, _ = reader.lines("lab.md", "lab kubectl")
    printed = reader.type(*lines).text
    assert [
        text
        for text in ("already up", "Nothing to change.", "Tesla T4", "gpu2   Ready")
        if text not in printed
    ] == []


def test_a_pod_with_a_share_and_who_holds_it(reader):
    site = reader.site
    text = manual.block("sharing.md", "yaml", "kind: Pod")
    pod = yaml.safe_load(text.replace(pins.CUDA_IMAGE, site.variables["gpuwright_cuda_image"]))
    pod["metadata"]["labels"] = {"test": "share"}
    site.create(pod)
    eventually(lambda: site.get("pod", "share")["status"]["phase"] == "Succeeded", "the pod's end")
    assert site.lab.kubectl("logs", "share").stdout.count("Tesla T4") == 1

    site.start(site.pod("four", share=4, node="gpu2"))
    shown = manual.block("sharing.md", "console", "kubectl inspect").partition("\n")[2]
    assert reader.type(*reader.lines("sharing.md", "kubectl inspect", "console")).stdout == shown

    site.create(site.pod("train", share=20))
    [why] = reader.lines("sharing.md", "gpuwright why", "console")
    assert (
        "20 GiB on one card, and no node can take it" in reader.type(why.replace("team/", "default/")).stdout
    )


def test_preview_prints_what_apply_wrote(reader):
    site = reader.site
    originals = {
        "daemon.json": ("gpu1", "/etc/docker/daemon.json"),
        "config.toml": ("gpu1", "/etc/containerd/config.toml"),
        "kube-scheduler.yaml": ("cp1", "/etc/kubernetes/manifests/kube-scheduler.yaml"),
    }
    lines = reader.lines("files.md", "gpuwright preview")
    written = [site.sh(host, f"cat {path}") for host, path in originals.values()]
    for name, text in zip(originals, written, strict=True):
        (reader.folder / name).write_text(text)
    docker, *others = (reader.type(line).stdout for line in lines)
    # The lab's kubelets use containerd.
    assert json.loads(docker) == json.loads(written[0]) | {"default-runtime": "nvidia"}
    assert others == written[1:]
    assert "bindVerb: bind" in (reader.folder / "scheduler-config.yaml").read_text()


def test_the_shared_gateway_takes_its_token(reader):
    forward, export, _ = reader.lines("notebooks.md", "port-forward")
    ask = """\
import httpx, os, re
url = "http://" + re.search(r"127.0.0.1:\\d+", open("said").read())[0] + "/api/kernelspecs"
for headers in {}, {"Authorization": "token " + os.environ["JUPYTER_GATEWAY_AUTH_TOKEN"]}:
    print(httpx.get(url, headers=headers, trust_env=False).status_code)
"""
    wait = "for _ in {1..100}; do grep -qs Forwarding said && break; sleep 0.2; done"
    on_any_port = forward.replace(" 8888 &", " :8888 >said &")
    assert (
        reader.type(on_any_port, 'trap "kill $!" EXIT', export, wait, "python -", stdin=ask).stdout
        == "401\n200\n"
    )


@pytest.mark.full
def test_both_engines_commands(reader):
    reader.put_hosts_into(reader.folder / "site")
    settings = json.loads(reader.site.sh("gpu1", "cat /etc/docker/daemon.json"))
    del settings["runtimes"]
    reader.site.write("gpu1", "/etc/docker/daemon.json", json.dumps(settings, indent=2))
    export, dry, one_step = reader.lines("your-cluster.md", "pyinfra_inventory")
    assert "+++ /etc/docker/daemon.json" in reader.type(export, dry).text
    check, whole, limited = reader.lines("ansible.md", "--check --diff")
    assert changed(reader.type(check)) == ["gpu1"]
    reader.type(export, one_step, stdin="\n\n")
    assert [changed(reader.type(line)) for line in (whole, limited)] == [[], []]


@pytest.mark.full
def test_the_workspace_commands(reader, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    workspaces = Workspaces(reader.site)
    reader.env["HOME"] = str(reader.folder)
    (reader.folder / ".ssh").mkdir()
    workspaces.key(".ssh/id_ed25519")

    def first_line_of(line):
        """Of a command that stays until it is ended."""
        argv = [shutil.which("bash"), "-c", f"exec {line}"]
        with subprocess.Popen(argv, env=reader.env, stdout=subprocess.PIPE, text=True) as process:
            try:
                return process.stdout.readline()
            finally:
                process.terminate()

    try:
        create, smi, tunnel, stop = reader.lines("workspaces.md", "workspace stop")
        assert "Tesla T4" in reader.type(create, smi).stdout
        assert first_line_of(tunnel).startswith("Host ")
        reader.type(stop)
        create, tunnel = reader.lines("notebooks.md", "workspace create")
        reader.type(create)
        assert "/lab?token=" in first_line_of(tunnel)
        assert workspaces.states() == {"box": "stopped", "notes": "running"}
    finally:
        workspaces.clear()
