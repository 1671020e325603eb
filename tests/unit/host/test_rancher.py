"""Finding k3s or RKE2 on a host, keeping its token there, and restarting it."""

import json

import pytest

from gpuwright.host import kubectl, rancher, rancher_daemons, rancher_survey, survey
from gpuwright.host.system import Failure

TOKEN = "K10" + "ab" * 32 + "::server:hunter2hunter2"


@pytest.fixture
def install(tmp_path, program, monkeypatch):
    """Installs a unit whose program, configuration and data are all under tmp_path."""
    monkeypatch.setattr(rancher, "_UNIT_FOLDERS", [str(tmp_path)])
    monkeypatch.setattr(rancher, "_KUBEADM_NODE", str(tmp_path / "kubelet.conf"))
    monkeypatch.setattr(rancher, "processes", lambda *names: [])

    def unit(name="k3s", arguments="server", files=None, variables="", state="active"):
        answers = f"""case $* in
            --version) echo {name} version v1.31.2+{name}1;;
            *version) printf 'Client:\\n  Version: v9.9.9\\n\\nServer:\\n  Version:  v2.0.4-k3s2\\n';;
            *info) echo '{{"config": {{"containerd": {{"defaultRuntimeName": "runc"}}}}}}';;
        esac"""
        binary = program(name, answers)
        files = {
            "config.yaml": f"data-dir: {tmp_path}/data\n",
            f"{name}-any.service": "",
            "variables": f"{name.upper()}_CONFIG_FILE='{tmp_path}/config.yaml'\n{variables}",
            **(files or {}),
        }
        for path, text in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        (tmp_path / "data").mkdir(exist_ok=True)
        (tmp_path / "data/bin").symlink_to(tmp_path / "bin")
        for client in ("ctr", "crictl") * (name == "rke2"):
            program(client, answers)
        program(
            "systemctl",
            f"echo 'ExecStart={{ path={binary} ; argv[]={binary} {arguments} ; ignore_errors=no }}'\n"
            f"echo 'EnvironmentFiles={tmp_path}/variables (ignore_errors=yes)'\n"
            f"echo ActiveState={state}; echo KillMode=process",
        )
        return binary

    return unit


def surveyed():
    reader = survey.Reader()
    return rancher_survey.survey(rancher.find(), reader.add, "ours"), reader.contents


@pytest.mark.parametrize("name", ["k3s", "rke2"])
def test_the_kubelet_and_containerd_are_found_with_no_process_of_theirs(install, tmp_path, name):
    options = {"config.yaml.d/50-rancher.yaml": json.dumps({"kubelet-arg": ["--root-dir=/k"]})}
    install(name, "agent --node-name=n1", options)
    found, _ = surveyed()
    assert (found["kubelet"]["root"], found["kubelet"]["name_override"]) == ("/k", "n1")
    assert (found["containerd"]["version"], found["containerd"]["default_runtime"]) == ([2, 0], "runc")
    assert found["containerd"]["config"] == f"{tmp_path}/data/agent/etc/containerd/config.toml"
    assert (found["rancher"]["version"], found["rancher"]["is_server"]) == ([1, 31], False)


def test_a_stopped_node_does_not_look_bare(install):
    install(state="inactive")
    found, _ = surveyed()
    assert (found["distribution"], found["kubelet_stopped"], found["kubelet"]) == ("k3s", True, None)


@pytest.mark.parametrize("name", ["k3s", "rke2"])
def test_kubectl_is_the_distributions_own_unless_its_unit_is_left_on_a_kubeadm_node(install, tmp_path, name):
    binary = install(name)
    own = [binary, "kubectl"] if name == "k3s" else [f"{tmp_path}/data/bin/kubectl"]
    assert kubectl.as_admin() == [*own, "--kubeconfig", f"/etc/rancher/{name}/{name}.yaml"]
    (tmp_path / "kubelet.conf").touch()
    assert kubectl.as_admin() == ["kubectl", "--kubeconfig", "/etc/kubernetes/admin.conf"]


@pytest.mark.parametrize(
    "text",
    [
        f"token: {TOKEN}\ndefault-runtime: crun\n",
        f"\ufeff---\r\ndefault-runtime: crun\r\n# token: {TOKEN}\r\nagent-token: |\r\n  {TOKEN}\r\n",
        f"  'default-runtime': crun\n  datastore-endpoint:\n    {TOKEN}\n",
        f"kube-scheduler-arg:\n- v=2\n  # {TOKEN}\netcd-arg:\n- {TOKEN}\ndefault-runtime : crun",
        f"tls-san: [\n  {TOKEN},\n]\ndefault-runtime: crun\n",
        json.dumps({"token": TOKEN, "default-runtime": "crun"}),
    ],
)
def test_the_token_stays_on_the_host(install, text):
    flags = f"server --token {TOKEN} -t={TOKEN} --docker --agent-token={TOKEN} --kube-scheduler-arg v=3"
    install("k3s", flags, {"config.yaml.d/a.YML": text, "config.yaml.d/b.bak": TOKEN}, f"K3S_TOKEN={TOKEN}")
    found, files = surveyed()
    assert "hunter2" not in json.dumps(found)
    assert files == {}
    assert rancher.find().last("default-runtime") == "crun"
    assert found["rancher"]["flags"] == [("docker", "true"), ("kube-scheduler-arg", "v=3")]


def test_a_file_whose_entries_share_a_line_is_not_sent():
    assert rancher.only_options(f"{{default-runtime: crun, token: {TOKEN}}}") is None


@pytest.mark.parametrize(
    ("text", "follows", "default"),
    [
        ('{{ template "base" . }}\n[extra]\n', True, None),
        ('default_runtime_name = "{{ .NodeConfig.DefaultRuntime }}"', True, None),
        ("version = 3\n", False, None),
        ('{{ template "base" . }}\n  default_runtime_name = "nvidia"\n', False, "nvidia"),
    ],
)
def test_containerd_2_takes_the_template_for_version_3_first(install, text, follows, default):
    folder = "data/agent/etc/containerd"
    install(files={f"{folder}/config-v3.toml.tmpl": text, f"{folder}/config.toml.tmpl": ""})
    template = surveyed()[0]["rancher"]["template"]
    assert template["path"].endswith("config-v3.toml.tmpl")
    assert (template["follows_option"], template["default_runtime"]) == (follows, default)


@pytest.fixture
def restart(install, program, monkeypatch, tmp_path):
    """Restarts an agent whose unit then shows these properties, and waits for it."""
    install(arguments="agent")
    service = rancher.find()
    monkeypatch.setattr(rancher, "find", lambda: service)
    monkeypatch.setattr(rancher_daemons.Service, "settle_seconds", 0)
    monkeypatch.setattr(rancher_daemons, "_START_SECONDS", 0)

    def run(after, default_runtime="runc"):
        state = tmp_path / "state"
        state.write_text("ActiveState=active\nInvocationID=old\n")
        program("systemctl", f'[ "$1 $2" = "restart --no-block" ] && printf "{after}" >{state}; cat {state}')
        spec = {"kind": "containerd", "unit": "u", "address": rancher.SOCKET, "timeout": 0}
        daemon = rancher_daemons.from_spec({**spec, "default_runtime": default_runtime})
        daemon.activate()
        daemon.wait_until_healthy(changed=True)
        return state.read_text()

    return run


def test_only_a_new_run_of_the_service_with_the_new_runtime_is_healthy(restart):
    assert "new" in restart("ActiveState=active\nInvocationID=new")
    for after in ("ActiveState=active\nInvocationID=old", "ActiveState=activating\nInvocationID=new"):
        with pytest.raises(Failure, match="has not started"):
            restart(after)
    with pytest.raises(Failure, match="still runc"):
        restart("ActiveState=active\nInvocationID=new", default_runtime="nvidia")


def test_a_crash_loop_is_told_from_a_slow_start(restart):
    with pytest.raises(Failure, match="exits each time"):
        restart("ActiveState=activating\nInvocationID=new\nNRestarts=2")


def test_the_log_is_cut_to_its_errors_and_holds_no_token(program):
    program("journalctl", f"echo 'level=fatal msg=\"bad {TOKEN} here\"'; seq 100")
    assert rancher_daemons.Service({"unit": "u"}).logs() == 'level=fatal msg="bad <hidden> here"'
