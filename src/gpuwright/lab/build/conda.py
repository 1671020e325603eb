"""Programs from conda-forge."""

import asyncio
import threading
from pathlib import Path

from gpuwright.lab.build.cache import Cache
from gpuwright.shared.errors import GpuwrightError

# Solves share one download of the channel's index, so only one runs at a time.
_TURN = threading.Lock()


def environment(cache: Cache, name: str, *specs: str) -> Path:
    """Return a prefix that holds ``specs`` and their dependencies."""

    def build(prefix: Path) -> None:
        try:
            with _TURN:
                asyncio.run(_install(specs, prefix, cache.directory / "conda"))
        except Exception as error:  # rattler's exceptions have no common base
            raise GpuwrightError(f"conda-forge did not supply {', '.join(specs)}: {error}") from error

    return cache.get(name, specs, build)


async def _install(specs: tuple[str, ...], prefix: Path, downloads: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


def kubernetes(cache: Cache, version: str) -> Path:
    """Return the directory of kubeadm, kubelet, kubectl and the control plane's programs."""
    specs = (f"kubernetes-{part}=={version}" for part in ("client", "node", "server"))
    return environment(cache, f"kubernetes-{version}", *specs) / "bin"


def python(cache: Cache, version: str) -> Path:
    """Return the prefix of a Python with pip."""
    return environment(cache, f"python-{version}", f"python={version}", "pip")
