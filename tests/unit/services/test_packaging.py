"""The services against what surrounds them: their image, their objects and the kubelet's wire format."""

import ast
import asyncio
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

import gpuwright
from gpuwright.controller.formats.oci.sources import shipped_sources
from gpuwright.controller.planning.service_objects import extender_entry
from gpuwright.controller.steps.device_plugin.objects import device_plugin_objects
from gpuwright.controller.steps.extender.objects import extender_objects
from gpuwright.services.common.kube import in_cluster_url
from gpuwright.services.device_plugin import wire
from gpuwright.shared import names
from tests.unit.services.builders import free_port
from tests.unit.services.fake_scheduler import Scheduler

PACKAGE = Path(gpuwright.__file__).parent
IMAGE = [PACKAGE.parent / name for name in shipped_sources()]
PLUGIN = device_plugin_objects(image="i", pull_policy="Never", kubelet_dir="/data/kubelet/")
EXTENDER = extender_objects(image="i", pull_policy="Never", port=1234)


def pod_spec(objects):
    return objects[-1]["spec"]["template"]["spec"]


def test_the_services_import_nothing_outside_their_image():
    ours = [
        name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for name in shipped_sources()
    ]
    ours = [*(name for name in ours if name != "gpuwright"), "gpuwright.__version__"]
    libraries = (
        "aiohttp",
        "asyncssh",
        "cryptography",
        "grpc",
        "google.protobuf",
        "numpy",
        "prometheus_client",
        *("authlib", "httpx2", "jinja2", "multidict", "pydantic", "yaml", "yarl"),
    )
    allowed = tuple(f"{name}." for name in (*sys.stdlib_module_names, *ours, *libraries))
    for path in (path for path in IMAGE if path.suffix == ".py" and path.parent.name != "gateway"):
        for statement in ast.walk(ast.parse(path.read_text())):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                prefix = f"{statement.module}." if isinstance(statement, ast.ImportFrom) else ""
                for alias in statement.names:
                    # The package names its API for type checkers, and loads it only when it is asked for.
                    lazy = ("gpuwright.api.",) if path.parts[-2:] == ("gpuwright", "__init__.py") else ()
                    assert f"{prefix}{alias.name}.".startswith(allowed + lazy), path


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("gpuwright.shared.gpu.usage, gpuwright.shared.gpu.policy", {"aiohttp", "grpc", "google.protobuf"}),
        ("gpuwright.services.device_plugin.plugin", {"numpy"}),
    ],
    ids=["controller", "plugin"],
)
def test_no_program_loads_the_libraries_of_another(modules, unwanted):
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not unwanted & set(loaded.split())


@pytest.mark.parametrize("service", ["plugin", "extender"])
def test_the_daemon_sets_command_starts_a_service_that_stops_on_sigterm(api, tmp_path, service):
    port = free_port()
    for path in IMAGE:
        (copy := tmp_path / path.relative_to(PACKAGE.parent)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    objects, local = {
        "plugin": (PLUGIN, [f"--probe-port={port}", "--probe-host=127.0.0.1", f"--kubelet-dir={tmp_path}"]),
        "extender": (EXTENDER, [f"--port={port}"]),
    }[service]
    (container,) = pod_spec(objects)["containers"]
    command = [sys.executable, *container["command"][1:], *container["args"], *local]
    command += [f"--api-server={api.url}", f"--credentials={api.credentials}"]
    (tmp_path / "device-plugins").mkdir()

    async def main():
        async with api.running(), aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http:
            process = await asyncio.create_subprocess_exec(
                *command, env={"PYTHONPATH": str(tmp_path), "PATH": str(tmp_path)}
            )
            try:
                await Scheduler(http).answers(container["livenessProbe"]["httpGet"]["path"], 200)
                # The plugin has neither nvidia-smi nor a kubelet here.
                ready = 200 if service == "extender" else 503
                await Scheduler(http).answers(container["readinessProbe"]["httpGet"]["path"], ready)
            finally:
                process.send_signal(signal.SIGTERM)
                assert await process.wait() == 0

    asyncio.run(main())


@pytest.mark.parametrize(("objects", "component"), [(PLUGIN, "device_plugin"), (EXTENDER, "extender")])
def test_objects_are_labelled_and_tied_together(objects, component):
    account, role, binding, _ = objects
    labels = {names.OWNER_LABEL: names.OWNER, "app.kubernetes.io/component": component}
    assert [each["metadata"]["labels"] for each in objects] == [labels] * 4
    assert (binding["kind"], binding["roleRef"]["name"]) == ("ClusterRoleBinding", role["metadata"]["name"])
    assert (
        binding["subjects"][0]["name"]
        == account["metadata"]["name"]
        == pod_spec(objects)["serviceAccountName"]
    )
    for rule in role["rules"]:
        assert set(rule["verbs"]) <= {"get", "list", "watch"} or all(
            "/" in name or name == "events" for name in rule["resources"]
        )


def test_only_pod_resources_moves_with_the_kubelets_root():
    paths = [volume["hostPath"]["path"] for volume in pod_spec(PLUGIN)["volumes"]]
    assert paths == ["/var/lib/kubelet/device-plugins", "/data/kubelet/pod-resources", "/dev"]


def test_only_sharing_pods_depend_on_the_extender():
    entry = extender_entry(1234)
    assert entry["urlPrefix"] == "http://127.0.0.1:1234/gpushare-scheduler"
    assert [resource["name"] for resource in entry["managedResources"]] == [names.GPU_MEM]


@pytest.mark.parametrize(
    ("host", "url"), [("10.96.0.1", "https://10.96.0.1:443"), ("fd00::1", "https://[fd00::1]:443")]
)
def test_the_api_servers_address_comes_from_the_environment(host, url):
    assert in_cluster_url({"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": "443"}) == url


@pytest.mark.parametrize(
    ("message", "fields", "encoded"),
    [
        (
            "RegisterRequest",
            {
                "version": "a",
                "endpoint": "b",
                "resource_name": "c",
                "options": {"get_preferred_allocation_available": True},
            },
            "0a0161 120162 1a0163 2202 1001",
        ),
        ("DeviceList", {"devices": [{"id": "a", "health": "b"}]}, "0a06 0a0161 120162"),
        (
            "OffersByContainer",
            {"containers": [{"available": ["a"], "must_include": ["b"], "size": 3}]},
            "0a08 0a0161 120162 1803",
        ),
        (
            "Allocation",
            {
                "envs": [{"key": "a", "value": "b"}],
                "devices": [{"container_path": "c", "host_path": "d", "permissions": "e"}],
            },
            "0a06 0a0161 120162 1a09 0a0163 120164 1a0165",
        ),
        (
            "PodResources",
            {
                "name": "a",
                "namespace": "b",
                "containers": [{"devices": [{"resource_name": "c", "device_ids": ["d"]}]}],
            },
            "0a0161 120162 1a08 1206 0a0163 120164",
        ),
    ],
)
def test_messages_carry_the_kubelets_field_numbers(message, fields, encoded):
    assert wire.MESSAGES[message](**fields).SerializeToString() == bytes.fromhex(encoded)
