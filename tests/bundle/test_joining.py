"""What a host that is yet to join takes from a bundle. The lab's test has the real kubeadm and apt."""

import dataclasses
import json

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.distributions.kubeadm.bootstrap import configuration, containerd, preload
from gpuwright.controller.execute import pod_network
from gpuwright.controller.formats.manifest import (
    MANIFEST,
    File,
    Image,
    KubeadmImages,
    Manifest,
    PackageSet,
    PodNetwork,
)
from gpuwright.controller.formats.oci.store import Store
from gpuwright.controller.planning import bundles, model
from gpuwright.controller.planning.bundle_actions import InstallBundled, LoadBundled
from gpuwright.controller.steps import catalog
from gpuwright.controller.steps.images.plan import node_images
from gpuwright.shared import pins
from gpuwright.shared.errors import InputError
from tests.unit.builders import CONFIG_TOML, actions_of
from tests.unit.controller.distributions.test_plan_cluster import LEADER, bare, fleet_of

LISTED = [f"registry.k8s.io/{name}" for name in ("kube-apiserver:v1.34.3", "kube-proxy:v1.34.3", "etcd:3")]
PAUSE, CNI = "registry.k8s.io/pause:3.10.1", "docker.io/team/cni:latest"
POD = {"initContainers": [{"image": "team/cni"}], "containers": [{"image": CNI}]}
NETWORK = {"apiVersion": "v1", "kind": "DaemonSet", "metadata": {"name": "net"}}
PINS = ["containerd", *(f"{name}=1.34.3-1.1" for name in ("kubelet", "kubeadm", "kubectl"))]


@pytest.fixture
def kit(tmp_path):
    """Return a function that writes a bundle and returns the settings that use it.

    Its arguments leave out an image, or replace fields of the manifest.
    """
    store, given = Store(tmp_path), {"bundle": str(tmp_path), "pod_network": "/nowhere/net.yml"}

    def keep(text):
        with store.draft() as draft:
            draft.write(text.encode())
            return File.of(store.keep_blob(draft, ""))

    def write(without=None, **fields):
        settings = Settings(**given)
        names = [*LISTED, PAUSE, CNI, bundles.own_image(settings), *node_images(settings, True, None)]
        network = keep(json.dumps(NETWORK | {"spec": {"template": {"spec": POD}}}))
        whole = Manifest(
            gpuwright="0",
            images=[
                Image(name=one, architecture="amd64", files=[keep(one)] * 2) for one in set(names) - {without}
            ],
            packages=[
                PackageSet(
                    system="ubuntu amd64", architecture="amd64", pins=PINS, relies_on=[], repositories=[]
                )
            ],
            kubeadm=[KubeadmImages(configuration=preload.listing_key(settings, "1.34.3"), images=LISTED)],
            pod_network=PodNetwork(source=given["pod_network"], file=network, images=[CNI]),
        )
        (tmp_path / MANIFEST).write_text(whole.model_copy(update=fields).model_dump_json())
        return given

    return write


def plan(settings, leader=None):
    hosts = bare("cp1", settings=settings, membership=leader or {}), bare(settings=settings)
    fleet = fleet_of(*hosts, limit=["gpu1"] if leader else None)
    return fleet.plan(catalog.select(["cluster", "images"])).changes


def test_each_role_gets_its_own_images_before_kubeadm_and_nothing_is_downloaded(kit):
    changes = plan(kit())
    loaded = {
        host: [one.name for one in actions_of([c for c in changes if c.host == host], LoadBundled)]
        for host in ("cp1", "gpu1")
    }
    common = [PAUSE, "docker.io/team/cni:bundled"]
    assert loaded == {"cp1": [*LISTED, *common], "gpu1": [LISTED[1], *common]}
    kinds = list(dict.fromkeys(type(one) for change in changes for one in change.actions))
    assert kinds == [model.GuardedEdit, InstallBundled, model.PrepareKernel, LoadBundled, model.EnterCluster]
    assert not [one for one in actions_of(changes, model.GuardedEdit) if one.daemon["kind"] == "apt"]


@pytest.mark.parametrize("without", [LISTED[2], PAUSE, CNI, pins.TENSORFLOW_IMAGE])
def test_an_image_that_any_stage_lacks_stops_the_first(kit, without):
    with pytest.raises(InputError, match=f"lacks {without} for amd64"):
        plan(kit(without))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pod_network": "/other.yml"}, "lacks the pod network /other.yml"),
        ({"pod_network_sha256": "0" * 64}, "has the SHA-256"),
        ({"kubernetes_image_repository": "other.test"}, "lacks the images of Kubernetes 1.34.3"),
        ({"kubeadm_config": {"ClusterConfiguration": {"dns": {"imageTag": "v2"}}}}, "lacks the images of"),
        ({"kubernetes_version": "1.34.1"}, "lacks containerd, kubelet=1.34.1-"),
    ],
)
def test_a_bundle_for_other_settings_is_refused(kit, change, message):
    with pytest.raises(InputError, match=message):
        plan(kit() | {"kubernetes_version": "1.34.3"} | change)


def test_a_bundle_of_the_former_default_still_makes_its_cluster_with_the_packages_that_it_holds(kit):
    changes = plan(kit())
    assert actions_of(changes, model.EnterCluster)[0].documents[1]["kubernetesVersion"] == "v1.34.3"
    assert [one.pins for one in actions_of(changes, InstallBundled)] == [PINS, PINS]


def test_a_setting_that_names_no_image_leaves_the_bundle_good(kit):
    extra = {"kubeadm_config": {"ClusterConfiguration": {"apiServer": {"certSANs": ["a.test"]}}}}
    assert len(actions_of(plan(kit() | extra), model.EnterCluster)) == 2


def test_a_cluster_whose_images_have_other_names_is_refused(kit):
    assert actions_of(plan(kit(), LEADER | {"image_repository": "registry.k8s.io"}), LoadBundled)
    with pytest.raises(InputError, match=r"Set gpuwright_kubernetes_image_repository to mirror\.test/k8s"):
        plan(kit(), LEADER | {"image_repository": "mirror.test/k8s"})


def test_what_a_node_joins_with_is_not_sought_in_the_operators_registry(kit):
    settings = Settings(**kit(), image_registry="r.test/team").located()
    [network] = pod_network.load(settings)
    assert network["spec"]["template"]["spec"]["initContainers"] == [{"image": "docker.io/team/cni:bundled"}]
    host = bare("cp1")
    host = dataclasses.replace(host, target=dataclasses.replace(host.target, settings=settings))
    assert configuration.for_init(host, "1.34.3")[1]["imageRepository"] == "registry.k8s.io"


@pytest.mark.parametrize(
    ("text", "stock", "image"),
    [
        (b'# sandbox_image = "old:1"\n  sandbox_image = "a.test/pause:9"\n', False, "a.test/pause:9"),
        (b"version = 3\r\nsandbox = 'a.test/pause:9'\r\n", False, "a.test/pause:9"),
        (b'sandbox_image = "a.test/pause:9"\n', True, PAUSE),
    ],
)
def test_the_pause_image_is_that_of_the_file_which_containerd_will_read(text, stock, image):
    host = bare(files={CONFIG_TOML: text}, groundwork={"stock_config": stock})
    assert containerd.sandbox_images(host, "1.34.3") == [image]


def test_a_workspace_that_names_a_framework_gets_that_frameworks_image():
    key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43
    settings = Settings(workspaces={"ann": {"kind": "ssh", "image": "pytorch", "keys": [key]}}, gateway=False)
    images = node_images(settings, True, None)
    assert pins.PYTORCH_IMAGE in images
    assert "docker.io/library/pytorch:latest" not in images
