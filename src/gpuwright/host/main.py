"""The operations that the controller can ask of a host."""

from __future__ import annotations

import os
from typing import Callable

from gpuwright.host import (
    bundled,
    containers,
    driver,
    examine,
    grants,
    guard,
    journal,
    kubeadm,
    kubectl,
    lease,
    packages,
    survey,
)
from gpuwright.host.system import Failure, Json

# A module is compiled when it is first used, and these functions put that off until an operation needs it.
OPERATIONS: dict[str, Callable[[Json], Json]] = {
    "survey": lambda request: survey.survey(request),
    "change": lambda request: guard.change(request),
    "recover": lambda request: guard.recover(request),
    "record": lambda request: journal.record(request),
    "forget": lambda request: journal.forget(request),
    "take_lease": lambda request: lease.take(request),
    "release_lease": lambda request: lease.release(request),
    "delete_limits": lambda request: grants.delete_limits(request),
    "examine": lambda request: examine.examine(request),
    "check_purge": lambda request: packages.check_purge(request),
    "unload_images": lambda request: containers.unload_images(request),
    **{
        name: packages.operation(name)
        for name in ("download", "refresh", "offers", "rehearse", "hold", "install", "purge")
    },
    "system_python": lambda request: packages.system_python(request),
    "start_driver": lambda request: driver.start(request),
    "rebuild_initramfs": lambda request: driver.rebuild_initramfs(request),
    "reboot": lambda request: driver.reboot(request),
    "booted": lambda request: driver.booted(request),
    "inbox": lambda request: containers.inbox(request),
    "load_image": lambda request: containers.load_image(request),
    "describe_apt": lambda request: bundled.describe_apt(request),
    "install_bundled": lambda request: bundled.install(request),
    "docker_run": lambda request: containers.docker_run(request),
    "kubectl": lambda request: kubectl.call(request),
    "prepare_kernel": lambda request: kubeadm.prepare_kernel(request),
    "kubeadm": lambda request: kubeadm.enter(request),
    "share_certificates": lambda request: kubeadm.share_certificates(request),
}


def serve(operation: str, request: Json) -> Json:
    if os.geteuid() != 0:
        return {"error": "gpuwright needs root here. Log in as root, or as a user who may use sudo."}
    # sudo's secure_path can lack the folders that kubespray and manual installations use.
    os.environ["PATH"] = (
        os.environ.get("PATH", "") + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    )
    packages.use_proxy(request.pop("package_proxy", None))
    try:
        return {"result": OPERATIONS[operation](request)}
    except (Failure, OSError) as error:
        return {"error": str(error)}
