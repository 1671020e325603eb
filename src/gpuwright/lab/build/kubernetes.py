"""The apt repositories for bare hosts: one laid out like pkgs.k8s.io, and one with Debian's packages."""

import shutil
from pathlib import Path

from gpuwright.lab.build import apt, conda, debian
from gpuwright.lab.build.cache import Cache
from gpuwright.lab.system import render, run, write
from gpuwright.shared import pins

DISTRIBUTION = "debian"
KEY = "Release.key"
# Most releases have 1.1, and some a later one.
_REVISION = "2.1"


def repository(cache: Cache, version: str) -> Path:
    """Return the directory to serve. Its file ``fingerprint`` names the key of both repositories."""
    root, programs = debian.rootfs(cache), conda.kubernetes(cache, version)
    architecture, unit = debian.architecture(root), render("host/kubelet.service")
    package_version = f"{version}-{_REVISION}"

    def build(target: Path) -> None:
        flat = target / _folder(version)
        for name, depends in (("kubeadm", ""), ("kubectl", ""), ("kubelet", "iptables, kubernetes-cni")):
            with apt.package(flat, name, package_version, architecture, depends) as tree:
                (tree / "usr/bin").mkdir(parents=True)
                shutil.copy(programs / name, tree / "usr/bin")
                if name == "kubelet":
                    write(tree / "usr/lib/systemd/system/kubelet.service", unit)
                    for folder in ("etc/kubernetes/manifests", "var/lib/kubelet"):
                        write(tree / folder / ".kubelet-keep", "")
        with apt.package(flat, "kubernetes-cni", "1.1.1-1.1", architecture) as tree:
            shutil.copytree(root / "usr/lib/cni", tree / "opt/cni/bin")
        for name in ("containerd", "runc"):
            _repack(root, name, target / DISTRIBUTION)
        # As at pkgs.k8s.io, a release that has ended keeps an expired key, and a current one has it extended.
        write(target / "fingerprint", apt.publish([flat, target / DISTRIBUTION], target / KEY, flat / KEY))
        write(target / current / KEY, (target / KEY).read_text())

    current = _folder(pins.KUBERNETES_VERSION)
    return cache.get(f"packages-{version}", (root.name, programs, package_version, unit, current), build)


def _folder(version: str) -> str:
    return f"core:/stable:/v{version.rpartition('.')[0]}/deb"


def _repack(root: Path, name: str, folder: Path) -> None:
    """Rebuild a Debian package from the files and scripts that it installed."""
    fields = "${Version}\t${Architecture}\t${Depends}"
    control = run("chroot", root, "dpkg-query", "--show", "--showformat", fields, name).stdout.split("\t")
    with apt.package(folder, name, *control) as tree:
        for path in run("chroot", root, "dpkg", "--listfiles", name).stdout.splitlines():
            if (root / path[1:]).is_file() and not path.startswith("/usr/share/"):
                (tree / path[1:]).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(root / path[1:], tree / path[1:], follow_symlinks=False)
        for script in (root / "var/lib/dpkg/info").glob(f"{name}.*"):
            if script.suffix not in (".list", ".md5sums"):
                shutil.copy(script, tree / "DEBIAN" / script.suffix[1:])
