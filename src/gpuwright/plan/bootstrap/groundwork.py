"""What a host needs before kubeadm: packages, containerd's configuration, and a suitable kernel."""

import re

from gpuwright import openpgp, pins
from gpuwright.errors import InputError
from gpuwright.host.kubeadm import CONTAINERD_CONFIG
from gpuwright.host.survey import CONTAINERD_SOCKET
from gpuwright.membership import (
    FSTAB,
    KUBERNETES_KEYRING,
    KUBERNETES_PACKAGES,
    KUBERNETES_SOURCE,
    MODULES_FILE,
    SYSCTL_FILE,
)
from gpuwright.plan import apt_sources, support
from gpuwright.plan.bootstrap import configuration
from gpuwright.plan.model import (
    Change,
    Disruption,
    FileEdit,
    GuardedEdit,
    InstallPackages,
    Note,
    Planned,
    PrepareKernel,
    RefreshSource,
    RefreshSources,
    SigningKey,
    diff,
)
from gpuwright.settings import Settings
from gpuwright.survey import Machine

# containerd 2 still reads version 2, and 1.6 reads no later one.
_CONTAINERD = """\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{pause}"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  SystemdCgroup = {systemd}

[plugins."io.containerd.grpc.v1.cri".registry]
  config_path = "/etc/containerd/certs.d"
"""
_SWAP_ENTRY = re.compile(rb"(?m)^(?=[ \t]*[^#\s]\S*[ \t]+\S+[ \t]+swap(?!\S))")


def plan(machine: Machine, version: str) -> Planned:
    """The repository goes first, since it is the likeliest to fail and is then taken back."""
    system = machine.survey.os
    if not {"debian", "ubuntu"} & {system.get("ID"), *system.get("ID_LIKE", "").split()}:
        raise InputError(
            f"it runs {system.get('PRETTY_NAME', 'an unknown system')}, and the cluster step installs "
            "Kubernetes only on Debian, Ubuntu and systems based on them. Join it with kubeadm yourself."
        )
    packages = _kubernetes_packages(machine, f"{version}-{machine.settings.kubernetes_package_revision}")
    source, edits = _repository(machine, version)
    if packages and edits:
        daemon = {"kind": "apt", "source": source, "packages": packages}
        yield Change("add Kubernetes' apt repository", _diffs(edits), [GuardedEdit(edits, daemon)])
    yield from _containerd(machine)
    yield from _install(machine, packages, None if edits else source)
    yield from _kernel(machine)


def _diffs(edits: list[FileEdit]) -> str:
    return "".join(edit.diff for edit in edits)


def _kubernetes_packages(machine: Machine, version: str) -> dict[str, str]:
    installed = machine.survey.packages
    wanted = [
        name for name in KUBERNETES_PACKAGES if name not in installed or installed[name].version != version
    ]
    for name in (name for name in wanted if name in installed and installed[name].held):
        raise InputError(
            f"{name} is held at {installed[name].version}, and {version} is wanted. "
            f"Run `apt-mark unhold {name}` there, or set gpuwright_kubernetes_version."
        )
    return dict.fromkeys(wanted, version)


def _repository(machine: Machine, version: str) -> tuple[str, list[FileEdit]]:
    """An entry that the host has already is used as it is: a second one with another key would stop apt."""
    settings, architecture = machine.settings, support.architecture(machine)
    url = f"{settings.kubernetes_repository}/core:/stable:/v1.{configuration.minor(version)}/deb/"
    for source in apt_sources.sources(machine):
        if source.path != KUBERNETES_SOURCE and apt_sources.same_repository(source.url, url, architecture):
            return source.path, []
    edits, keyring = [], machine.file(KUBERNETES_KEYRING)
    if settings.kubernetes_key_fingerprint not in openpgp.fingerprints(keyring or b""):
        key = SigningKey(
            f"{url}Release.key", settings.kubernetes_key_fingerprint, "kubernetes_key_fingerprint"
        )
        edits.append(FileEdit(KUBERNETES_KEYRING, keyring, key))
    line, before = f"deb [signed-by={KUBERNETES_KEYRING}] {url} /\n".encode(), machine.file(KUBERNETES_SOURCE)
    if before != line:
        edits.append(FileEdit(KUBERNETES_SOURCE, before, line, 0o600 if "@" in url else 0o644))
    return KUBERNETES_SOURCE, edits


def _containerd_config(settings: Settings) -> bytes:
    systemd = str(configuration.cgroup_driver(settings) == "systemd").lower()
    own = _CONTAINERD.format(pause=f"{settings.kubernetes_image_repository}/{pins.PAUSE}", systemd=systemd)
    return (settings.containerd_config or own).encode()


def _containerd(machine: Machine) -> Planned:
    """The file is written before the package comes, so that a new containerd starts with it."""
    found, before = machine.survey.groundwork, machine.file(CONTAINERD_CONFIG)
    edit = FileEdit(CONTAINERD_CONFIG, before, _containerd_config(machine.settings))
    if before == edit.after:
        return
    if before and not found.stock_config:
        _check_own_config(machine, before.decode(errors="replace"))
        yield Note(f"{CONTAINERD_CONFIG} is not its package's, so it is left as it is.")
    elif found.containerd is None:
        yield Change("configure containerd", edit.diff, [GuardedEdit([edit], {"kind": "none"})])
    else:
        daemon = {
            "kind": "containerd",
            "unit": "containerd.service",
            "program": found.containerd,
            "address": CONTAINERD_SOCKET,
            "config": CONTAINERD_CONFIG,
            "verb": "restart",
            "timeout": machine.settings.health_timeout,
            "default_runtime": None,
        }
        running = machine.survey.docker.running_containers if machine.survey.docker else 0
        harm = f"containerd restarts under Docker's {running} container(s)." if running else ""
        yield Change(
            "configure containerd", edit.diff, [GuardedEdit([edit], daemon)], Disruption.RESTART, harm=harm
        )


def _check_own_config(machine: Machine, text: str) -> None:
    text, driver = re.sub(r"(?m)#.*", "", text), configuration.cgroup_driver(machine.settings)
    remedy = "Mend it, or move it away and gpuwright writes its own."
    if re.search(r"""disabled_plugins\s*=\s*\[[^\]]*["'.]cri["']""", text):
        raise InputError(f"{CONTAINERD_CONFIG} disables the CRI plugin, which the kubelet needs. {remedy}")
    if bool(re.search(r"SystemdCgroup\s*=\s*true", text)) != (driver == "systemd"):
        raise InputError(
            f"SystemdCgroup in {CONTAINERD_CONFIG} does not match the kubelet's cgroup driver, {driver}, "
            f"so pods would keep restarting. {remedy}"
        )


def _install(machine: Machine, kubernetes: dict[str, str], stale_source: str | None) -> Planned:
    settings, installed = machine.settings, machine.survey.packages
    runtime = {settings.containerd_package: settings.containerd_version or ""}
    runtime = {} if machine.survey.groundwork.containerd else runtime
    if not (packages := runtime | kubernetes):
        return
    before = "\n".join(f"{name} {installed[name].version}" for name in packages if name in installed)
    after = "\n".join(
        f"{name} {version or '(as its sources offer it)'}" for name, version in packages.items()
    )
    checks = [RefreshSource(stale_source, kubernetes)] if stale_source and kubernetes else []
    yield Change(
        f"install {', '.join(packages)}",
        diff("packages", before, after),
        [RefreshSources(list(runtime)), *checks, InstallPackages(packages)],
        warnings=[f"{', '.join(KUBERNETES_PACKAGES)} will be held against upgrades."],
    )


def _kernel(machine: Machine) -> Planned:
    settings, swap, fstab = machine.settings, machine.survey.groundwork.swap, machine.file(FSTAB)
    wanted = {
        MODULES_FILE: "".join(f"{name}\n" for name in settings.kernel_modules).encode(),
        SYSCTL_FILE: "".join(f"{name} = {value}\n" for name, value in settings.sysctls.items()).encode(),
        FSTAB: _SWAP_ENTRY.sub(b"# ", fstab) if fstab and settings.disable_swap else b"",
    }
    edits = [FileEdit(path, machine.file(path), text) for path, text in wanted.items() if text]
    edits = [edit for edit in edits if edit.before != edit.after]
    swap_off = settings.disable_swap and bool(swap)
    if edits or swap_off or settings.kernel_modules or settings.sysctls:
        yield Change(
            "prepare the kernel for Kubernetes",
            _diffs(edits) + diff("swap in use", "\n".join(swap), "") * swap_off,
            [
                *([GuardedEdit(edits, {"kind": "none"})] if edits else []),
                PrepareKernel(settings.kernel_modules, settings.sysctls, swap_off),
            ],
            warnings=["What is swapped out must fit into memory. swap.target is masked."] * swap_off,
        )
