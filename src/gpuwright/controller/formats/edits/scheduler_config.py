"""KubeSchedulerConfiguration: the right apiVersion for each scheduler, and the flags that it overrides."""

from collections.abc import Callable
from typing import Any, Protocol

from gpuwright.controller.formats.edits.document import Document
from gpuwright.shared.errors import InputError

KIND = "KubeSchedulerConfiguration"
_GROUP = "kubescheduler.config.k8s.io"
# The first and last minor release of Kubernetes 1 that reads each version, oldest first.
_VERSIONS = {"v1beta1": (19, 22), "v1beta2": (22, 27), "v1beta3": (23, 28), "v1": (25, 999)}
INSECURE_SERVING = ("healthzBindAddress", "metricsBindAddress")
_INSECURE_PORT = 10251
_LAST_INSECURE_SERVING = (1, 22)


class Flags(Protocol):
    """The scheduler's command line, wherever the distribution keeps it."""

    def flag(self, name: str) -> str | None:
        """Return a flag's value, or None if it is not given."""

    def error(self, flag: str, cause: str, advice: str) -> InputError:
        """Return an error that says where the flag is given."""


def secure_url(flags: Flags) -> str:
    """Return the scheduler's own address, as its host reaches it."""
    address = flags.flag("bind-address") or "0.0.0.0"
    address = "127.0.0.1" if address in ("0.0.0.0", "::") else f"[{address}]" if ":" in address else address
    return f"https://{address}:{flags.flag('secure-port') or 10259}"


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise ValueError(text)
    return text.lower() in ("true", "t", "1")


def _number(text: str) -> float:
    value = float(text)
    return int(value) if value == int(value) else value


_CARRIED: dict[str, tuple[tuple[str, ...], Callable[[str], Any]]] = {
    "kubeconfig": (("clientConnection", "kubeconfig"), str),
    "kube-api-qps": (("clientConnection", "qps"), _number),
    "kube-api-burst": (("clientConnection", "burst"), int),
    "kube-api-content-type": (("clientConnection", "contentType"), str),
    "profiling": (("enableProfiling",), _boolean),
    "contention-profiling": (("enableContentionProfiling",), _boolean),
    "leader-elect": (("leaderElection", "leaderElect"), _boolean),
    "leader-elect-lease-duration": (("leaderElection", "leaseDuration"), str),
    "leader-elect-renew-deadline": (("leaderElection", "renewDeadline"), str),
    "leader-elect-retry-period": (("leaderElection", "retryPeriod"), str),
    "leader-elect-resource-lock": (("leaderElection", "resourceLock"), str),
    "lock-object-name": (("leaderElection", "resourceName"), str),
    "leader-elect-resource-name": (("leaderElection", "resourceName"), str),
    "lock-object-namespace": (("leaderElection", "resourceNamespace"), str),
    "leader-elect-resource-namespace": (("leaderElection", "resourceNamespace"), str),
}


def _accepted(version: tuple[int, int]) -> list[str]:
    return [f"{_GROUP}/{name}" for name, (first, last) in _VERSIONS.items() if first <= version[1] <= last]


def newest_version(version: tuple[int, int]) -> str:
    """Return the newest ``apiVersion`` that this scheduler reads."""
    return _accepted(version)[-1]


def set_version(config: Document, version: tuple[int, int], ours: bool) -> list[str]:
    """Set an apiVersion that this scheduler reads. A file that is not ours keeps its own if that works."""
    accepted, best = _accepted(version), newest_version(version)
    if not config.data:
        config.data.update(apiVersion=best, kind=KIND)
    if config.data.get("kind") != KIND:
        raise config.error(["kind"], f"not a {KIND}", "Point the scheduler's --config flag at one.")
    current = config.get(["apiVersion"], str)
    # Plugins were renamed and their arguments changed from one version to the next.
    tuned = "algorithmSource" in config.data or any(
        config.get(["profiles", index], dict).keys() & {"plugins", "pluginConfig"}
        for index in range(len(config.get(["profiles"], list)))
    )
    if current == best:
        return []
    if current in accepted and (tuned or not ours):
        return [f"{config.source.path} stays at {current}, which later schedulers do not read."]
    if tuned:
        raise config.error(
            ["apiVersion"],
            f"kube-scheduler {version[0]}.{version[1]} does not read this apiVersion",
            f"Convert the file to {best}; its plugin settings must be converted by hand.",
        )
    config.set(["apiVersion"], best)
    if version > _LAST_INSECURE_SERVING:
        for key in INSECURE_SERVING:
            config.data.pop(key, None)
    return [f"{config.source.path} moves to {best}."]


def carry_flags(flags: Flags, config: Document, version: tuple[int, int]) -> list[str]:
    """Copy the flags' values into the file, because --config makes the scheduler ignore those flags."""
    for flag, (keys, convert) in _CARRIED.items():
        if (value := _converted(flags, flag, convert)) is not None:
            config.set(keys, value)

    notes = []
    if version <= _LAST_INSECURE_SERVING and (address := _insecure_address(flags)):
        for key in INSECURE_SERVING:
            config.set([key], address)
        notes.append(f"With --config, this scheduler serves health and metrics without TLS on {address}.")

    profile: dict[str, Any] = {}
    if name := _converted(flags, "scheduler-name", str):
        profile["schedulerName"] = name
    if (weight := _converted(flags, "hard-pod-affinity-symmetric-weight", int)) is not None:
        profile["pluginConfig"] = [{"name": "InterPodAffinity", "args": {"hardPodAffinityWeight": weight}}]
    if profile and not config.get(["profiles"], list):
        config.set(["profiles"], [profile])
    if flags.flag("algorithm-provider") not in (None, "", "DefaultProvider"):
        raise flags.error(
            "algorithm-provider",
            "--algorithm-provider has no equivalent in a configuration file",
            "Express it as a profile in a file given by --config, and remove the flag.",
        )
    return notes


def _insecure_address(flags: Flags) -> str | None:
    port, host = _converted(flags, "port", int), _converted(flags, "address", str)
    if port == 0:
        # A file cannot keep the unauthenticated port closed, and by default opens it on every interface.
        return f"127.0.0.1:{_INSECURE_PORT}"
    if not port and not host:
        return None
    host = f"[{host}]" if ":" in (host or "") else host or "0.0.0.0"
    return f"{host}:{port or _INSECURE_PORT}"


def carry_kubeconfig(flags: Flags, config: Document) -> list[str]:
    """Copy --kubeconfig into a file that is not ours and lacks it. The scheduler cannot work without it."""
    keys, convert = _CARRIED["kubeconfig"]
    if config.get(keys, str) or not (kubeconfig := _converted(flags, "kubeconfig", convert)):
        return []
    config.set(keys, kubeconfig)
    return [f"{config.source.path} gets the kubeconfig, because --config silences --kubeconfig."]


def _converted(flags: Flags, flag: str, convert: Callable[[str], Any]) -> Any:
    if (text := flags.flag(flag)) is None:
        return None
    try:
        if "$" not in text:
            return convert(text)
    except (ValueError, OverflowError):
        pass
    raise flags.error(
        flag, f"the value of --{flag} cannot go into a configuration file", "Give it a plain, valid value."
    )
