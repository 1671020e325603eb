"""Stand-ins for the third-party images, with the paths, users and entry points of the official ones."""

import os
import platform
import shutil
from pathlib import Path

from gpuwright.lab.build import conda, debian, python
from gpuwright.lab.build.cache import Cache, contents
from gpuwright.lab.build.oci import Image, Layer, layer
from gpuwright.lab.system import DATA, run, write
from gpuwright.shared import pins

BUSYBOX = "library/busybox:stable"
PAUSE = pins.PAUSE_FROM[24]
ETCD_TAG = pins.LAB_ETCD_TAG
COREDNS_VERSION = pins.LAB_COREDNS_VERSION

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
CUDA_ENV = (
    f"PATH=/usr/local/cuda/bin:{PATH}",
    "NVIDIA_VISIBLE_DEVICES=all",
    "NVIDIA_DRIVER_CAPABILITIES=compute,utility",
)
_USERLAND = (
    *("bash", "coreutils", "dash", "findutils", "grep", "gzip", "hostname", "mawk", "procps", "sed", "tar"),
    *("libc6", "libgcc-s1", "libstdc++6", "zlib1g", "tini"),
)


def name_of(official: str) -> str:
    """Return the name of an official image's stand-in, without a registry."""
    return official.partition("/")[2]


def general(cache: Cache) -> list[Image]:
    """Return the Python, CUDA, busybox and pause images."""
    base, tools = base_layer(cache), busybox_layer(cache)
    return [
        Image(
            name_of(pins.BASE_IMAGE),
            (base, python.interpreter(cache, python.BASE_VERSION, "/usr/local")),
            {"Env": [f"PATH={PATH}", f"PYTHON_VERSION={python.BASE_VERSION}"], "Cmd": ["python3"]},
        ),
        Image(name_of(pins.CUDA_IMAGE), (base,), {"Env": CUDA_ENV, "Cmd": ["/bin/bash"]}),
        Image(BUSYBOX, (tools,), {"Env": [f"PATH={PATH}"], "Cmd": ["sh"]}),
        Image(PAUSE, (tools,), {"Entrypoint": ["/bin/sh", "-c", "trap exit TERM; sleep inf & wait"]}),
    ]


def tensorflow(cache: Cache) -> list[Image]:
    """Return the TensorFlow image, and Enterprise Gateway's kernel image that is built on it."""
    wheel = "tensorflow-cpu" if platform.machine() == "x86_64" else "tensorflow"
    library = python.libraries(cache, "tensorflow", "/usr/local", f"{wheel}=={pins.TENSORFLOW_VERSION}")
    ipykernel = python.libraries(
        cache, "ipykernel", "/usr/local", "ipykernel<7", "jupyter_client<9", "future", "pycryptodomex"
    )
    source = python.gateway_source(cache)

    def scripts(stage: Path) -> None:
        bootstrap = "bootstrap-kernel.sh"
        _install(source / "kernel-launchers/bootstrap" / bootstrap, stage / "usr/local/bin" / bootstrap)
        _add_jovyan(stage, source)

    layers = (base_layer(cache), python.interpreter(cache, python.JUPYTER_VERSION, "/usr/local"), library)
    env = [*CUDA_ENV, "LANG=C.UTF-8"]
    return [
        Image(name_of(pins.TENSORFLOW_IMAGE), layers, {"Env": env, "Cmd": ["/bin/bash"]}),
        Image(
            name_of(pins.LAB_ELYRA_KERNEL_IMAGE),
            (*layers, ipykernel, layer(cache, "kernel-scripts", source, scripts)),
            {
                "Env": [*env, "KERNEL_LANGUAGE=python"],
                "User": "jovyan",
                "Cmd": ["/bin/sh", "-c", "/usr/local/bin/bootstrap-kernel.sh"],
            },
        ),
    ]


def gateway(cache: Cache) -> list[Image]:
    """Return the image of Jupyter Enterprise Gateway, with its Python kernels for Kubernetes."""
    source = python.gateway_source(cache)
    start = "usr/local/bin/start-enterprise-gateway.sh"

    def scripts(stage: Path) -> None:
        _install(source / "docker/enterprise-gateway" / Path(start).name, stage / start)
        jupyter = stage / "usr/local/share/jupyter"
        for spec in source.glob("kernelspecs/python*_kubernetes/kernel.json"):
            kernel = jupyter / "kernels" / spec.parent.name
            write(kernel / spec.name, spec.read_text().replace("VERSION", pins.GATEWAY_VERSION))
            shutil.copytree(source / "kernel-launchers/kubernetes/scripts", kernel / "scripts")
        run("chown", "-R", "1000:100", jupyter)
        _add_jovyan(stage, source)

    requirements = (f"jupyter-enterprise-gateway=={pins.GATEWAY_VERSION}", "ipykernel<7")
    layers = (
        python.interpreter(cache, python.JUPYTER_VERSION, "/opt/conda"),
        python.libraries(cache, "gateway", "/opt/conda", *requirements),
        layer(cache, "gateway-scripts", source, scripts),
    )
    config: dict[str, object] = {
        "Env": [f"PATH=/opt/conda/bin:{PATH}", "CONDA_DIR=/opt/conda", "HOME=/home/jovyan", "LANG=C.UTF-8"],
        "User": "jovyan",
        "Entrypoint": ["tini", "-g", "--"],
        "Cmd": [f"/{start}"],
        "WorkingDir": "/usr/local/bin",
        "ExposedPorts": {"8888/tcp": {}},
    }
    return [Image(name_of(pins.GATEWAY_IMAGE), (base_layer(cache), *layers), config)]


def kubernetes(cache: Cache, version: str) -> list[Image]:
    """Return the images that kubeadm pulls from registry.k8s.io."""
    programs = conda.kubernetes(cache, version)
    coredns = conda.environment(cache, "coredns", f"coredns=={COREDNS_VERSION}") / "bin/coredns"
    base, root = base_layer(cache), debian.rootfs(cache)

    def program(source: Path, target: str) -> Layer:
        return layer(cache, source.name, source, lambda stage: _install(source, stage / target))

    def firewall(stage: Path) -> None:
        debian.copy_packages(root, stage, "nftables", "iptables", "conntrack")
        for name in ("iptables", "iptables-save", "iptables-restore"):
            (stage / "usr/sbin" / name).symlink_to("xtables-nft-multi")

    config: dict[str, object] = {"Env": [f"PATH={PATH}"]}
    images = [
        Image(f"etcd:{ETCD_TAG}", (base, program(root / "usr/bin/etcd", "usr/local/bin/etcd")), config),
    ]
    for name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"):
        extra = (layer(cache, "firewall", root.name, firewall),) if name == "kube-proxy" else ()
        layers = (base, *extra, program(programs / name, f"usr/local/bin/{name}"))
        images.append(Image(f"{name}:v{version}", layers, config))
    layers = (base, program(coredns, "coredns"))
    return [*images, Image(f"coredns/coredns:v{COREDNS_VERSION}", layers, {"Entrypoint": ["/coredns"]})]


def busybox_layer(cache: Cache) -> Layer:
    root = debian.rootfs(cache)

    def busybox(stage: Path) -> None:
        _install(root / "usr/bin/busybox", stage / "bin/busybox")
        for applet in set(run(stage / "bin/busybox", "--list").stdout.split()) - {"busybox"}:
            (stage / "bin" / applet).symlink_to("busybox")
        (stage / "tmp").mkdir()
        (stage / "tmp").chmod(0o1777)

    return layer(cache, "busybox", root.name, busybox)


def base_layer(cache: Cache) -> Layer:
    root = debian.rootfs(cache)

    def fill(stage: Path) -> None:
        debian.copy_packages(root, stage, *_USERLAND)
        shutil.copytree(DATA / "image", stage / "etc")
        shutil.copy(root / "usr/lib/os-release", stage / "etc")
        shutil.copytree(root / "usr/lib/locale", stage / "usr/lib/locale")
        for name in ("bin", "sbin", "lib", "lib64"):
            if (stage / "usr" / name).exists():
                (stage / name).symlink_to(f"usr/{name}")
        (stage / "usr/bin/awk").symlink_to("mawk")
        for name, mode in {"tmp": 0o1777, "var/tmp": 0o1777, "root": 0o700, "run": 0o755}.items():
            (stage / name).mkdir(parents=True)
            (stage / name).chmod(mode)
        (stage / "var/run").symlink_to("/run")

    return layer(cache, "base", (root.name, _USERLAND, contents(DATA / "image")), fill)


def _add_jovyan(stage: Path, source: Path) -> None:
    """Add the user and the launcher that both of Enterprise Gateway's images have."""
    accounts = (DATA / "image/passwd").read_text()
    write(stage / "etc/passwd", f"{accounts}jovyan:x:1000:100::/home/jovyan:/bin/bash\n")
    (stage / "home/jovyan").mkdir(parents=True)
    os.chown(stage / "home/jovyan", 1000, 100)
    shutil.copytree(source / "kernel-launchers/python", stage / "usr/local/bin/kernel-launchers/python")


def _install(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755)
