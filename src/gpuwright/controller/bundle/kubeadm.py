"""The images that Kubernetes needs. They differ even between patch releases, so kubeadm lists them."""

import yaml

from gpuwright.controller.bundle import apt
from gpuwright.controller.bundle.needs import JoinNeed, PackageNeed
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.distributions.kubeadm.bootstrap import configuration, packages, preload
from gpuwright.controller.formats.manifest import KubeadmImages
from gpuwright.controller.formats.oci.route import canonical
from gpuwright.host.survey import CONTAINERD_SOCKET
from gpuwright.host.system import run, tail
from gpuwright.shared.errors import GpuwrightError


def images(join: JoinNeed, settings: Settings) -> KubeadmImages:
    """Return the images that this version's kubeadm lists.

    The signed package for the controller's architecture is unpacked into a temporary folder, and run.
    """
    need = PackageNeed(
        hosts=[join.host],
        system="",
        architecture=run(["dpkg", "--print-architecture"]).out.strip() or join.architecture,
        pins=(f"kubeadm={packages.package_version(settings, join.version, 'apt')}",),
        kubernetes=join.version,
        status="",
        sources=[],
        keys={},
    )
    cluster = configuration.for_listing(settings, join.version)
    # Without these values, kubeadm would detect the controller's own, and might reject them.
    init = {
        "apiVersion": cluster["apiVersion"],
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": "192.0.2.1"},
        "nodeRegistration": {"name": "node", "criSocket": f"unix://{CONTAINERD_SOCKET}"},
    }
    with apt.resolver(need, settings) as resolver:
        folder = resolver.unpack()
        (config := folder / "kubeadm.yaml").write_text(yaml.safe_dump_all([init, cluster]))
        done = run([str(folder / "usr/bin/kubeadm"), "config", "images", "list", "--config", str(config)])
        if done.code or not done.out.split():
            raise GpuwrightError(f"kubeadm {join.version} cannot list its images: {tail(done.err, 5)}")
    key = preload.listing_key(settings, join.version)
    return KubeadmImages(configuration=key, images=[canonical(name) for name in done.out.split()])
