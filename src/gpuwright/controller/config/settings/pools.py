"""Pools: groups of machines that `gpuwright autoscale` starts and stops."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator

from gpuwright.controller.config.settings.command import Command
from gpuwright.shared import names
from gpuwright.shared.setting import setting
from gpuwright.shared.values import Label, Number, Url, as_text_mapping

MAX_CARDS = 64
PLACEHOLDER = re.compile(r"(?<![{$])\{(\w+)\}")
_PLACEHOLDERS = ("host", "id")
_SIZE = re.compile(r"(?:(\d{1,3}) *[x*] *)?(\d{1,9}(?:\.\d+)?) *([mg])(?:ib?)", re.IGNORECASE | re.ASCII)
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_OWN_LABELS = ("gpuwright.io/", "aliyun.accelerator/")


def _sizes(value: Any) -> list[int]:
    """Return each size in a list such as ``2 x 14 GiB, 23028 MiB``, in MiB. The unit is required."""
    items = re.split(r"[,;\n]", value.strip("[]")) if isinstance(value, str) else value
    found: list[int] = []
    for item in items if isinstance(items, list | tuple) else [items]:
        if text := str(item).strip().strip("'\""):
            size = _SIZE.fullmatch(" ".join(text.split()))
            if not size or float(size[2]) < 1 or not int(size[1] or 1):
                raise ValueError(f"expected a size in MiB or GiB, such as 15360MiB, and not {text[:40]!r}")
            found += [int(float(size[2]) * (1024 if size[3] in "gG" else 1))] * int(size[1] or 1)
        if len(found) > MAX_CARDS:
            raise ValueError(f"a machine has at most {MAX_CARDS} cards")
    return found


def _size(value: Any) -> int:
    sizes = _sizes(value)
    if len(sizes) != 1:
        raise ValueError("expected one size, such as 64GiB")
    return sizes[0]


def _as_labels(value: Any) -> Any:
    """Accept labels as a mapping, or as KEY=VALUE items like those that kubectl takes."""
    if isinstance(value, str) and not value.lstrip().startswith("{"):
        value = re.sub(r"\s*=\s*", "=", value).replace(",", " ").split()
    if isinstance(value, list):
        if not all("=" in str(item) for item in value):
            raise ValueError("expected KEY=VALUE, such as workload_type=gpushare")
        return dict(str(item).strip().split("=", 1) for item in value)
    return as_text_mapping(value)


def _valid_labels(labels: dict[str, str]) -> dict[str, str]:
    for key, value in labels.items():
        if not re.fullmatch(
            rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_WORD}=({_WORD})?", f"{key}={value}", re.ASCII
        ):
            raise ValueError(f"expected Kubernetes labels, and {f'{key}={value}'[:80]!r} is not one")
        if key.startswith(_OWN_LABELS) or key in (names.SHARE_LABEL, "kubernetes.io/hostname"):
            raise ValueError(f"the label {key} is set by gpuwright or the kubelet, so a pool cannot set it")
    return labels


def _known_placeholders(words: tuple[str, ...]) -> tuple[str, ...]:
    for name in (name for word in words for name in PLACEHOLDER.findall(word)):
        if name not in _PLACEHOLDERS:
            raise ValueError(f"there is no placeholder {{{name}}}, only {{host}} and {{id}}")
    return words


Arguments = Annotated[Command, AfterValidator(_known_placeholders)]
_Provider = Annotated[
    Literal["command", "alibaba_ecs"], BeforeValidator(lambda value: str(value).lower().replace("-", "_"))
]


class PoolSettings(BaseModel):
    pool: Label | None = setting(
        None, "The pool that the host belongs to. Set it on a group, which becomes that pool.", "labels"
    )
    pool_labels: Annotated[dict[str, str], BeforeValidator(_as_labels), AfterValidator(_valid_labels)] = (
        setting({}, "Labels for the pool's Nodes, such as workload_type=gpushare.", "autoscale")
    )
    pool_min: Number = setting(0, "How many of the pool's machines always run.", "autoscale", ge=0)
    pool_max: Number | None = setting(
        None, "How many of the pool's machines may run at once. If unset, all of them.", "autoscale", ge=0
    )
    pool_cards: Annotated[tuple[int, ...], BeforeValidator(_sizes)] = setting(
        (), "The memory of each card of a pool's machine, as nvidia-smi gives it: 2x15360MiB.", "autoscale"
    )
    pool_card_model: str | None = setting(
        None, "The cards' model, for pods that select it while the pool has no Node yet.", "autoscale"
    )
    pool_cpu: Number | None = setting(
        None,
        "The CPU cores that pods can request on a pool's machine. Used until the pool has a Node.",
        "autoscale",
        ge=1,
    )
    pool_memory: Annotated[int, BeforeValidator(_size)] | None = setting(
        None, "The main memory that pods can request on a pool's machine, such as 60GiB.", "autoscale"
    )
    pool_quiet_seconds: Number = setting(
        600, "Seconds that a pool's machine must be unneeded before it is parked.", "autoscale", ge=0
    )
    pool_start_timeout: Number = setting(
        2400, "Seconds for a machine to boot, be provisioned and offer its cards.", "autoscale", ge=1
    )
    pool_provider: _Provider = setting(
        "command", "What starts and stops the pool's machines: command or alibaba_ecs.", "autoscale"
    )
    pool_machine_id: Annotated[str, BeforeValidator(str)] | None = setting(
        None, "The provider's name for the machine: an instance ID, or its BMC's address.", "autoscale"
    )
    pool_start_command: Arguments = setting(
        (),
        "The command that powers a machine on. {host} and {id} become its inventory name and machine ID.",
        "autoscale",
    )
    pool_stop_command: Arguments = setting((), "The command that shuts a machine down.", "autoscale")
    pool_ecs_region: Label | None = setting(
        None, "The region of the pool's ECS instances, such as cn-zhangjiakou.", "autoscale"
    )
    pool_ecs_credentials: str | None = setting(
        None,
        "The config.json of Alibaba Cloud's CLI, for credentials that expire or for a role.",
        "autoscale",
    )
    pool_ecs_endpoint: Url | None = setting(
        None, "The ECS API's URL, instead of the region's public one.", "autoscale"
    )
