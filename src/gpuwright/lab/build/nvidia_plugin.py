"""The image that stands in for NVIDIA's device plugin."""

import shutil
from pathlib import Path

from gpuwright.controller.formats.oci.sources import PACKAGE, REQUIREMENTS
from gpuwright.lab.build import images, python
from gpuwright.lab.build.cache import Cache
from gpuwright.lab.build.oci import Image, layer
from gpuwright.shared import pins

_FILES = {
    "device_plugin.py": PACKAGE / "lab/nvidia/device_plugin.py",
    "gpuwright/services/device_plugin/wire.py": PACKAGE / "services/device_plugin/wire.py",
}


def stand_in(cache: Cache) -> list[Image]:
    def fill(stage: Path) -> None:
        (stage / "opt/gpuwright/services/device_plugin").mkdir(parents=True)
        for name, source in _FILES.items():
            shutil.copy(source, stage / "opt" / name)

    wanted = ("grpcio==", "protobuf==")
    pinned = [line for line in REQUIREMENTS.read_text().splitlines() if line.startswith(wanted)]
    layers = (
        images.base_layer(cache),
        python.interpreter(cache, python.JUPYTER_VERSION, "/usr/local"),
        python.libraries(cache, "grpc", "/usr/local", *pinned),
        layer(cache, "nvidia-plugin", [path.read_bytes() for path in _FILES.values()], fill),
    )
    config: dict[str, object] = {
        "Env": ["NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=compute,utility"],
        "User": "0:0",
        "Entrypoint": ["/usr/bin/tini", "--", "/usr/local/bin/python3", "/opt/device_plugin.py"],
    }
    return [Image(images.name_of(pins.NVIDIA_PLUGIN_IMAGE), layers, config)]
