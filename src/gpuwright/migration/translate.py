"""Gateways become cluster settings, kernel specs with their templates kernels, and notebooks workspaces."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from gpuwright.errors import InputError
from gpuwright.migration import templates
from gpuwright.migration.documents import Fields
from gpuwright.settings import PREFIX, Settings, first_problem
from gpuwright.settings.notebooks import Kernel
from gpuwright.settings.workspaces import Workspace

GATEWAY, SPEC, TEMPLATE, NOTEBOOK = KINDS = (
    "JupyterGateway",
    "JupyterKernelSpec",
    "JupyterKernelTemplate",
    "JupyterNotebook",
)
_API = "kubeflow.tkestack.io/v1alpha1"
# Kernel images whose launcher predates Enterprise Gateway 3, and notebook images from before 2023-10.
_OLD_KERNEL = re.compile(r"(.*/)?(elyra/kernel-[\w-]*py|skai-x/jupyter-kernel-py):[12]\.[\w.-]+")
_OLD_NOTEBOOK = re.compile(r"(docker\.io/)?jupyter/[\w-]+-notebook(:.*)?")
_SHORT_IDLE_SECONDS = 300


def translate(resources: Sequence[tuple[str, dict[Any, Any]]]) -> tuple[dict[str, Any], list[str]]:
    """The settings, and a warning for each thing that was corrected or left out."""
    work = _Translation(resources)
    settings = work.settings()
    for whole in work.all:
        whole.report_rest()
    settings = {PREFIX + name: value for name, value in settings.items() if value not in (None, {})}
    Settings.from_variables("The result", settings).all_kernels()
    return settings, list(dict.fromkeys(work.warnings))


def _valid(model: type[BaseModel], keys: dict[str, Any], source: Fields) -> dict[str, Any]:
    keys = {key: value for key, value in keys.items() if value not in (None, "", {}, [])}
    try:
        model(**keys)
    except ValidationError as error:
        place, cause = first_problem(error)
        raise InputError(": ".join([source.title, *place, f"{cause}."])) from None
    return keys


class _Translation:
    def __init__(self, resources: Sequence[tuple[str, dict[Any, Any]]]) -> None:
        self.warnings: list[str] = []
        self.all: list[Fields] = []
        # Each resource's spec, by kind and then by namespace and name.
        self._specs: dict[str, dict[tuple[str, str], Fields]] = {kind: {} for kind in KINDS}
        self._templates: dict[tuple[str, str], dict[str, Any]] = {}
        for path, resource in resources:
            self._add(path, resource)
        if not any(self._specs.values()):
            raise InputError(f"There is no {', '.join(KINDS[:-1])} or {NOTEBOOK} in what was given.")

    def _add(self, path: str, resource: dict[Any, Any]) -> None:
        kind = resource["kind"].strip()
        about = Fields(resource, f"{path}: {kind}", "", []).part("metadata")
        namespace, name = about.take("namespace", str) or "default", about.take("name", str)
        whole = Fields(resource, f"{kind}/{name}", "", self.warnings)
        if kind not in KINDS:
            whole.dismiss("it is not one of the operator's four resources")
            return
        if not name:
            raise about.error("name", "it is missing")
        if (namespace, name) in self._specs[kind]:
            raise InputError(f"{path}: {whole.title} is given twice.")
        if whole.take("apiVersion", str) != _API:
            whole.warn("apiVersion", f"read as {_API}.")
        if namespace != "default":
            whole.warn("metadata.namespace", "dropped: everything goes to gpuwright_namespace.")
        for key in ("kind", "metadata", "status"):
            whole.rest.pop(key, None)
        self._specs[kind][namespace, name] = whole.part("spec")
        self.all.append(whole)

    def _referred(self, kind: str, holder: Fields, key: str, namespace: str) -> tuple[str, str] | None:
        reference = Fields(holder.take(key, dict), holder.title, key, [])
        name = reference.take("name", str)
        if not name:
            return None
        wanted = reference.take("namespace", str) or namespace, name
        # Files often name no namespace, which `kubectl apply -n` supplied.
        for found in (wanted, ("default", name)):
            if found in self._specs[kind]:
                return found
        raise holder.error(key, f"there is no {kind} {'/'.join(wanted)} in what was given. Add its file")

    def _by_name(self, kind: str, convert: Callable[[str, str, Fields], tuple[str, Any]]) -> dict[str, Any]:
        converted: dict[str, Any] = {}
        for (namespace, old), spec in self._specs[kind].items():
            name, keys = convert(namespace, old, spec)
            if name in converted:
                raise InputError(f"{spec.title}: another {kind} would also be named {name}. Rename one.")
            converted[name] = keys
        return converted

    def settings(self) -> dict[str, Any]:
        self._templates = {
            key: templates.pod_keys(spec.part("template")) for key, spec in self._specs[TEMPLATE].items()
        }
        self._unused = set(self._templates)
        self._kernels = self._by_name(SPEC, self._kernel)
        for key in sorted(self._unused):
            self._specs[TEMPLATE][key].warn("", f"dropped: no {SPEC} uses it.")
        self._offers = {key: self._offered(spec) for key, spec in self._specs[GATEWAY].items()}
        return {
            "kernels": self._kernels,
            "default_kernel": next((offer[0] for offer in self._offers.values() if offer), None),
            "kernel_idle_timeout": self._idle_timeout(),
            "workspaces": self._by_name(NOTEBOOK, self._workspace),
        }

    def _kernel(self, namespace: str, name: str, spec: Fields) -> tuple[str, dict[str, Any]]:
        template = self._referred(TEMPLATE, spec, "template", namespace)
        keys = {
            "display_name": spec.take("displayName", str),
            **(self._templates[template] if template else {}),
        }
        self._unused -= {template}
        if env := templates.variables(spec):
            spec.warn("env", "the operator ignored these variables, and they now take effect.")
        keys["env"] = keys.get("env", {}) | env
        if (language := spec.take("language", str).lower()) != "python":
            keys["language"] = language
        keys["image"] = image = spec.take("image", str) or keys.get("image", "")
        if _OLD_KERNEL.fullmatch(image):
            lacks = "" if "gpu" in image else ", and has no CUDA"
            spec.warn(
                "image", f"{image} predates Enterprise Gateway 3{lacks}. gpuwright_kernel_image replaces it."
            )
            del keys["image"]
        elif image:
            spec.warn(
                "image", f"check that {image} starts the launcher of Enterprise Gateway 3, as user 1000."
            )
        if not (keys.get("gpu_mem") or keys.get("gpus")):
            keys["gpu_mem"] = 0
        for key in ("command", "className"):
            spec.drop(key, "the gateway starts the pod itself")
        return name, _valid(Kernel, keys, spec)

    def _offered(self, gateway: Fields) -> list[str]:
        """Its kernels, the default first."""
        listed = [gateway.take("defaultKernel", str), *map(str, gateway.take("kernels", list))]
        listed = list(dict.fromkeys(filter(None, listed)))
        for name in (name for name in listed if name not in self._kernels):
            gateway.warn("kernels", f"{name} is dropped: no {SPEC} of that name was given.")
        offered = [name for name in listed if name in self._kernels]
        if more := [name for name in self._kernels if name not in offered]:
            gateway.warn("kernels", f"the shared gateway offers every kernel, so also {', '.join(more)}.")
        gateway.drop("image", "the stock gateway of gpuwright_gateway_image replaces the operator's fork")
        gateway.drop("cullInterval", "kernels are looked at four times in each idle limit, or each minute")
        gateway.drop("logLevel", "it is always INFO, since DEBUG logs each kernel's connection key")
        gateway.drop("clusterRole", "the gateway has rights over pods in its own namespace, and no others")
        gateway.warn("", "clients of the shared gateway now need its token.")
        return offered

    def _idle_timeout(self) -> int | None:
        limits = {}
        for gateway in self._specs[GATEWAY].values():
            seconds = gateway.take("cullIdleTimeout", str) or "3600"
            if not re.fullmatch("[0-9]{1,9}", seconds):
                raise gateway.error("cullIdleTimeout", "expected a number of seconds")
            limits[gateway] = int(seconds)
        longest = max(limits.values(), key=lambda seconds: (not seconds, seconds), default=None)
        for gateway, own in limits.items():
            if own != longest:
                gateway.warn(
                    "cullIdleTimeout", f"raised to {longest}, as there is one limit for all gateways."
                )
            elif 0 < own < _SHORT_IDLE_SECONDS:
                gateway.warn(
                    "cullIdleTimeout",
                    f"kept, but an open tab no longer keeps a kernel, so a pause of {own} s loses its "
                    "variables. Raise gpuwright_kernel_idle_timeout.",
                )
        return longest

    def _workspace(self, namespace: str, old: str, spec: Fields) -> tuple[str, dict[str, Any]]:
        name = old.replace(".", "-")[:50].rstrip("-")
        if name != old:
            spec.warn("", f"renamed to {name}, as a workspace's name has up to 50 characters and no dot.")
        gateway = self._referred(GATEWAY, spec, "gateway", namespace)
        keys = {"kind": "jupyter", **templates.pod_keys(spec.part("template"))}
        if _OLD_NOTEBOOK.fullmatch(image := keys.get("image", "")):
            spec.warn("template", f"{image} is no longer updated. gpuwright_jupyter_image replaces it.")
            del keys["image"]
        elif image:
            spec.warn("template", f"check that {image} has `jupyter lab` 3 or later, for user 1000.")
        if gateway:
            keys["kernels"] = self._offers[gateway]
            own = [key for key in keys if key not in ("kind", "image", "env", "kernels")]
            for key in own:
                del keys[key]
                spec.warn(
                    "template", f"its {key} is dropped: the server holds no GPU, and kernels have theirs."
                )
        else:
            spec.warn("", "it had no gateway. Its code now runs in kernel pods, which get its resources.")
            if not (keys.get("gpu_mem") or keys.get("gpus")):
                keys["gpu_mem"] = 0
        spec.drop("auth", "a workspace always has a random token, which `gpuwright workspace connect` prints")
        spec.warn("", "its files are not copied. The workspace starts with an empty home, which lasts.")
        return name, _valid(Workspace, keys, spec)
