"""Declaring one setting."""

from typing import Any

from pydantic import Field


def setting(default: Any, description: str, *steps: str, cluster: bool = False, **limits: Any) -> Any:
    """``steps`` are those that read it (none: all); ``cluster`` means one value for the whole inventory."""
    extra: dict[str, Any] = {"steps": list(steps), "cluster": cluster}
    return Field(default, description=description, json_schema_extra=extra, **limits)
