"""Every ``gpuwright_*`` variable: its type, default and meaning.

The reference page and the roles' argument specs are generated from this model.
"""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
)

from gpuwright import pins
from gpuwright.errors import InputError
from gpuwright.values import (
    Fingerprint,
    Image,
    Label,
    NodeName,
    Number,
    Registry,
    Url,
    Version,
    absolute_path,
    as_list,
    as_text_mapping,
)

PREFIX = "gpuwright_"


def _setting(default: Any, description: str, *steps: str, cluster: bool = False, **limits: Any) -> Any:
    """``steps`` are those that read it (none: all); ``cluster`` means one value for the whole inventory."""
    extra: dict[str, Any] = {"steps": list(steps), "cluster": cluster}
    return Field(default, description=description, json_schema_extra=extra, **limits)


class Settings(BaseModel):
    """One host's settings, under their names without the ``gpuwright_`` prefix."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kubeconfig: str | None = _setting(
        None,
        "A kubeconfig on the controller to reach the cluster with, instead of a control-plane host.",
        cluster=True,
    )
    kube_context: str | None = _setting(
        None, "The context of that kubeconfig. It is required: the current one is never used.", cluster=True
    )
    node_name: NodeName | None = _setting(
        None, "The host's Node, where its identity and addresses do not settle that.", "labels", "verify"
    )
    health_timeout: Number = _setting(
        120,
        "Seconds for a daemon to be healthy after a change, before the original is restored.",
        "runtime",
        "scheduler",
        ge=5,
        le=3600,
    )
    pod_timeout: Number = _setting(
        900, "Seconds for a pod or a container to start, image pull included.", cluster=True, ge=10, le=86400
    )
    batch_size: Number = _setting(
        10, "How many hosts take a change at once, after the first has taken it alone.", cluster=True, ge=1
    )
    failure_budget: Number = _setting(
        0,
        "How many GPU workers may fail before the run stops. It still ends as a failure.",
        cluster=True,
        ge=0,
    )
    drain_timeout: Number = _setting(
        600, "Seconds to wait for a Node's pods to be evicted.", cluster=True, ge=5, le=86400
    )

    toolkit_repository: Url = _setting(
        pins.TOOLKIT_REPOSITORY, "NVIDIA's package repository, or a mirror with the same layout.", "toolkit"
    )
    toolkit_key_fingerprint: Fingerprint = _setting(
        pins.TOOLKIT_KEY_FINGERPRINT, "The fingerprint that the repository's key must have.", "toolkit"
    )
    toolkit_version: Version = _setting(
        pins.TOOLKIT_VERSION,
        "The container toolkit's package version. At the default, a newer installed one is kept.",
        "toolkit",
    )
    nvidia_docker2_version: Version = _setting(
        pins.NVIDIA_DOCKER2_VERSION, "The version of nvidia-docker2, for hosts that run Docker.", "toolkit"
    )

    replace_default_runtime: bool = _setting(
        False, "Make nvidia the default even where another runtime than runc is the default now.", "runtime"
    )
    registry_mirrors: Annotated[tuple[Url, ...], BeforeValidator(as_list)] = _setting(
        (), "Mirrors of Docker Hub to add, for Docker and for the kubelet's containerd.", "runtime"
    )
    docker_log_driver: str | None = _setting(
        None, "Docker's log driver. A change restarts Docker.", "runtime"
    )
    docker_log_options: Annotated[dict[str, str], BeforeValidator(as_text_mapping)] = _setting(
        {}, "Docker's log options, such as max-size. A change restarts Docker.", "runtime"
    )
    allow_disruption: bool = _setting(
        False,
        "Consent to a change that disturbs running work, and to the drain before it.",
    )

    base_image: Image = _setting(
        pins.BASE_IMAGE,
        "The Python image that ours is built on. The controller fetches it.",
        "images",
        "device_plugin",
        "extender",
        cluster=True,
    )
    wheelhouse: str | None = _setting(
        None,
        "A folder on the controller with our image's wheels, instead of pip's index.",
        "images",
        cluster=True,
    )
    image_registry: Registry | None = _setting(
        None,
        "A registry and path to push our image to, instead of loading it onto each node over SSH.",
        "images",
        "device_plugin",
        "extender",
        cluster=True,
    )

    kubelet_dir: Annotated[str, AfterValidator(absolute_path)] = _setting(
        "/var/lib/kubelet", "The kubelet's root folder on GPU nodes.", "device_plugin", cluster=True
    )
    extender_port: Number = _setting(
        pins.EXTENDER_PORT,
        "The loopback port of the extender on each control plane.",
        "extender",
        "scheduler",
        cluster=True,
        ge=1024,
        le=65535,
    )
    placement: Annotated[Literal["pack", "spread"], BeforeValidator(lambda value: str(value).lower())] = (
        _setting(
            "pack",
            "Where sharing pods go: pack wastes the least GPU memory, and spread takes the emptiest card.",
            "extender",
            cluster=True,
        )
    )

    gateway: bool = _setting(True, "Run the Jupyter gateway.", "gateway", "verify", cluster=True)
    namespace: Label = _setting(
        "gpuwright", "The namespace of the gateway and its kernels.", "gateway", "verify", cluster=True
    )
    gateway_image: Image = _setting(
        pins.GATEWAY_IMAGE, "The image of Jupyter Enterprise Gateway 3.3.", "gateway", cluster=True
    )
    kernel_image: Image = _setting(
        pins.KERNEL_IMAGE, "The TensorFlow kernel's image.", "gateway", cluster=True
    )
    kernel_gpu_mem: Number = _setting(
        2, "The share that each kernel books, in GiB.", "gateway", "verify", cluster=True, ge=1, le=1024
    )
    kernel_idle_timeout: Number = _setting(
        3600,
        "Seconds after which an idle kernel is stopped, even with its tab open. 0 means never.",
        "gateway",
        cluster=True,
        ge=0,
    )

    cuda_image: Image = _setting(pins.CUDA_IMAGE, "The image in which nvidia-smi is tried.", "verify")
    tensorflow_image: Image = _setting(
        pins.TENSORFLOW_IMAGE, "The image in which TensorFlow is tried.", "verify"
    )
    tensorflow_device: Annotated[Literal["GPU", "CPU"], BeforeValidator(lambda value: str(value).upper())] = (
        _setting("GPU", "Where TensorFlow must compute. With CPU the check is marked simulated.", "verify")
    )
    simulated: bool = _setting(
        False, "The host's cards are simulated, so its results are marked so.", "verify"
    )

    @field_validator("*", mode="before")
    @classmethod
    def _trim(cls, value: Any) -> Any:
        return value.strip() if isinstance(value, str) else value

    @classmethod
    def from_variables(cls, host: str, variables: Mapping[str, Any]) -> Self:
        """Pick the settings out of a host's variables. One that is empty or null has its default."""
        given = {name.removeprefix(PREFIX): value for name, value in variables.items() if is_setting(name)}
        for name in sorted(given.keys() - cls.model_fields.keys()):
            nearest = difflib.get_close_matches(name, cls.model_fields, n=1, cutoff=0.5)
            hint = f"Did you mean {PREFIX}{nearest[0]}?" if nearest else "docs/settings.md lists them all."
            raise InputError(f"{host}: {PREFIX}{name} is not a setting. {hint}")
        try:
            return cls(**{name: value for name, value in given.items() if value not in (None, "")})
        except ValidationError as error:
            problem = error.errors()[0]
            cause = problem["msg"].removeprefix("Value error, ")
            raise InputError(f"{host}: {PREFIX}{problem['loc'][0]}: {cause[0].lower()}{cause[1:]}.") from None

    def is_default(self, name: str) -> bool:
        return bool(getattr(self, name) == type(self).model_fields[name].default)


def is_setting(variable: object) -> bool:
    return isinstance(variable, str) and variable.startswith(PREFIX)


def describe(name: str) -> dict[str, Any]:
    """A setting's ``steps`` and whether it is ``cluster``-wide."""
    extra = Settings.model_fields[name].json_schema_extra
    assert isinstance(extra, dict)
    return dict(extra)


def share_cluster_settings(by_host: Mapping[str, Settings]) -> dict[str, Settings]:
    """Give every host the cluster-wide settings that any host has, so that they can stand in any group."""
    agreed: dict[str, Any] = {}
    for name in filter(lambda name: describe(name)["cluster"], Settings.model_fields):
        holders = {getattr(own, name): host for host, own in by_host.items() if not own.is_default(name)}
        if len(holders) > 1:
            first, second, *_ = holders.values()
            raise InputError(
                f"{PREFIX}{name} holds for the whole cluster, but differs between {first} and {second}. "
                "Set it once, for the group all."
            )
        if holders:
            agreed[name] = next(iter(holders))
    if ("kubeconfig" in agreed) != ("kube_context" in agreed):
        raise InputError(
            f"{PREFIX}kubeconfig and {PREFIX}kube_context go together: the current context is never used."
        )
    return {host: own.model_copy(update=agreed) for host, own in by_host.items()}
