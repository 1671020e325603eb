"""The types of settings. Each is checked, so that a value cannot inject text into a file or a command."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator


def matching(pattern: str, expected: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"expected {expected}")
        return value

    return AfterValidator(check)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a whole number, not yes or no")
    return value


def absolute_path(value: str) -> str:
    if not value.startswith("/") or not value.strip("/"):
        raise ValueError("expected an absolute path below /")
    return value.rstrip("/")


def duration(value: Any) -> int:
    """Parse a time such as 90s, 15m, 1h30m or 7d into seconds. A bare number is seconds."""
    text, part = str(value).strip().lower(), r"(\d{1,9}(?:\.\d{1,6})?) ?([smhdw]) ?"
    text += "s" * text.isdecimal()
    if not re.fullmatch(f"({part}){{1,5}}", text, re.ASCII):
        raise ValueError("expected a time with its unit, such as 90s, 15m, 1h30m or 7d")
    seconds = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
    return round(sum(float(number) * seconds[unit] for number, unit in re.findall(part, text)))


def as_list(value: Any) -> Any:
    """Parse a list as an INI inventory or a person writes it: JSON, one item, or items with commas."""
    if isinstance(value, str):
        # Only the outer brackets are a list's. Inner ones hold an IPv6 address.
        items = re.sub(r"(?s)\A\[(.*)\]\Z", r"\1", value.strip())
        return [item for item in re.split(r"[\s,\"']+", items) if item]
    return (
        [item.strip() if isinstance(item, str) else item for item in value]
        if isinstance(value, list)
        else value
    )


def as_text_mapping(value: Any) -> Any:
    """Parse a mapping, also from JSON, and turn its numbers and booleans into strings.

    Docker takes only strings as option values.
    """
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise ValueError('expected a mapping, such as {"max-size": "100m"}') from None
    if not isinstance(value, Mapping):
        return value
    return {key: json.dumps(item) if isinstance(item, int | float) else item for key, item in value.items()}


def _as_selector(value: Any) -> Any:
    if isinstance(value, Mapping):
        value = ",".join(f"{key}={item}" for key, item in as_text_mapping(value).items())
    return re.sub(r"\s*([,=])\s*", r"\1", value) if isinstance(value, str) else value


_NO_SLASH = AfterValidator(lambda value: value.rstrip("/"))
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"

Number = Annotated[int, BeforeValidator(_not_boolean)]
Url = Annotated[str, _NO_SLASH, matching(r"https?://(?!/)[\w.~%!&*+,;=:@/\[\]-]+", "an http or https URL")]
Version = Annotated[
    str,
    BeforeValidator(lambda value: f"{value}-1" if re.fullmatch(r"\d+\.\d+\.\d+", str(value)) else str(value)),
    matching(r"\d[\w.~+:]*-[\w.~+]+", "a package version, such as 1.17.8-1"),
]
Fingerprint = Annotated[
    str,
    BeforeValidator(lambda value: str(value).replace(" ", "").upper().removeprefix("0X")),
    matching(r"[0-9A-F]{40}", "40 hexadecimal digits"),
]
Image = Annotated[
    str,
    matching(
        r"(?!.*//)[a-zA-Z0-9][\w.:/-]*(?<![/:])(@sha256:[0-9a-f]{64})?", "an image, such as host/name:tag"
    ),
]
Registry = Annotated[
    str,
    _NO_SLASH,
    matching(r"[\w.-]+(:\d+)?(/[a-z0-9._-]+)*", "a registry and path, such as host:5000/team"),
]
Label = Annotated[str, matching(_DNS_LABEL, "up to 63 lower-case letters, digits and inner hyphens")]
NodeName = Annotated[str, matching(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*", "a Node's name, in lower case")]
_LABEL_PAIR = r"([a-z0-9.-]{1,253}/)?[\w.-]{1,63}=[\w.-]{0,63}"
Selector = Annotated[
    str,
    BeforeValidator(_as_selector),
    matching(rf"{_LABEL_PAIR}(,{_LABEL_PAIR})*", "labels, such as pool=gpu,zone=a"),
]
