"""Settings for creating a cluster from bare hosts, and for joining more hosts to it."""

import ipaddress
import itertools
import json
import tomllib
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, StringConstraints

from gpuwright.shared import pins
from gpuwright.shared.setting import setting
from gpuwright.shared.values import Fingerprint, Registry, Url, as_list, as_text_mapping, matching

NO_NETWORK = "none"
_MAX_PARTS = 100_000
Kind = Literal[
    "InitConfiguration",
    "JoinConfiguration",
    "ClusterConfiguration",
    "KubeletConfiguration",
    "KubeProxyConfiguration",
]


def _subnets(value: str) -> str:
    return ",".join(str(ipaddress.ip_network(part.strip())) for part in value.split(","))


def _toml(value: str) -> str:
    text = value.removeprefix("\ufeff").replace("\r\n", "\n")
    tomllib.loads(text)
    return f"{text}\n"


def _documents(value: Any) -> Any:
    """Return the mapping as plain JSON data. Text, as an INI inventory gives it, is parsed first."""
    try:
        parts = json.JSONEncoder().iterencode(yaml.safe_load(value) if isinstance(value, str) else value)
        # A few YAML aliases can expand to gigabytes. Text that is truncated here fails to parse.
        return json.loads("".join(itertools.islice(parts, _MAX_PARTS)))
    except (yaml.YAMLError, TypeError, ValueError, RecursionError):
        example = '{"KubeletConfiguration": {"maxPods": 64}}'
        raise ValueError(f"expected a mapping of at most a few thousand fields, such as {example}") from None


Subnets = Annotated[str, AfterValidator(_subnets)]
Address = Annotated[str, AfterValidator(lambda value: str(ipaddress.ip_address(value)))]
Endpoint = Annotated[str, matching(r"(\w[\w.-]*|\[[0-9a-fA-F:]+\])(:\d{1,5})?", "a host or host:port")]
Release = Annotated[
    str,
    BeforeValidator(lambda value: str(value).removeprefix("v")),
    matching(r"1\.(2[4-9]|[3-9]\d)\.\d+", "a full Kubernetes version from 1.24 on, such as 1.34.3"),
]
PackageVersion = Annotated[str, BeforeValidator(str), matching(r"\d[\w.~+:-]*", "a package version")]
Word = Annotated[str, matching(r"\w[\w./-]*", "a name, without blanks")]
Words = Annotated[tuple[Word, ...], BeforeValidator(as_list)]
Sha256 = Annotated[str, StringConstraints(to_lower=True), matching(r"[0-9a-f]{64}", "64 hexadecimal digits")]


def _shared(default: Any, description: str) -> Any:
    return setting(default, description, "cluster", cluster=True)


class ClusterSettings(BaseModel):
    cluster: bool = setting(
        False, "Join the host to the cluster, and create the cluster if there is none.", "cluster"
    )
    node_address: Address | None = setting(
        None, "The address that the host joins with. If unset, the address of its default route.", "cluster"
    )
    containerd_package: Word | None = setting(
        None,
        "The containerd package in the host's repositories. If unset, containerd (containerd.io with dnf).",
        "cluster",
    )
    containerd_version: PackageVersion | None = setting(
        None, "The containerd package's version. If unset, the distribution's version.", "cluster"
    )
    containerd_config: Annotated[str, AfterValidator(_toml)] | None = setting(
        None, "The text of a new node's config.toml, in place of gpuwright's own.", "cluster"
    )
    kernel_modules: Words = setting(
        ("overlay", "br_netfilter"), "The kernel modules that a new node loads, now and at boot.", "cluster"
    )
    sysctls: Annotated[
        dict[Word, Annotated[str, matching(r"[\w ,.:-]+", "a plain value")]], BeforeValidator(as_text_mapping)
    ] = setting(
        {"net.ipv4.ip_forward": "1", "net.bridge.bridge-nf-call-iptables": "1"},
        "The kernel settings that a new node gets, now and at boot.",
        "cluster",
    )
    ignore_preflight_errors: Words = setting((), "The kubeadm preflight checks to ignore.", "cluster")

    kubernetes_version: Release = _shared(
        pins.KUBERNETES_VERSION,
        "A new cluster's version. If left at the default, a node that joins gets the cluster's version.",
    )
    kubernetes_package_revision: PackageVersion | None = _shared(
        None,
        "The revision of Kubernetes' packages, such as 1.1 in 1.34.3-1.1. If unset, the newest available.",
    )
    kubernetes_repository: Url = _shared(
        pins.KUBERNETES_REPOSITORY, "Kubernetes' package repository, or a mirror with the same layout."
    )
    kubernetes_key_fingerprint: Fingerprint = _shared(
        pins.KUBERNETES_KEY_FINGERPRINT, "The fingerprint that the Kubernetes repository's key must have."
    )
    kubernetes_image_repository: Registry = _shared(
        pins.KUBERNETES_IMAGE_REPOSITORY, "Where nodes pull Kubernetes' own images from."
    )
    control_plane_endpoint: Endpoint | None = _shared(
        None, "The name or load balancer in front of a new cluster's API. Several control planes need one."
    )
    pod_subnet: Subnets = _shared(pins.POD_SUBNET, "A new cluster's address range for pods.")
    service_subnet: Subnets = _shared("10.96.0.0/12", "A new cluster's address range for Services.")
    pod_network: str = _shared(
        pins.POD_NETWORK,
        f"The manifest for a cluster with no pod network: a URL, a file on the controller, or {NO_NETWORK}.",
    )
    pod_network_sha256: Sha256 | None = _shared(
        None, "The SHA-256 that the pod network's manifest must have. It is pinned for the default manifest."
    )
    disable_swap: bool = _shared(
        True, "Turn a new node's swap off permanently. If false, a new cluster's kubelets tolerate swap."
    )
    kubeadm_config: Annotated[dict[Kind, dict[str, Any]], BeforeValidator(_documents)] = _shared(
        {}, "Fields to merge into kubeadm's configuration, under the kind of each document."
    )
