"""Mirrors and proxies."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from gpuwright.controller.clients.images import image_tag, wheels
from gpuwright.controller.clients.images.base import fetch_image
from gpuwright.controller.clients.remote import Output, Remote
from gpuwright.controller.config.inventory import model, reader
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.distributions.kubeadm.bootstrap import configuration
from gpuwright.controller.execute import pod_network
from gpuwright.controller.formats.oci.reference import Reference
from gpuwright.controller.formats.oci.route import Route
from gpuwright.controller.formats.oci.store import Store
from gpuwright.controller.planning import bundles
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps.images.plan import cluster_images
from gpuwright.host import packages
from gpuwright.shared import names, pins
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.workspaces import planning
from tests.bundle.proxy import Proxy
from tests.unit import builders
from tests.unit.builders import COMPONENTS, objects_of

REGISTRIES = ("docker.io", "nvcr.io", "registry.k8s.io", "quay.io", "ghcr.io")
MIRRORS = {name: f"mirror.test/{name.replace('.', '-')}" for name in REGISTRIES}
DIGEST = "sha256:" + "ab" * 32
EVERYTHING = {
    "second_scheduler": True,
    "kernels": {"own": {"image": "ghcr.io/a/kernel:1"}, "plain": {}},
    "workspaces": {
        "notes": {"kind": "jupyter"},
        "code": {"kind": "code-server"},
        "shell": {"kind": "code-server", "image": "quay.io/a/shell:1"},
    },
}


def inventory(**settings):
    variables = {f"gpuwright_{name}": value for name, value in settings.items()}
    groups = {"all": ["cp", "gpu"], "control_plane": ["cp"], "gpu": ["gpu"]}
    return model.build(groups, {"cp": variables, "gpu": {"gpuwright_mode": "exclusive"}})


def all_objects(site):
    made = [objects_of(step, site.settings, site, "v1.34.3") for step in COMPONENTS]
    return made + [planning.objects(one) for one in planning.declared(defaults_of(site.settings))]


def test_a_bundle_lists_every_image_that_an_object_names_and_pods_stay_where_those_are():
    site = inventory(bundle="b", bundle_images="extra:1", **EVERYTHING)
    text = json.dumps(all_objects(site)).replace("\\", "")
    named = set(re.findall(r'"image": "([^"]+)"', text)) - {bundles.own_image(site.settings)}
    for_verify = {pins.CUDA_IMAGE, pins.TENSORFLOW_IMAGE, "docker.io/library/extra:1"}
    assert set(cluster_images(site, "v1.34.3")) == named | for_verify

    *_, files, _, deployment = objects_of("gateway", site.settings)
    assert names.MODEL_LABEL in json.dumps(deployment["spec"]["template"]["spec"]["affinity"])
    assert "nodeAffinity" in json.dumps([spec for key, spec in files["data"].items() if "kernel.json" in key])


def test_no_object_names_a_registry_that_has_a_mirror():
    site = inventory(image_mirrors=MIRRORS, **EVERYTHING)
    text = json.dumps(all_objects(site))
    assert "mirror.test/ghcr-io/a/kernel:1" in text
    assert "mirror.test/quay-io/a/shell:1" in text
    assert [name for name in REGISTRIES if f'"{name}/' in text] == []
    assert "mirror.test/registry-k8s-io/kube-scheduler:v1.34.3" in text
    assert pins.NVIDIA_PLUGIN_IMAGE.replace("nvcr.io", "mirror.test/nvcr-io") in text


def test_every_image_setting_is_renamed_on_every_host_but_our_own_tag_stays():
    settings = inventory(image_mirrors=MIRRORS).targets["gpu"].settings
    left = [name for name, value in settings if str(value).startswith(REGISTRIES)]
    assert left == ["base_image"]
    assert image_tag(settings.base_image) == image_tag(pins.BASE_IMAGE)


@pytest.mark.parametrize(
    ("settings", "image", "name"),
    [
        ({}, "ubuntu", "ubuntu"),
        ({"image_mirrors": MIRRORS}, "ubuntu", "mirror.test/docker-io/library/ubuntu"),
        ({"image_mirrors": MIRRORS}, f"quay.io/a/b@{DIGEST}", f"mirror.test/quay-io/a/b@{DIGEST}"),
        ({"image_mirrors": MIRRORS}, "quay.io.example/a:1", "quay.io.example/a:1"),
        ({"image_mirrors": '{" Index.Docker.io/": "m.test:5000/ "}'}, "a/b:1", "m.test:5000/a/b:1"),
        ({"image_mirrors": MIRRORS, "bundle": "b"}, "a/b:1", "docker.io/a/b:1"),
        ({"bundle": "b"}, "a/b:latest", "docker.io/a/b:bundled"),
        ({"bundle": "b"}, f"a/b:1@{DIGEST}", "docker.io/a/b:1-abababababab"),
        ({"bundle": "b", "image_registry": "r.test/team"}, "h.test:5/a:1", "r.test/team/h.test-5/a:1"),
    ],
)
def test_the_name_that_pods_use(settings, image, name):
    site = inventory(**settings, kernel_image=image)
    assert site.settings.kernel_image == name
    assert site.with_settings(allow_disruption=True).settings.kernel_image == name


def test_a_new_cluster_follows_the_mirrors(tmp_path):
    pod = {"initContainers": [{"image": "ghcr.io/a/b:1"}], "containers": [{"image": "other.test/c:1"}]}
    item = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "net", "namespace": "a"}}
    (tmp_path / "net.yml").write_text(json.dumps(item | {"spec": {"template": {"spec": pod}}}))
    settings = inventory(image_mirrors=MIRRORS, pod_network=str(tmp_path / "net.yml")).settings
    text = json.dumps(pod_network.load(settings))
    assert "mirror.test/ghcr-io/a/b:1" in text
    assert "other.test/c:1" in text
    host = builders.control_plane()
    host = type(host)(model.Target("cp", True, False, settings), host.survey)
    cluster = configuration.for_init(host, "1.34.3")[1]
    assert cluster["imageRepository"] == "mirror.test/registry-k8s-io"
    assert cluster["dns"] == {"imageRepository": "mirror.test/registry-k8s-io/coredns"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("image_mirrors", {"docker.io": "https://ada:hunter2@m.test"}),
        ("image_mirrors", {"docker.io": "hunter2"}),
        ("image_mirrors", {"hunter2/x": "m.test"}),
        ("package_proxy", "socks5://ada:hunter2@p.test"),
        ("registry_proxy", "http://ada:hunter2/x@p.test"),
        ("wheel_proxy", "http://ada:hunter2@p.test:99999"),
    ],
)
def test_a_bad_value_is_named_and_not_quoted(name, value):
    with pytest.raises(InputError, match=f"gpuwright_{name}[.a-z]*: expected") as error:
        Settings.from_variables("gpu", {f"gpuwright_{name}": value})
    assert "hunter2" not in str(error.value)


def test_the_example_for_china_covers_every_registry():
    settings = reader.load([str(Path(__file__).parents[2] / "inventory/china.yml")]).inventory.settings
    assert sorted(settings.image_mirrors) == sorted(REGISTRIES)


def test_the_controller_pulls_from_the_mirror_through_its_proxy(registry, tmp_path, monkeypatch):
    registry.add_base()
    image, store = Reference.parse("origin.invalid/python:3", ""), Store(tmp_path)
    with Proxy(registry.address) as proxy:
        mirrors = {"origin.invalid": registry.address}
        assert all(map(store.has, fetch_image(image, "arm64", store, Route(mirrors, proxy.url))))
        assert len(proxy.seen) == len(registry.requests) > 3

        with pytest.raises(GpuwrightError, match="through gpuwright_registry_proxy: 502") as error:
            fetch_image(image, "arm64", store, Route({}, proxy.url))
        assert proxy.seen[-1] == "origin.invalid:443"
        assert "cret" not in str(error.value)

        proxy.seen.clear()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        fetch_image(image, "amd64", store, Route(mirrors, proxy.url))
        assert proxy.seen == []


def test_pip_asks_the_index_through_its_proxy_with_no_login_on_its_command_line(registry, monkeypatch):
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    for name in ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"):
        monkeypatch.delenv(name, raising=False)
    commands, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda argv, **rest: commands.append(argv) or run(argv, **rest))
    with Proxy(registry.address, site_login="ada:hunter2") as proxy:
        index = f"http://ada:hunter2@{registry.address}/simple"
        with pytest.raises(GpuwrightError, match="pip's index has none") as error:
            wheels.wheel_files(wheels.Target("3.12", "amd64"), None, Route({}, None, index, proxy.url))
    assert proxy.seen == [f"http://{registry.address}{registry.requests[0][1]}"]
    assert not [word for word in ("hunter2", "cret") if word in f"{commands}{error.value}"]


def test_a_package_proxy_travels_on_standard_input_and_not_through_the_engine():
    class Shell:
        def run(self, command, stdin):
            commands.append(command)
            return Output(0, 'gpuwright-reply:{"result": {}}', "")

    commands = []
    Remote("gpu", Shell(), package_proxy="http://ada:hunter2@p.test").install(["a=1"], "apt")
    assert commands[0].endswith(" install")
    assert "hunter2" not in commands[0]


def test_dnf_fetches_a_key_through_the_proxy_and_nothing_else_sees_it(registry, monkeypatch):
    registry.content["/gpgkey"] = b"key"
    monkeypatch.setattr(packages, "os_release", lambda: {"ID": "rhel"})
    monkeypatch.setattr(packages, "_proxy", {})
    with Proxy(registry.address) as proxy:
        packages.use_proxy(proxy.url)
        assert packages.operation("download")({"url": f"http://{registry.address}/gpgkey"}) == {
            "content": "a2V5"
        }
    assert len(proxy.seen) == 1
    assert "cret" not in subprocess.run(["env"], capture_output=True, text=True).stdout
