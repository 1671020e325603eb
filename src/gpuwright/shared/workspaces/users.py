"""What the pods that run users' code have in common: kernels and workspaces."""

from gpuwright.shared import names
from gpuwright.shared.kube.objects import KubeObject, on_any_of
from gpuwright.shared.workspaces.asking import GpuRequest
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.pod_keys import PodKeys, mebibytes, millicores

ORION_GPU = "virtaitech.com/gpu"
ORION_SCHEDULER = "orion-scheduler"
# The user and group of Jupyter's official images.
USER, GROUP = 1000, 100
IDENTITY = {
    "runAsNonRoot": True,
    "runAsUser": USER,
    "runAsGroup": GROUP,
    "seccompProfile": {"type": "RuntimeDefault"},
}
ROOT = {"runAsNonRoot": False, "runAsUser": 0, "runAsGroup": 0}
CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
# For /dev/shm. Data loaders need more than the runtime's 64 MiB.
SHARED_MEMORY = {"name": "shm", "emptyDir": {"medium": "Memory"}}


def wish(keys: PodKeys) -> GpuRequest:
    if not keys.gpu_mem:
        return GpuRequest(0, keys.gpus, keys.gpu_model)
    return GpuRequest(keys.gpu_mem, 0, keys.gpu_model, keys.gpu_count, keys.gpu_percent, keys.on_demand)


def gpu_in_words(keys: PodKeys) -> str:
    if keys.orion:
        return f"{keys.orion.memory_mb} MB and {keys.orion.ratio}% of a GPU from OrionX"
    if keys.gpus:
        return f"{keys.gpus} whole {keys.gpu_model or 'GPU'}{'s' * (keys.gpus > 1)}"
    if not keys.gpu_mem:
        return "no GPU"
    amount = f"{keys.gpu_mem / keys.gpu_count:g} GiB" + f" and {keys.gpu_percent}%" * bool(keys.gpu_percent)
    model = keys.gpu_model or "GPU"
    cards = f"each of {keys.gpu_count} {model}s" if keys.gpu_count > 1 else f"a {model}"
    return f"{amount} of {cards}" + ", on demand" * keys.on_demand


def gpu_limits(keys: PodKeys, settings: WorkspaceDefaults) -> dict[str, str]:
    return {ORION_GPU: "1"} if keys.orion else wish(keys).limits(settings)


def resources(keys: PodKeys, settings: WorkspaceDefaults) -> KubeObject:
    """Return a container's requests and limits. A default limit is raised to the request."""
    cpu, memory = settings.default_cpu_limit, settings.default_memory_limit
    limits = {
        "cpu": keys.cpu_limit or (cpu and max(cpu, keys.cpu, key=millicores)),
        "memory": keys.memory_limit or (memory and max(memory, keys.memory, key=mebibytes)),
        **gpu_limits(keys, settings),
    }
    limits = {name: amount for name, amount in limits.items() if amount}
    return {"requests": {"cpu": keys.cpu, "memory": keys.memory}, **({"limits": limits} if limits else {})}


def helper_resources(
    settings: WorkspaceDefaults, cpu: str = "5m", memory: str = "32Mi", memory_limit: str = "512Mi"
) -> KubeObject:
    """Return the resources of a container that runs none of the user's code.

    It has a limit only where the site sets a default one, and then a small one, to save quota.
    """
    keys = PodKeys(
        cpu=cpu,
        memory=memory,
        cpu_limit=settings.default_cpu_limit and "1",
        memory_limit=settings.default_memory_limit and memory_limit,
    )
    return resources(keys, settings)


def placing(keys: PodKeys, settings: WorkspaceDefaults) -> KubeObject:
    """Return the scheduling fields and pull secrets for the pod's ``spec``."""
    return wish(keys).placing(settings) | (
        {"schedulerName": ORION_SCHEDULER} if keys.orion else near_images(settings)
    )


def near_images(settings: WorkspaceDefaults) -> KubeObject:
    """Return an affinity for GPU nodes if the images came from a bundle, since only those nodes have them."""
    return {"affinity": on_any_of([names.MODEL_LABEL])} if settings.images_preloaded else {}


def near_own_image(settings: WorkspaceDefaults) -> KubeObject:
    """Return an affinity for GPU nodes, unless every node can pull our image."""
    return {} if settings.own_image_in_registry else {"affinity": on_any_of([names.MODEL_LABEL])}


def variables(keys: PodKeys) -> dict[str, str]:
    # Without this, TensorFlow takes nearly the whole card at its first operation.
    values = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", **keys.env}
    if orion := keys.orion:
        asked = {"VGPU": 1, "GMEM": orion.memory_mb, "RATIO": orion.ratio}
        asked["RESERVED"] = int(orion.mode == "reserved")
        values |= {f"ORION_{name}": str(value) for name, value in asked.items()}
    elif not (keys.gpu_mem or keys.gpus):
        values["NVIDIA_VISIBLE_DEVICES"] = "void"  # A CUDA image asks for every card.
    return dict(sorted(values.items()))


def references(keys: PodKeys) -> list[KubeObject]:
    """Return the variables by which OrionX knows the pod."""
    fields = {"ORION_GROUP_ID": "uid", "ORION_K8S_POD_UID": "uid", "ORION_K8S_POD_NAME": "name"}
    return [field_variable(name, f"metadata.{field}") for name, field in fields.items() if keys.orion]


def field_variable(name: str, path: str) -> KubeObject:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def as_env(values: dict[str, str]) -> list[KubeObject]:
    """Return a container's ``env``.

    Each $ is escaped, because the kubelet would expand $(NAME). An empty value is omitted, as the API server
    does.
    """
    return [
        {"name": name, **({"value": value.replace("$", "$$")} if value else {})}
        for name, value in values.items()
    ]
