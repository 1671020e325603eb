"""The operator's patches to the objects that gpuwright renders."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, JsonValue

from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.setting import Keys

_MAX_VALUES = 5000


def _within_limit(value: Any) -> Any:
    """Raise ValueError if a patch has too many values.

    This runs before they are copied, since YAML aliases can expand to very many.
    """
    pending, count = [value], 0
    while pending:
        item, count = pending.pop(), count + 1
        if count > _MAX_VALUES:
            raise ValueError(f"a patch may have up to {_MAX_VALUES:,} values")
        pending += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    return value


class Patch(Keys):
    kind: str = Field(description="The object's kind, such as `DaemonSet`. Required.")
    name: str = Field(description="The object's name. `*` stands for any text. Required.")
    merge: Annotated[dict[str, JsonValue], BeforeValidator(_within_limit)] = Field(
        description="What to merge into the object. Required."
    )

    def selects(self, item: KubeObject) -> bool:
        return self.kind.lower() == item["kind"].lower() and fnmatchcase(item["metadata"]["name"], self.name)


def patched(item: KubeObject, patches: Sequence[Patch]) -> KubeObject:
    """Return the object with each patch that selects it merged in, in order."""
    for patch in (one for one in patches if one.selects(item)):
        result: KubeObject = _merged(item, patch.merge)
        if _our_fields(result, item) != _our_fields(item, item):
            raise InputError(
                f"gpuwright_patches: the patch for {drift.title(item)} changes or removes something that "
                "gpuwright finds the object by. Keep its kind, name, namespace, selector and existing labels."
            )
        item = result
    return item


def _merged(original: Any, patch: Any) -> Any:
    """Merge mappings by key, and lists of named items by name. null deletes a key. Anything else replaces."""
    if isinstance(patch, dict):
        start = original if isinstance(original, dict) else {}
        merged = start | {key: _merged(start.get(key), value) for key, value in patch.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if _has_names(original) and _has_names(patch):
        return list(_merged(*({one["name"]: one for one in items} for items in (original, patch))).values())
    return patch


def _has_names(value: Any) -> bool:
    if not (isinstance(value, list) and value):
        return False
    return all(isinstance(one, dict) and isinstance(one.get("name"), str) for one in value)


def _our_fields(item: KubeObject, original: KubeObject) -> Any:
    """Return the parts of ``item`` by which gpuwright finds ``original`` and its pods."""
    identity = drift.reference(original)
    identity["metadata"] |= {"labels": original["metadata"]["labels"]}
    if template := original.get("spec", {}).get("template"):
        pods = {"metadata": {"labels": template["metadata"]["labels"]}}
        identity["spec"] = {"selector": original["spec"].get("selector"), "template": pods}
    return drift.our_part(item, identity)
