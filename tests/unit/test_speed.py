"""What keeps a run with nothing to change cheap. The times themselves come from benchmarks/fleet."""

import json
import socket
import subprocess
import sys
import tempfile
import threading

import pytest

from gpuwright.controller.clients import remote
from gpuwright.controller.clients.remote import Output
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning import own_image
from gpuwright.controller.planning.model import LoadImage
from gpuwright.controller.planning.survey import host_request
from gpuwright.controller.steps import catalog
from gpuwright.controller.steps.images.plan import _load_own_image
from gpuwright.host import docker, survey
from gpuwright.host.system import Failure
from tests.unit.builders import CONTAINERD, actions_of, control_plane, machine, world
from tests.unit.controller.clients.test_remote import Local

IMAGE = own_image.reference(Settings())


def modules_after(code, *flags):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    done = subprocess.run(
        [sys.executable, *flags, "-c", report + code], capture_output=True, text=True, check=True
    )
    return set(done.stderr.split())


def test_help_imports_nothing_heavy():
    loaded = modules_after("sys.argv[1:] = ['--help']; import gpuwright.__main__")
    assert "gpuwright.cli.changing" in loaded
    heavy = {"ansible", "gevent", "grpc", "httpx", "kubernetes", "pydantic", "pyinfra", "rich", "yaml"}
    assert not heavy & loaded


def test_the_code_sent_to_hosts_leaves_slow_imports_until_they_are_needed():
    loaded = modules_after(f"sys.path[:0] = {sys.path}; import gpuwright.host.main", "-S")
    assert "gpuwright.host.survey" in loaded
    assert not {"configparser", "hashlib", "http.client", "ssl", "tempfile", "uuid"} & loaded


def test_a_host_compiles_only_the_modules_that_the_operation_uses(monkeypatch):
    unused = ("gpuwright.host.unused", "this is not Python")
    used = ("gpuwright.host.used", "VALUE = 7")
    main = "from gpuwright.host import unused, used\ndef serve(*_): return {'result': used.VALUE}"
    sources = [*remote._sources(), unused, used, ("gpuwright.host.main", main)]
    monkeypatch.setattr(remote, "_packed_sources", lambda: remote._packed(sources))
    assert remote.Remote("gpu1", Local(), sys.executable).call("any", {}) == 7


@pytest.mark.parametrize("joins", [False, True])
def test_only_a_host_that_is_to_join_is_asked_what_joining_needs(monkeypatch, joins):
    monkeypatch.setattr(survey.kubeadm, "membership", lambda: {"traces": []})
    monkeypatch.setattr(survey.kubeadm, "groundwork", lambda: {"swap": []})
    request = host_request(Settings(cluster=joins), stock=False)
    assert bool(survey._membership(survey.Reader(), request)["groundwork"]) == joins


class Surveyed:
    def __init__(self, survey):
        self.survey, self.commands = survey, 0

    def run(self, command, stdin):
        self.commands += 1
        return Output(0, remote._MARKER + json.dumps({"result": self.survey.model_dump(mode="json")}), "")


def test_one_round_trip_to_a_worker_serves_every_step():
    workers = [machine("gpu1"), machine("gpu2")]
    shells = {one.name: Surveyed(one.survey) for one in workers}
    fleet = Fleet(world(*workers).inventory, shells.get)
    fleet.plan([catalog.RECOVER])
    assert {change.step for change in fleet.plan(catalog.select()).changes} >= {
        "toolkit",
        "runtime",
        "images",
    }
    assert [shell.commands for shell in shells.values()] == [1, 1]


@pytest.mark.parametrize("build", [machine, control_plane])
@pytest.mark.parametrize(("held", "loads"), [([], 1), ([f"{IMAGE}-older"], 1), ([IMAGE], 0)])
def test_the_image_goes_only_to_a_node_that_lacks_it(build, held, loads):
    node = build(containerd={**CONTAINERD, "images": held})
    assert len(actions_of(_load_own_image(node), LoadImage)) == loads


def test_the_image_goes_to_no_host_that_runs_no_pod_of_ours():
    for host in (machine(kubelet=None, containerd=None), machine(gpu=False)):
        assert list(_load_own_image(host)) == []


@pytest.fixture
def dockerd():
    """A socket that gives these answers, one for each connection."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/socket")
        server.listen()

        def serve(answers):
            for answer in answers:
                with server.accept()[0] as client:
                    client.recv(4096)
                    client.sendall(answer.encode())

        def start(*answers):
            threading.Thread(target=serve, args=[answers], daemon=True).start()
            return f"unix://{folder}/socket"

        yield start


def test_a_survey_reads_dockers_socket(dockerd, program):
    program("docker", "exit 1")
    listed = [{"RepoTags": None}, {"RepoTags": ["ours:1", "ours-too:1"]}, {"RepoTags": ["theirs:2"]}]
    address = dockerd(*(f"HTTP/1.0 200 OK\r\n\r\n{json.dumps(one)}" for one in ({"ID": "a"}, listed)))
    assert docker.read(address, "ours") == ({"ID": "a"}, ["ours:1"])


@pytest.mark.parametrize("answer", ["", "HTTP/1.0 403 Forbidden\r\n\r\n{}", 'HTTP/1.0 200 OK\r\n\r\n{"ID'])
def test_after_a_bad_answer_the_client_explains(dockerd, program, answer):
    program("docker", "echo authorization denied; exit 1")
    with pytest.raises(Failure, match="authorization denied"):
        docker.read(dockerd(answer), "ours")


def test_a_run_starts_without_the_http_client_and_pyinfra():
    assert not {"httpx", "paramiko", "pyinfra"} & modules_after("import gpuwright.cli.run")
