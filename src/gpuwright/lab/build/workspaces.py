"""Stand-ins for the images that workspaces use."""

import shutil
from pathlib import Path

from gpuwright.lab.build import conda, debian, images, python
from gpuwright.lab.build.cache import Cache
from gpuwright.lab.build.oci import Image, layer
from gpuwright.lab.system import run, write
from gpuwright.shared import pins

# Like Alpine: busybox, and musl as the only C library.
MUSL = "library/musl:latest"

# conda-forge's own launcher and OpenSSL have their install folder hard-coded, so this replaces them.
_CODE_SERVER = """\
#!/bin/sh
root=$(dirname "$(dirname "$(readlink -f "$0")")")
export OPENSSL_CONF=/dev/null
exec "$root/bin/node" "$root/share/code-server" "$@"
"""


def jupyter(cache: Cache) -> list[Image]:
    lab = python.libraries(cache, "jupyterlab", "/opt/conda", f"jupyterlab=={pins.JUPYTERLAB_VERSION}")
    layers = (images.base_layer(cache), python.interpreter(cache, python.JUPYTER_VERSION, "/opt/conda"), lab)
    config: dict[str, object] = {
        "Env": [f"PATH=/opt/conda/bin:{images.PATH}", "HOME=/home/jovyan", "LANG=C.UTF-8"],
        "User": "1000",
        "Cmd": ["jupyter", "lab"],
    }
    return [Image(images.name_of(pins.JUPYTER_IMAGE), layers, config)]


def code_server(cache: Cache) -> list[Image]:
    source = conda.environment(cache, "code-server", f"code-server=={pins.LAB_CODE_SERVER_VERSION}")

    def fill(stage: Path) -> None:
        root = stage / "usr/lib/code-server"
        shutil.copytree(source / "share/code-server", root / "share/code-server", symlinks=True)
        write(root / "bin/code-server", _CODE_SERVER)
        (root / "bin/code-server").chmod(0o755)
        shutil.copy(source / "bin/node", root / "bin")
        (root / "lib").mkdir()
        run("cp", "-a", *source.glob("lib/*.so*"), root / "lib")

    layers = (images.base_layer(cache), layer(cache, "code-server", (source.name, _CODE_SERVER), fill))
    config: dict[str, object] = {
        "Env": [f"PATH={images.PATH}"],
        "User": "1000",
        "Entrypoint": ["/usr/lib/code-server/bin/code-server"],
    }
    # Tag the image with its real version too, which release 0.1.0 asks for.
    name = images.name_of(pins.CODE_SERVER_IMAGE).partition(":")[0]
    tags = {pins.CODE_SERVER_VERSION, pins.LAB_CODE_SERVER_VERSION}
    return [Image(f"{name}:{tag}", layers, config) for tag in sorted(tags)]


def musl(cache: Cache) -> list[Image]:
    def fill(stage: Path) -> None:
        run("apt-get", "download", "musl", cwd=stage)
        package = next(stage.glob("*.deb"))
        run("dpkg-deb", "--extract", package, stage / "package")
        library = next(path for path in stage.glob("package/**/libc.so") if not path.is_symlink())
        (stage / "lib").mkdir()
        shutil.copy(library, stage / "lib" / next(stage.glob("package/**/ld-musl-*.so.1")).name)
        shutil.rmtree(stage / "package")
        package.unlink()

    layers = (images.busybox_layer(cache), layer(cache, "musl", debian.SUITE, fill))
    env = [*images.CUDA_ENV, "LD_LIBRARY_PATH=/lib:/usr/local/nvidia/lib64", "CUDA_VERSION=12.8.1"]
    return [Image(MUSL, layers, {"Env": env, "Cmd": ["sh"]})]
