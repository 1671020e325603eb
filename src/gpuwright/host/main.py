"""The operations that the controller can ask of a host."""

from __future__ import annotations

import os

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

OPERATIONS = {
    "survey": survey.survey,
    "change": guard.change,
    "recover": guard.recover,
    "record": journal.record,
    "forget": journal.forget,
    "take_lease": lease.take,
    "release_lease": lease.release,
    "delete_limits": grants.delete_limits,
    "examine": examine.examine,
    "check_purge": packages.check_purge,
    "unload_images": containers.unload_images,
    **{
        name: packages.operation(name)
        for name in ("download", "refresh", "offers", "rehearse", "hold", "install", "purge")
    },
    "system_python": packages.system_python,
    "start_driver": driver.start,
    "rebuild_initramfs": driver.rebuild_initramfs,
    "reboot": driver.reboot,
    "booted": driver.booted,
    "inbox": containers.inbox,
    "load_image": containers.load_image,
    "describe_apt": bundled.describe_apt,
    "install_bundled": bundled.install,
    "docker_run": containers.docker_run,
    "kubectl": kubectl.call,
    "prepare_kernel": kubeadm.prepare_kernel,
    "kubeadm": kubeadm.enter,
    "share_certificates": kubeadm.share_certificates,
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
