"""Converting gateways to settings, kernel specs and templates to kernels, and notebooks to workspaces."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from gpuwright.controller.config.settings import PREFIX, Settings
from gpuwright.controller.migration import images, orion, templates
from gpuwright.controller.migration.documents import Fields
from gpuwright.shared.errors import InputError
from gpuwright.shared.setting import first_problem
from gpuwright.shared.workspaces.kernel_settings import Kernel
from gpuwright.shared.workspaces.workspace_settings import Workspace

GATEWAY, SPEC, TEMPLATE, NOTEBOOK = KINDS = (
    "JupyterGateway",
    "JupyterKernelSpec",
    "JupyterKernelTemplate",
    "JupyterNotebook",
)
_DEPLOYMENT = "Deployment"
_API = "kubeflow.tkestack.io/v1alpha1"
_SHORT_IDLE_SECONDS = 300


def translate(resources: Sequence[tuple[str, dict[Any, Any]]]) -> tuple[dict[str, Any], list[str]]:
    """Return the settings, and a warning for each thing that was corrected or left out."""
    work = _Translation(resources)
    settings = work.settings()
    for whole in work.all:
        whole.report_rest()
    settings = {PREFIX + name: value for name, value in settings.items() if value not in (None, {}, [])}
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


def _workspace_name(old: str, spec: Fields) -> str:
    name = old.replace(".", "-")[:50].rstrip("-")
    if name != old:
        spec.warn("", f"renamed to {name}, as a workspace's name has up to 50 characters and no dot.")
    return name


class _Translation:
    def __init__(self, resources: Sequence[tuple[str, dict[Any, Any]]]) -> None:
        self.warnings: list[str] = []
        self.all: list[Fields] = []
        # Each resource's spec, by kind and then by namespace and name.
        self._specs: dict[str, dict[tuple[str, str], Fields]] = {kind: {} for kind in (*KINDS, _DEPLOYMENT)}
        self._templates: dict[tuple[str, str], dict[str, Any]] = {}
        self._site_lists: dict[str, list[str]] = {name: [] for name in templates.SITE_LISTS}
        # The kernels added for notebooks that had no gateway, and so ran their code in their own pod.
        self._notebook_kernels: dict[str, dict[str, Any]] = {}
        for path, resource in resources:
            self._add(path, resource)
        if not any(self._specs.values()):
            raise InputError(
                f"There is no {', '.join(KINDS[:-1])} or {NOTEBOOK} in the input, "
                "and no Deployment for OrionX."
            )

    def _add(self, path: str, resource: dict[Any, Any]) -> None:
        kind = resource["kind"].strip()
        about = Fields(resource, f"{path}: {kind}", "", []).part("metadata")
        namespace, name = about.take("namespace", str) or "default", about.take("name", str)
        whole = Fields(resource, f"{kind}/{name}", "", self.warnings)
        if kind not in KINDS and not (kind == _DEPLOYMENT and orion.is_asked_in(resource)):
            whole.dismiss("it is not one of the operator's four resources")
            return
        if not name:
            raise about.error("name", "it is missing")
        if (namespace, name) in self._specs[kind]:
            raise InputError(f"{path}: {whole.title} is given twice.")
        if whole.take("apiVersion", str) != _API and kind in KINDS:
            whole.warn("apiVersion", f"read as {_API}.")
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
        raise holder.error(key, f"there is no {kind} {'/'.join(wanted)} in the input. Add its file")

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
        default = next((offer[0] for offer in self._offers.values() if offer), None)
        workspaces = self._by_name(NOTEBOOK, self._workspace)
        for name, keys in self._by_name(_DEPLOYMENT, self._ssh_workspace).items():
            if workspaces.setdefault(name, keys) is not keys:
                raise InputError(f"A {NOTEBOOK} and a {_DEPLOYMENT} would both be named {name}. Rename one.")
        if self._notebook_kernels:  # The other notebooks keep the default kernel that they would have had.
            self._kernels = self._kernels or {"tensorflow": {}}
            default = default or min(self._kernels)
        return {
            "namespace": self._namespace(),
            "kernels": self._kernels | self._notebook_kernels,
            "default_kernel": default,
            "kernel_idle_timeout": self._idle_timeout(),
            "workspaces": workspaces,
            **{name: list(dict.fromkeys(items)) for name, items in self._site_lists.items()},
        }

    def _namespace(self) -> str | None:
        """Return the namespace that all the resources share, unless it is the default one."""
        homes = {spec: namespace for specs in self._specs.values() for (namespace, _), spec in specs.items()}
        first, *others = dict.fromkeys(homes.values())
        if first != "default" and not others:
            self.warnings.append(
                f"gpuwright_namespace is now {first}. Leave it out if you have workspaces elsewhere."
            )
            return first
        for spec in (spec for spec, namespace in homes.items() if namespace != "default"):
            self.warnings.append(
                f"{spec.title}: metadata.namespace: dropped: everything goes to gpuwright_namespace."
            )
        return None

    def _own_keys(self, template_keys: dict[str, Any], spec: Fields) -> dict[str, Any]:
        """Move the keys in ``SITE_LISTS`` to the cluster-wide settings, and return the other keys."""
        keys = dict(template_keys)
        for name, items in self._site_lists.items():
            if own := keys.pop(name, None):
                items += own
                more = " The Secrets must be in gpuwright_namespace." if name == "image_pull_secrets" else ""
                spec.warn("template", f"{PREFIX}{name} holds for every kernel and workspace.{more}")
        return keys

    def _kernel(self, namespace: str, name: str, spec: Fields) -> tuple[str, dict[str, Any]]:
        template = self._referred(TEMPLATE, spec, "template", namespace)
        keys = {
            "display_name": spec.take("displayName", str),
            **self._own_keys(self._templates[template] if template else {}, spec),
        }
        self._unused -= {template}
        if node := keys.pop("node", None):
            spec.warn("template", f"its node {node} is dropped: only a workspace can name one.")
        if env := templates.variables(spec):
            spec.warn("env", "the operator ignored these variables, and they now take effect.")
        keys |= orion.share_keys(env, spec)
        keys["env"] = keys.get("env", {}) | env
        image = spec.take("image", str) or keys.get("image", "")
        keys |= images.kernel_keys(image, spec.take("language", str).lower(), spec)
        if not (keys.get("gpu_mem") or keys.get("gpus")):
            keys["gpu_mem"] = 0
        for key in ("command", "className"):
            spec.drop(key, "the gateway starts the pod itself")
        return name, _valid(Kernel, keys, spec)

    def _offered(self, gateway: Fields) -> list[str]:
        """Return the names of the gateway's kernels, with the default first."""
        listed = [gateway.take("defaultKernel", str), *map(str, gateway.take("kernels", list))]
        listed = list(dict.fromkeys(filter(None, listed)))
        for name in (name for name in listed if name not in self._kernels):
            if name in images.BUILT_IN_KERNELS:
                keys = images.kernel_keys("", images.BUILT_IN_KERNELS[name], gateway)
                self._kernels[name] = _valid(Kernel, {**keys, "gpu_mem": 0}, gateway)
            else:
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
        name = _workspace_name(old, spec)
        gateway = self._referred(GATEWAY, spec, "gateway", namespace)
        keys = {"kind": "jupyter", **self._own_keys(templates.pod_keys(spec.part("template")), spec)}
        image, entrypoint = keys.get("image", ""), keys.pop("entrypoint", None)
        keys["image"] = images.server_image(image, spec)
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
            if for_code := images.image_for_code(image):
                keys["kernels"] = [
                    self._kernel_for(name, {"image": for_code, "entrypoint": entrypoint}, spec)
                ]
        spec.drop("auth", "a workspace always has a random token, which `gpuwright workspace connect` prints")
        spec.warn("", "its files are not copied. The workspace starts with an empty home, which lasts.")
        return name, _valid(Workspace, keys, spec)

    def _ssh_workspace(self, namespace: str, old: str, spec: Fields) -> tuple[str, dict[str, Any]]:
        """Convert a Deployment that people log in to, and whose GPU comes from OrionX."""
        keys = {"kind": "ssh", **self._own_keys(templates.pod_keys(spec.part("template")), spec)}
        keys.pop("entrypoint", None)
        spec.rest.pop("selector", None)
        if (replicas := spec.take("replicas", str) or "1") == "0":
            keys["stopped"] = True
        elif replicas != "1":
            spec.warn("replicas", "dropped: a workspace is one pod.")
        spec.warn("", "it is now an ssh workspace, with an empty home. Its files are not copied.")
        spec.warn("", "add public keys to its `keys`. Until then nobody can log in, as there is no password.")
        return _workspace_name(old, spec), _valid(Workspace, keys | {"keys": ()}, spec) | {"keys": []}

    def _kernel_for(self, notebook: str, keys: dict[str, Any], spec: Fields) -> str:
        """Add a kernel with the libraries that a notebook had, and return its name."""
        name = f"{notebook}-image"
        if name in self._kernels:
            raise InputError(f"{spec.title}: its kernel would be named {name}, like a {SPEC}. Rename one.")
        self._notebook_kernels[name] = _valid(Kernel, {**keys, "gpu_mem": 0}, spec)
        spec.warn("template", f"its code runs in {keys['image']}, as the kernel {name}.")
        return name
