"""Settings for the container toolkit and the container runtimes."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from gpuwright.shared import pins
from gpuwright.shared.setting import setting
from gpuwright.shared.values import Fingerprint, Url, Version, as_list, as_text_mapping


class HostSettings(BaseModel):
    toolkit_repository: Url = setting(
        pins.TOOLKIT_REPOSITORY, "NVIDIA's package repository, or a mirror with the same layout.", "toolkit"
    )
    toolkit_key_fingerprint: Fingerprint = setting(
        pins.TOOLKIT_KEY_FINGERPRINT, "The fingerprint that the repository's key must have.", "toolkit"
    )
    toolkit_version: Version = setting(
        pins.TOOLKIT_VERSION,
        "The container toolkit's package version. If left at the default, a newer installed version is kept.",
        "toolkit",
    )
    nvidia_docker2_version: Version = setting(
        pins.NVIDIA_DOCKER2_VERSION, "The version of nvidia-docker2, for hosts that run Docker.", "toolkit"
    )

    replace_default_runtime: bool = setting(
        False, "Make nvidia the default runtime even if the current default is not runc.", "runtime"
    )
    registry_mirrors: Annotated[tuple[Url, ...], BeforeValidator(as_list)] = setting(
        (), "Mirrors of Docker Hub to add, for Docker and for the kubelet's containerd.", "runtime"
    )
    docker_log_driver: str | None = setting(None, "Docker's log driver. A change restarts Docker.", "runtime")
    docker_log_options: Annotated[dict[str, str], BeforeValidator(as_text_mapping)] = setting(
        {}, "Docker's log options, such as max-size. A change restarts Docker.", "runtime"
    )
