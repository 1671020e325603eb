"""How our pods get their images on clusters that restrict pulls."""

from dataclasses import replace

import pytest

from gpuwright.controller.config.inventory import reader
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.steps.extender.step import EXTENDER
from gpuwright.shared.errors import InputError
from tests.manual import ROOT
from tests.unit.builders import COMPONENTS, changes_of, control_plane, objects_of, world


def with_api_server(flags, **settings):
    about = {
        "name": "kube-apiserver-cp1",
        "namespace": "kube-system",
        "labels": {"component": "kube-apiserver"},
    }
    pod = {"metadata": about, "spec": {"containers": [{"command": ["kube-apiserver", *flags.split()]}]}}
    return replace(world(control_plane(settings=settings)), pods=lambda: [pod])


@pytest.mark.parametrize(
    "flags",
    [
        "--enable-admission-plugins=NodeRestriction,AlwaysPullImages",
        "--enable-admission-plugins AlwaysPullImages --enable-admission-plugins=NodeRestriction",
    ],
)
def test_always_pull_images_asks_for_a_registry(flags):
    with pytest.raises(InputError, match=r"AlwaysPullImages.*gpuwright_image_registry"):
        list(EXTENDER.plan_cluster(with_api_server(flags)))
    assert changes_of(EXTENDER.plan_cluster(with_api_server(flags, image_registry="registry.test")))


def test_a_disabled_always_pull_images_is_no_obstacle():
    flags = "--enable-admission-plugins=NodeRestriction --disable-admission-plugins=AlwaysPullImages"
    assert changes_of(EXTENDER.plan_cluster(with_api_server(flags)))


@pytest.mark.parametrize("step", COMPONENTS)
@pytest.mark.parametrize("second", [False, True])
def test_every_service_pulls_with_the_named_secrets(step, second):
    settings = Settings(image_pull_secrets="hub, own.registry", second_scheduler=second)
    made = objects_of(step, settings, version="v1.34.3")
    pods = [item["spec"]["template"]["spec"] for item in made if "template" in item.get("spec", {})]
    assert pods
    assert all(pod["imagePullSecrets"] == [{"name": "hub"}, {"name": "own.registry"}] for pod in pods)


def test_the_example_for_china_runs_no_image_that_its_mirror_refuses():
    inventory = reader.load([str(ROOT / "inventory/china.yml")]).inventory
    made = [item for step in COMPONENTS for item in objects_of(step, inventory.settings, inventory)]
    assert made
    assert "/elyra/" not in str(made)
