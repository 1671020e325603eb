"""Collecting images, and planning from a bundle."""

import contextlib
import json
import subprocess
import tarfile
import types
from dataclasses import replace

import pytest

from gpuwright.controller.bundle import collect, needs
from gpuwright.controller.clients import images
from gpuwright.controller.config.inventory.model import Inventory
from gpuwright.controller.engines.ansible import shell
from gpuwright.controller.execute import deliver
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.formats import manifest
from gpuwright.controller.formats.manifest import Manifest, PackageSet
from gpuwright.controller.planning import bundles
from gpuwright.controller.planning.bundle_actions import InstallBundled, LoadBundled, PushBundled
from gpuwright.controller.planning.model import Plan, UnloadImages
from gpuwright.controller.planning.packages import pins as as_pins
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps import catalog as steps
from gpuwright.controller.steps import without_downloads
from gpuwright.controller.steps.images.plan import plan_push
from gpuwright.controller.steps.toolkit import plan as toolkit
from gpuwright.shared import pins
from gpuwright.shared.errors import InputError
from tests.unit import builders
from tests.unit.builders import actions_of, installed

IMAGE = "origin.invalid/python:3"
HAS_TOOLKIT = installed(pins.TOOLKIT_VERSION) | installed(pins.NVIDIA_DOCKER2_VERSION, ["nvidia-docker2"])


def host(settings, has=(), packages=(), **facts):
    stock = {"packages": list(packages), "images": {"containerd": list(has), "docker": list(has)}}
    one = builders.machine(settings=settings, stock=stock, **facts)
    return replace(one, target=replace(one.target, settings=one.settings.located()))


def fleet_of(one):
    return Fleet(Inventory({one.name: one.target}, (one.name,)), None, {one.name: one.survey})


def planned(step, one):
    return steps.plan_host(steps.named(step), one).changes


@pytest.fixture
def gather(registry, tmp_path, monkeypatch):
    """Return a function that bundles IMAGE as every image of one node, and returns the settings."""
    monkeypatch.setattr("gpuwright.controller.clients.images.build.wheel_files", lambda *_: {"wheel.py": b""})
    registry.add_base()
    names = {name: IMAGE for name in builders.Settings.model_fields if name.endswith("_image")}
    given = names | {"image_mirrors": {"origin.invalid": registry.address}}

    def gather(**facts):
        fleet = fleet_of(host(given, **facts))
        fleet.surveys["gpu1"] = builders.machine(packages=HAS_TOOLKIT, **facts).survey
        collect.collect(needs.survey(fleet), fleet.inventory, tmp_path / "b", contextlib.nullcontext)
        return names | {"bundle": str(tmp_path / "b")}

    return gather


def test_each_runtime_gets_only_the_images_that_it_lacks(gather):
    settings = gather()
    loads = actions_of(planned("images", host(settings)), LoadBundled)
    ours = bundles.own_image(host(settings).settings)
    expected = [(ours, "containerd"), (IMAGE, "containerd"), (IMAGE, "docker")]
    assert [(one.name, one.runtime["kind"]) for one in loads] == expected
    loaded = host(settings, [IMAGE, "<none>:<none>"], containerd=builders.CONTAINERD | {"images": [ours]})
    assert planned("images", loaded) == []


def test_an_image_is_loaded_from_the_bundle_under_its_name_and_the_bundle_is_only_read(gather, tmp_path):
    one, before = host(gather()), sorted((tmp_path / "b").rglob("*"))

    class Remote:
        shell = property(lambda self: self)
        call = staticmethod(lambda operation, request: {"path": "inbox"})

        def upload(self, source, destination):
            with tarfile.open(source) as tar:
                self.names = json.load(tar.extractfile("manifest.json"))[0]["RepoTags"]

    deliver.load(remote := Remote(), one.settings, actions_of(planned("images", one), LoadBundled)[1])
    assert remote.names == [IMAGE]
    assert sorted((tmp_path / "b").rglob("*")) == before


def test_another_architecture_is_named_until_it_has_been_added(gather):
    settings = gather()
    with pytest.raises(InputError, match=r"gpu1: the bundle .* lacks gpuwright.invalid/.* for arm64"):
        planned("images", host(settings, architecture="aarch64"))
    gather(architecture="aarch64")
    assert (
        len(planned("images", host(settings, architecture="aarch64")))
        == len(planned("images", host(settings)))
        == 3
    )


@pytest.mark.parametrize("fault", ["is missing", "does not match its checksum"])
def test_a_damaged_file_fails_the_plan_and_collecting_again_fixes_it(gather, fault):
    one = host(gather())
    bundle = bundles.bundle_of(one.settings)
    path = bundle.path(bundle.entry(IMAGE, "amd64").files[1])
    path.unlink() if fault == "is missing" else path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(InputError, match=f"{IMAGE} for amd64: {path} {fault}"):
        fleet_of(one).plan(steps.select(["images"]))
    gather()
    assert fleet_of(one).plan(steps.select(["images"])).changes


def test_with_a_registry_the_images_that_it_lacks_are_pushed(gather, registry):
    one = host(gather() | {"image_registry": f"{registry.address}/team"})
    assert [load.runtime["kind"] for load in actions_of(planned("images", one), LoadBundled)] == ["docker"]
    world = builders.world(one)
    world = builders.world(one, image_pushed=False, unpushed=deliver.unpushed(world.inventory, world.cluster))
    pushes = actions_of(plan_push(world), PushBundled)
    for push in pushes:
        deliver.push(one.settings, push)
    assert pushes[0].name == one.settings.cuda_image == f"{registry.address}/team/{IMAGE}"
    assert [images.image_exists(push.name, ["amd64"]) for push in pushes] == [True, True]
    assert deliver.unpushed(world.inventory, world.cluster) == []


def test_remove_deletes_only_the_images_that_came_from_the_bundle():
    entry = {"number": 1, "run": "r", "step": "images", "summary": "", "files": []}
    entry |= {"image": "docker.io/nvidia/cuda:1", "daemon": {"kind": "docker"}}
    one = host({}, ["nvidia/cuda:1", "nvidia/cuda:2"], journal=[entry])
    [unload] = actions_of(steps.named("images").undo_host(Scope(None, False), one), UnloadImages)
    assert (unload.references, unload.runtime["kind"]) == (["docker.io/nvidia/cuda:1"], "docker")


@pytest.fixture
def with_packages(tmp_path):
    wanted = as_pins(toolkit.wanted(builders.machine()), "apt")
    held = PackageSet(
        system="ubuntu amd64", architecture="amd64", pins=wanted, relies_on=["libc6"], repositories=[]
    )
    (tmp_path / manifest.MANIFEST).write_text(Manifest(gpuwright="0", packages=[held]).model_dump_json())
    return {"bundle": str(tmp_path)}


def test_the_toolkit_comes_from_the_bundle_and_no_source_is_added(with_packages):
    [change] = planned("toolkit", host(with_packages, packages=["libc6"]))
    assert [type(one).__name__ for one in change.actions] == ["Record", InstallBundled.__name__]


@pytest.mark.parametrize(
    ("settings", "facts", "message"),
    [
        ({}, {"packages": []}, "lacks libc6, which this host needs for libnvidia-container1="),
        ({"toolkit_version": "1.17.8-1"}, {}, "lacks libnvidia-container1=1.17.8-1"),
        ({}, {"os": {"ID": "debian", "VERSION_ID": "12"}}, "on debian 12 amd64"),
        ({}, {"os": {"ID": "rhel"}}, "holds none for dnf"),
    ],
)
def test_what_the_bundle_lacks_for_a_host_is_named(with_packages, settings, facts, message):
    with pytest.raises(InputError, match=f"gpu1: .*{message}"):
        planned("toolkit", host(with_packages | settings, **{"packages": ["libc6"], **facts}))


def test_a_later_stage_is_checked_before_the_first(with_packages):
    one = host(with_packages)
    with pytest.raises(InputError, match=r"gpu1: .*lacks gpuwright\.invalid"):
        deliver.check(fleet_of(one).inventory, [one], Plan(later=["images"]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_is_read_however_it_was_saved(with_packages, tmp_path, encoding):
    before, path = manifest.load(str(tmp_path)), tmp_path / manifest.MANIFEST
    path.write_bytes(f"{path.read_text()}\r\n".encode(encoding))
    assert manifest.read_document(path, Manifest, "") == before.manifest


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format":1', '"format":2', "has format 2"),
        ("{", "", "is not JSON"),
        ('"pins":["', '"pins":["--allow-unauthenticated","', "damaged at packages.0.pins.0"),
        (
            '"repositories":[',
            '"repositories":[{"suite":"/","components":[],"files":{"../a":{}}}',
            "files.../a",
        ),
    ],
)
def test_a_bad_manifest_is_refused(with_packages, tmp_path, old, new, message):
    path = tmp_path / manifest.MANIFEST
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        manifest.read_document(path, Manifest, "")


def test_a_folder_with_other_files_is_not_written_to(gather, tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "b/notes.txt").touch()
    with pytest.raises(InputError, match="holds other files"):
        gather()
    assert not (tmp_path / "b/blobs").exists()


def test_ansible_uploads_a_large_file_in_parts_over_an_older_one(tmp_path, monkeypatch):
    class Action:
        _connection = types.SimpleNamespace(become=None)

        def _low_level_execute_command(self, command, sudoable, in_data):
            sizes.append(len(in_data))
            return {
                "rc": subprocess.run(command, shell=True, input=in_data).returncode,
                "stdout": "",
                "stderr": "",
            }

    sizes, source, destination = [], tmp_path / "image", tmp_path / "in box"
    source.write_bytes(b"0123456789")
    destination.write_bytes(b"older")
    monkeypatch.setattr(shell, "_PART_BYTES", 4)
    shell.AnsibleShell("gpu1", Action(), {}).upload(source, str(destination))
    assert (destination.read_bytes(), sizes) == (b"0123456789", [4, 4, 2])


def test_a_driver_comes_from_the_bundle_only_for_the_kernel_that_it_was_collected_for(tmp_path):
    def bare(kernel):
        smi = {"code": 127, "output": "nvidia-smi: No such file or directory"}
        driver, system = {"cards": [0x1EB8], "kernel": kernel}, {"ID": "debian", "VERSION_ID": "13"}
        return host({"bundle": str(tmp_path)}, smi=smi, pci_cards=1, driver=driver, os=system)

    order = next(needs._gpu_wants(bare("6.1")))["order"]
    fields = {"system": "debian 13 amd64", "architecture": "amd64", "relies_on": [], "repositories": []}
    held = PackageSet(pins=["nvidia-smi=550.1-1"], order=without_downloads.order_key(order), **fields)
    (tmp_path / manifest.MANIFEST).write_text(Manifest(gpuwright="0", packages=[held]).model_dump_json())
    [change] = planned("driver", bare("6.1"))
    assert actions_of([change], InstallBundled) == [InstallBundled(held, held.pins, replacing=True)]
    with pytest.raises(InputError, match=r"gpu1: .* lacks NVIDIA's driver 550: .*linux-headers-6\.2"):
        planned("driver", bare("6.2"))


def test_the_second_schedulers_image_must_be_that_of_the_clusters_version(tmp_path):
    (tmp_path / manifest.MANIFEST).write_text(
        Manifest(gpuwright="0", kubernetes_version="v1.33.1").model_dump_json()
    )
    one = host({"bundle": str(tmp_path), "second_scheduler": True})
    assert list(plan_push(builders.world(one, version="v1.33.1"))) == []
    with pytest.raises(InputError, match=r"needs registry\.k8s\.io/kube-scheduler:v1\.34\.3"):
        list(plan_push(builders.world(one, version="v1.34.3")))
