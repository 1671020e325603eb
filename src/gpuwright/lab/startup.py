"""The order in which a lab comes up."""

import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuwright.lab import access, cluster, network, services
from gpuwright.lab.build import (
    conda,
    debian,
    images,
    kernels,
    kubernetes,
    nvidia_plugin,
    oci,
    python,
    workspaces,
)
from gpuwright.lab.build.cache import Cache
from gpuwright.lab.install import install
from gpuwright.lab.machine import Machine
from gpuwright.lab.nvidia import packages
from gpuwright.lab.rancher import install as rancher
from gpuwright.lab.spec import LabSpec
from gpuwright.lab.state import State
from gpuwright.lab.system import Progress, run, tail, wait_for
from gpuwright.shared.errors import GpuwrightError


def start(directory: Path, spec: LabSpec, progress: Progress) -> None:
    """Build what the cache lacks, and start the lab. After a failure, the caller removes what has started."""
    cache = Cache(directory / "cache", progress)
    state, built = _build(directory, spec, cache)
    state.run.mkdir(mode=0o700)
    oci.publish(state.run / "registry", debian.architecture(state.rootfs), built)
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", state.run / "id_ed25519")
    network.create(state)
    services.start(state)

    progress(f"Booting {', '.join(host.name for host in spec.hosts)}")
    with ThreadPoolExecutor() as pool:
        list(pool.map(install, [Machine(state, host.name) for host in spec.hosts]))
    try:
        wait_for("the lab's registry and forwarders", lambda: services.running(state), 20)
    except GpuwrightError as error:
        raise GpuwrightError(f"{error}\n{tail((state.run / 'services.log').read_text())}") from error
    access.write_known_hosts(state)
    access.write_inventory(state)
    if spec.is_rancher:
        rancher.form(state, conda.kubernetes(cache, spec.kubernetes_version), progress)
    elif spec.nodes and not spec.bare:
        cluster.form(state, progress)
    state.ready = True
    state.save()


def offer_kubernetes(state: State, version: str) -> Path:
    cache = Cache(state.directory / "cache", lambda message: None)
    oci.publish(state.run / "registry", debian.architecture(state.rootfs), images.kubernetes(cache, version))
    return _node_programs(cache, version) / "usr/bin"


def _build(directory: Path, spec: LabSpec, cache: Cache) -> tuple[State, list[oci.Image]]:
    # This goes first, so that a version which conda-forge lacks is reported before the long builds.
    node_programs = _node_programs(cache, spec.kubernetes_version) if spec.nodes else None
    with ThreadPoolExecutor(max_workers=6) as pool:
        rootfs = pool.submit(debian.rootfs, cache)
        groups = [
            pool.submit(build, cache)
            for build in (images.tensorflow, images.gateway, images.general, nvidia_plugin.stand_in)
        ]
        groups += [
            pool.submit(build, cache)
            for build in (
                workspaces.jupyter,
                workspaces.code_server,
                workspaces.musl,
                kernels.tensorflow_jupyter,
                kernels.pytorch,
            )
        ]
        if spec.nodes:
            groups.append(pool.submit(images.kubernetes, cache, spec.kubernetes_version))
        state = State(
            directory=directory,
            spec=spec,
            sudo_password=secrets.token_hex(12),
            runc=debian.runc(cache),
            wheelhouse=python.wheelhouse(cache),
            rootfs=rootfs.result(),
            repository=packages.repository(cache),
            node_programs=node_programs,
            bare_repository=kubernetes.repository(cache, spec.kubernetes_version)
            if spec.bare and spec.nodes
            else None,
        )
        return state, [image for group in groups for image in group.result()]


def _node_programs(cache: Cache, version: str) -> Path:
    source = conda.kubernetes(cache, version)

    def build(overlay: Path) -> None:
        (overlay / "usr/bin").mkdir(parents=True)
        for program in ("kubeadm", "kubectl", "kubelet"):
            shutil.copy(source / program, overlay / "usr/bin")

    return cache.get(f"node-{version}", source, build)
