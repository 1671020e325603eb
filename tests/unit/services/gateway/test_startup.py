"""What the gateway makes of a kernel's pod while it starts."""

from types import SimpleNamespace as Fields

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.services.gateway.startup import OWN_LAUNCHER_STATUS, CannotStart, HasOwnLauncher, Startup
from gpuwright.shared.workspaces.kernels import Home, kernel_spec

PULL = 'failed to pull and unpack image "docker.io/library/a:1"'


def startup(our_launcher=True):
    settings = Settings(share_wait=20)
    spec = kernel_spec("k", settings.all_kernels()["tensorflow"], Home(), defaults_of(settings))
    return Startup(spec["metadata"]["process_proxy"]["config"], our_launcher, 0)


def pod(phase="Pending", node="gpu1", conditions=None, **state):
    container = Fields(state=Fields(**{"waiting": None, "terminated": None, **state}))
    status = Fields(phase=phase, conditions=conditions, container_statuses=[container] if state else None)
    return Fields(spec=Fields(node_name=node), status=status)


def test_a_broken_download_is_waited_for_and_its_cause_is_kept():
    watch = startup()
    watch.see(
        pod(waiting=Fields(reason="ErrImagePull", message=f"{PULL}: failed to copy: unexpected EOF")), 1
    )
    watch.see(pod(waiting=Fields(reason="ImagePullBackOff", message="Back-off pulling image")), 300)
    assert watch.doing.endswith("unexpected EOF")


@pytest.mark.parametrize("cause", ["docker.io/library/a:1: not found", "pull access denied"])
def test_a_missing_or_denied_image_is_reported_at_once(cause):
    with pytest.raises(CannotStart, match=cause):
        startup().see(pod(waiting=Fields(reason="ErrImagePull", message=f"{PULL}: {cause}")), 1)


def test_a_kernel_without_room_waits_and_then_gives_the_schedulers_reason():
    watch, homeless = startup(), pod(node=None, conditions=[Fields(type="PodScheduled", message="0/2 nodes")])
    watch.see(homeless, 19)
    with pytest.raises(CannotStart, match="cannot get 2 GiB of a GPU now: 0/2 nodes"):
        watch.see(homeless, 21)


def test_only_our_launcher_can_ask_for_the_images_own_command():
    ended = pod("Failed", terminated=Fields(exit_code=OWN_LAUNCHER_STATUS, reason="Error", message="its log"))
    with pytest.raises(HasOwnLauncher):
        startup().see(ended, 1)
    with pytest.raises(CannotStart, match="ended as it started: Error: its log"):
        startup(our_launcher=False).see(ended, 1)
