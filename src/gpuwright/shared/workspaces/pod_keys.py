"""What kernels and workspaces have in common: an image, a GPU, CPU, memory and variables."""

import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gpuwright.shared.setting import Keys
from gpuwright.shared.values import Image, Number, as_text_mapping, matching

# Names that may stand in place of an image, each with its title.
FRAMEWORKS = {"tensorflow": "TensorFlow", "pytorch": "PyTorch"}
MAX_ENV_BYTES = 1 << 16
_MIB = 1 << 20
_WORD = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
_UNITS = {f"{letter}i": 1024 ** (power + 1) for power, letter in enumerate("KMGT")} | {
    letter: 1000 ** (power + 1) for power, letter in enumerate("kMGT")
}
# A pod's own value would win over the device plugin's, or break the link to the gateway.
_RESERVED = re.compile(
    r"NVIDIA_VISIBLE_DEVICES|ALIYUN_COM_GPU_\w+|HOME|KERNEL_(ID|LANGUAGE)|PORT_RANGE|RESPONSE_ADDRESS|PUBLIC_KEY"
)


def millicores(value: Any) -> int:
    found = re.fullmatch(r"(\d{1,6}(?:\.\d{1,3})?)(m?)", str(value).strip(), re.ASCII)
    amount = math.ceil(Decimal(found[1]) * (1 if found[2] else 1000)) if found else 0
    if not 0 < amount < 1_000_000:
        raise ValueError("expected a number of cores, such as 2, 0.5 or 500m")
    return amount


def mebibytes(value: Any) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d{1,3})?) ?([KMGT]i|[kMGT])B?", str(value).strip(), re.ASCII)
    amount = math.ceil(Decimal(found[1]) * _UNITS[found[2]] / _MIB) if found else 0
    if not 0 < amount < 1 << 30:
        raise ValueError("expected a size with its unit, such as 512Mi or 4Gi")
    return amount


def _cpu(value: Any) -> str:
    """Format a CPU amount as the API server does. Otherwise the object would seem to drift."""
    amount = millicores(value)
    return f"{amount}m" if amount % 1000 else str(amount // 1000)


def _size(value: Any) -> str:
    amount = mebibytes(value)
    unit = next(unit for unit in ("Ti", "Gi", "Mi") if amount * _MIB % _UNITS[unit] == 0)
    return f"{amount * _MIB // _UNITS[unit]}{unit}"


def _gibibytes(value: Any) -> Any:
    found = re.fullmatch(r"(\d+(?:\.\d{1,4})?) ?(?:Gi?B?)?", str(value).strip(), re.ASCII)
    if not found:
        raise ValueError("expected a number of GiB, such as 4")
    return found[1]


def _percentage(value: Any) -> Any:
    return value.strip().removesuffix("%").strip() if isinstance(value, str) else value


def is_reserved(variable: str) -> bool:
    return bool(_RESERVED.fullmatch(variable))


def _variables(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"{name[:40]!r} is not a variable's name: use letters, digits and _")
        if is_reserved(name):
            raise ValueError(f"the variable {name} is set by gpuwright")
        if re.search("[\0\ud800-\udfff]", value):
            raise ValueError(f"the value of {name} is not text")
    if len(json.dumps(env)) > MAX_ENV_BYTES:
        raise ValueError(f"the variables take over {MAX_ENV_BYTES >> 10} KiB")
    return env


def by_name(value: Any) -> Any:
    """Parse a mapping from names to keys, also from an INI inventory's JSON. A bare name has the defaults."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            value = None
    if not isinstance(value, Mapping):
        raise ValueError("expected a mapping from each name to its keys")
    return {str(name).strip(): {} if keys is None else keys for name, keys in value.items()}


def overlaid(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return keys with changes. A change to another kind of GPU drops the keys of the old kind."""
    changes = {key: value for key, value in changes.items() if value not in (None, "")}
    kinds = ({"gpu_mem", "gpu_count", "gpu_percent", "on_demand"}, {"gpus"}, {"orion"})
    named = changes.keys() & {"gpu_mem", "gpus", "orion"}
    dropped = set().union(*(kind for kind in kinds if named and not kind & named))
    merged = {**{key: value for key, value in base.items() if key not in dropped}, **changes}
    if "env" in base and isinstance(env := as_text_mapping(changes.get("env")), Mapping):
        merged["env"] = {**base["env"], **env}
    return merged


def as_word(value: Any) -> str:
    return str(value).lower().replace("_", "-")


Gibibytes = Annotated[float, BeforeValidator(_gibibytes)]
Cpu = Annotated[str, BeforeValidator(_cpu)]
Size = Annotated[str, BeforeValidator(_size)]
Line = Annotated[str, BeforeValidator(str), Field(pattern=r"^[^\x00-\x1f\x7f]*$", max_length=100)]
Taint = Annotated[
    str,
    matching(
        r"([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?"
        rf"{_WORD}(=({_WORD})?)?(:(NoSchedule|PreferNoSchedule|NoExecute))?",
        "a taint as KEY[=VALUE][:EFFECT], such as sku=gpu:NoSchedule",
    ),
]
ImageChoice = Annotated[
    Image, AfterValidator(lambda name: name.lower() if name.lower() in FRAMEWORKS else name)
]


class Orion(Keys):
    memory_mb: Number = Field(ge=1, le=1 << 20, description="GPU memory, in MB. Required.")
    ratio: Number = Field(100, ge=1, le=100, description="The percentage of one card's compute.")
    mode: Annotated[Literal["reserved", "on-demand"], BeforeValidator(as_word)] = Field(
        "reserved", description="`reserved` holds the GPU from the start, and `on-demand` while a job runs."
    )


class PodKeys(Keys):
    image: ImageChoice | None = Field(
        None, description="`tensorflow`, `pytorch` or an image, instead of the default for its kind."
    )
    entrypoint: bool | None = Field(
        None,
        description="Start through the image's entry point. Default: yes for a kernel, no for a workspace.",
    )
    gpu_mem: Annotated[Gibibytes, Field(le=1024)] | None = Field(
        None, description="The share to book, in GiB. 0 means no GPU."
    )
    gpu_count: Number = Field(1, ge=1, le=64, description="Divide `gpu_mem` evenly over this many cards.")
    gpu_percent: Annotated[Number, BeforeValidator(_percentage), Field(ge=1, le=100)] | None = Field(
        None, description="Its part of the card's compute while other pods are busy too, from 1 to 100."
    )
    on_demand: bool = Field(False, description="Hold the share only while a program uses it.")
    gpus: Number = Field(0, ge=0, le=64, description="Whole cards, instead of a share.")
    gpu_model: Line | None = Field(None, description="Only this card model, as nvidia-smi names it.")
    orion: Orion | None = Field(None, description="A GPU from OrionX, instead of a share.")
    cpu: Cpu = Field("100m", description="The cores to request.")
    memory: Size = Field("512Mi", description="The main memory to request.")
    cpu_limit: Cpu | None = Field(None, description="The most cores that it may use.")
    memory_limit: Size | None = Field(None, description="The most main memory that it may use.")
    env: Annotated[dict[str, str], BeforeValidator(as_text_mapping), AfterValidator(_variables)] = Field(
        {}, description="Environment variables."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(map(bool, (self.gpu_mem, self.gpus, self.orion))) > 1:
            raise ValueError(
                "ask for only one of a share, whole cards and OrionX. gpu_count divides a share over cards"
            )
        if self.gpu_count > 1 and not self.gpu_mem:
            raise ValueError("gpu_count divides a share, so give gpu_mem too. For whole cards, give gpus")
        if (self.gpu_percent or self.on_demand) and (self.gpu_mem == 0 or self.gpus or self.orion):
            raise ValueError("gpu_percent and on_demand are for a share, so give gpu_mem with them")
        if self.gpu_count > 1 and self.gpu_percent not in (None, 100):
            raise ValueError("a share on several cards takes no turns, so its gpu_percent can only be 100")
        for name, measure in (("cpu", millicores), ("memory", mebibytes)):
            request, limit = getattr(self, name), getattr(self, f"{name}_limit")
            if limit and measure(limit) < measure(request):
                raise ValueError(f"the {name} limit, {limit}, is below the request, {request}")
        return self

    @property
    def names_a_gpu(self) -> bool:
        """Whether it says which GPU it wants, even if that is none."""
        return self.gpu_mem is not None or bool(self.gpus or self.orion)
