"""A host's cluster membership, and `kubeadm init` and `kubeadm join`. Nothing here runs `kubeadm reset`."""

from __future__ import annotations

import glob
import os
import re
import shutil
import time

from gpuwright.host import files, guard, journal, packages
from gpuwright.host.system import Failure, Json, flag, must, processes, read_text, run, tail

ADMIN = "/etc/kubernetes/admin.conf"
KUBELET = "/etc/kubernetes/kubelet.conf"
AUTHORITY = "/etc/kubernetes/pki/ca.crt"
API_SERVER = "/etc/kubernetes/manifests/kube-apiserver.yaml"
SCHEDULER_CONFIG = "/etc/kubernetes/gpuwright-scheduler.yaml"
CONTAINERD_CONFIG = "/etc/containerd/config.toml"
# This file exists from the time kubeadm starts until it succeeds.
STARTED = f"{journal.ROOT}/kubeadm-started"
# In memory, so that no token reaches a disk.
SCRATCH = "/run"
# The placeholder in a JoinConfiguration for the discovery file, which names the cluster and its CA.
DISCOVERY = "GPUWRIGHT_DISCOVERY_FILE"
TRACES = (
    "/etc/kubernetes/*.conf",
    "/etc/kubernetes/manifests/*",
    "/etc/kubernetes/pki/*",
    "/var/lib/kubelet/config.yaml",
    "/var/lib/etcd/member",
)
_SECRET = re.compile(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b|\b[0-9a-f]{64}\b")


def membership() -> Json:
    """Describe the files that kubeadm, or another tool that made this host a node, has left here."""
    kubeconfigs = [KUBELET, *(flag(one.argv, "--kubeconfig") or "" for one in processes("kubelet"))]
    credentials = [path for path in kubeconfigs if os.path.isfile(path)]
    traces = sorted({*credentials, *(path for pattern in TRACES for path in glob.glob(pattern))})
    authorities = re.findall(r"BEGIN CERTIFICATE-+([^-]+)", read_text(AUTHORITY))
    version = re.search(r"image:.*:v(\d+\.\d+\.\d+)", read_text(API_SERVER))
    if not version and os.path.isfile(ADMIN):  # The image is named by a digest, or has a tag of its own.
        version = re.search(r"v(\d+\.\d+\.\d+)", run(["kubelet", "--version"]).out)
    repository = re.search(r"""image:\s*["']?(\S+)/kube-apiserver:""", read_text(API_SERVER))
    return {
        "traces": traces,
        "joined": bool(credentials),
        "interrupted": bool(traces) and os.path.exists(STARTED),
        "admin": os.path.isfile(ADMIN),
        "authorities": [files.digest("".join(one.split()).encode()) for one in authorities],
        "api_version": version.group(1) if version else None,
        "image_repository": repository.group(1) if repository else None,
        "scheduler_config": read_text(SCHEDULER_CONFIG),
    }


def groundwork() -> Json:
    """Return the facts needed to prepare a host that has not joined a cluster yet."""
    containerd = shutil.which("containerd")
    version = re.search(r"\d+\.\d+\.\d+", run([containerd, "--version"]).out) if containerd else None
    return {
        "swap": [line.split()[0] for line in read_text("/proc/swaps").splitlines()[1:]],
        "containerd": containerd,
        "stock_config": os.path.isfile(CONTAINERD_CONFIG) and _is_package_default(CONTAINERD_CONFIG),
        "containerd_version": version.group() if version else None,
        "cni_folders": cni_folders(run([containerd, "config", "dump"]).out) if containerd else [],
        "cgroup_v1": os.path.isdir("/sys/fs/cgroup/memory"),
        "firewall": _firewall(),
    }


def cni_folders(config: str) -> list[str]:
    """List the folders for network plugins that a containerd configuration names."""
    values = re.findall(r"""\bbin_dirs?["']?\s*=\s*(\[[^\]]*\]|\S+)""", re.sub(r"#.*", "", config))
    folders = [name.rstrip("/") for value in values for name in re.findall(r"""["'](/[^"']*)["']""", value)]
    return [name for name in folders if "image-verifier" not in name]  # That plugin has a bin_dir too.


def _firewall() -> str | None:
    if run(["systemctl", "is-active", "--quiet", "firewalld"]).code == 0:
        return "firewalld"
    # ufw's unit is active on every Ubuntu, even while the firewall is off.
    return "ufw" if "Status: active" in run(["ufw", "status"]).out else None


def _is_package_default(path: str) -> bool:
    if packages.manager(packages.os_release()) == "dnf":
        digest, listed = run(["sha256sum", path]).out[:64], run(["rpm", "--query", "--dump", "--file", path])
        return bool(digest) and digest in listed.out
    # dpkg uses MD5. OpenSSL may forbid MD5 in Python, but md5sum has its own implementation.
    digest = run(["md5sum", path]).out[:32]
    listed = run(["dpkg-query", "-W", "-f", "${Conffiles}\n", "containerd*"])
    return bool(digest) and f"{path} {digest}" in listed.out


def prepare_kernel(request: Json) -> Json:
    for module in request["modules"]:
        must(["modprobe", module])
    for name, value in request["sysctls"].items():
        must(["sysctl", "--write", f"{name}={value}"])
    if request["swap_off"]:
        # swap.target also turns on swap that fstab does not list, such as zram.
        must(["systemctl", "mask", "swap.target"])
        must(["swapoff", "--all"], timeout=900)
    return {}


def enter(request: Json) -> Json:
    """Run `kubeadm init` or `kubeadm join`. It finishes even if the SSH session drops."""
    return guard.detached(lambda: enter_here(request))


def enter_here(request: Json) -> Json:
    with journal.lock():
        # kubeadm's own checks for this can be switched off.
        traces = membership()["traces"]
        if traces:
            raise Failure(f"{traces[0]} has appeared since the survey, so kubeadm was not run.")
        missing = [path for path in request.get("mounted", ()) if not os.path.exists(path)]
        if missing:  # kubeadm would notice only after it has added the host to etcd.
            raise Failure(
                f"the cluster's kubeadm-config mounts {', '.join(missing)} into the control plane's pods, "
                "and this host lacks that, so kubeadm was not run. Copy it from another control plane."
            )
        must(["systemctl", "enable", "containerd", "kubelet"])
        must(["systemctl", "start", "containerd"])
        files.replace(STARTED, b"", files.ownership(STARTED))
        try:
            _kubeadm(request)
        except Failure:
            if not membership()[
                "traces"
            ]:  # kubeadm stopped at its preflight checks, so the next run can try again.
                files.discard(STARTED)
            raise
        files.discard(STARTED)
    if request["arguments"][0] == "init":  # kubeadm always creates a token, which is not needed.
        tokens = "--field-selector=type=bootstrap.kubernetes.io/token"
        _kubectl(ADMIN, "delete", "secrets", "--namespace=kube-system", tokens)
    _kubectl(KUBELET, "get", "node", request["node"])
    return {}


def share_certificates(request: Json) -> Json:
    """Put the cluster's keys where a new control plane can fetch them, encrypted with the request's key."""
    _kubeadm({**request, "arguments": ["init", "phase", "upload-certs", "--upload-certs"]})
    return {}


def _kubeadm(request: Json) -> None:
    with files.scratch(dir=SCRATCH, prefix="gpuwright-") as folder:
        config, discovery = os.path.join(folder, "kubeadm.yaml"), os.path.join(folder, "discovery.conf")
        texts = {config: request["config"].replace(DISCOVERY, discovery), discovery: request.get("discovery")}
        for path, text in texts.items():
            with open(path, "w", encoding="utf-8") as file:
                file.write(text or "")
        result = run(["kubeadm", *request["arguments"], "--config", config], timeout=request["timeout"])
    if result.code != 0:
        output = _SECRET.sub("<hidden>", result.err or result.out)
        checks = ", ".join(dict.fromkeys(re.findall(r"\[ERROR ([^\]]+)\]", output)))
        advice = (
            f"\nFix these errors, or add the checks to skip to gpuwright_ignore_preflight_errors: {checks}."
        )
        raise Failure(
            f"kubeadm {request['arguments'][0]} failed:\n{tail(output, 20)}{advice if checks else ''}"
        )


def _kubectl(kubeconfig: str, *arguments: str) -> None:
    """Run kubectl, and retry for up to two minutes.

    The API server may still be starting, and the kubelet registers a moment after the join.
    """
    deadline = time.monotonic() + 120
    with files.scratch() as cache:
        while True:
            result = run(["kubectl", "--kubeconfig", kubeconfig, "--cache-dir", cache, *arguments])
            if result.code == 0:
                return
            if time.monotonic() > deadline:
                raise Failure(f"kubeadm succeeded, but kubectl {arguments[0]} fails: {tail(result.text, 3)}")
            time.sleep(0.5)
