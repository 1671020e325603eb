"""Stand-ins for the kernel images that have ipykernel, and nothing of Enterprise Gateway's."""

from pathlib import Path

from gpuwright.lab.build import images, python, workspaces
from gpuwright.lab.build.cache import Cache
from gpuwright.lab.build.oci import Image, layer
from gpuwright.lab.system import write
from gpuwright.shared import pins

# As a user might build it: the Python that comes first on PATH has no ipykernel.
TWO_PYTHONS = "library/two-pythons:latest"

# Jupyter's images activate conda in their entry point, and some set CUDA's paths that way.
_START = """\
#!/bin/sh
export CONDA_DEFAULT_ENV=base
exec "$@"
"""


def tensorflow_jupyter(cache: Cache) -> list[Image]:
    """Return the TensorFlow image with ipykernel.

    Like the official image, it has no account for user 1000, and its own command starts a server.
    """
    plain = images.tensorflow(cache)[0]
    # The version that was current when the official image was built.
    ipykernel = python.libraries(cache, "ipykernel-only", "/usr/local", "ipykernel==6.29.5")
    command = ["bash", "-c", "jupyter notebook --notebook-dir=/tf --ip 0.0.0.0 --no-browser --allow-root"]
    config = {**plain.config, "Cmd": command}
    return [Image(images.name_of(pins.TENSORFLOW_JUPYTER_IMAGE), (*plain.layers, ipykernel), config)]


def pytorch(cache: Cache) -> list[Image]:
    """Return the PyTorch stand-in and the TWO_PYTHONS image.

    The stand-in has Jupyter's layout and entry point, with ipykernel 7. PyTorch itself is too large, and is
    left out.
    """

    def fill(stage: Path) -> None:
        write(stage / "usr/local/bin/start.sh", _START)
        (stage / "usr/local/bin/start.sh").chmod(0o755)

    notebook = workspaces.jupyter(cache)[0]
    layers = (*notebook.layers, layer(cache, "jupyter-start", _START, fill))
    env = [f"PATH=/opt/conda/bin:{images.PATH}", *images.CUDA_ENV[1:], "HOME=/home/jovyan", "LANG=C.UTF-8"]
    config = {**notebook.config, "Env": env, "Entrypoint": ["tini", "-g", "--", "start.sh"]}
    other = python.interpreter(cache, python.BASE_VERSION, "/usr/local")
    return [
        Image(images.name_of(pins.PYTORCH_IMAGE), layers, config),
        Image(TWO_PYTHONS, (*layers, other), {"Env": [f"PATH={images.PATH}"], "Entrypoint": ["false"]}),
    ]
