"""Helpers for planning from a bundle: what the bundle contains, and what a host already has."""

import contextlib
from collections.abc import Sequence

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.formats import manifest, openpgp
from gpuwright.controller.formats.manifest import AGAIN, Bundle, Signer
from gpuwright.controller.formats.oci.route import canonical
from gpuwright.controller.planning import own_image as images
from gpuwright.controller.planning import support
from gpuwright.controller.planning.survey import LOCAL_REPOSITORY, Containerd, Docker, Machine
from gpuwright.shared.errors import InputError


def bundle_of(settings: Settings) -> Bundle:
    return manifest.load(settings.bundle or "")


def own_image(settings: Settings) -> str:
    """Return the name of gpuwright's image in a bundle. It does not depend on the registry."""
    return f"{LOCAL_REPOSITORY}:{images.reference(settings).rpartition(':')[2]}"


def system_of(machine: Machine) -> str:
    release = machine.survey.os
    words = (release.get("ID"), release.get("VERSION_ID"), support.architecture(machine))
    return " ".join(filter(None, words))


def check_key(content: bytes, where: str, settings: Settings, signer: Signer) -> None:
    expected = getattr(settings, f"{signer}_key_fingerprint")
    if set(found := openpgp.fingerprints(content)) != {expected}:
        raise InputError(
            f"{where} holds {' and '.join(found) or 'no key'}, where gpuwright_{signer}_key_fingerprint "
            f"expects {expected}."
        )


def held(machine: Machine, runtime: Docker | Containerd) -> set[str]:
    """Return the full names of a runtime's images.

    Docker lists short names, and both runtimes list some entries that are not valid names.
    """
    names = set()
    for name in machine.survey.stock.images.get(runtime.kind, ()) if machine.survey.stock else ():
        with contextlib.suppress(InputError):
            names.add(canonical(name))
    return names


def require(bundle: Bundle, names: Sequence[str], architectures: Sequence[str]) -> None:
    """Raise InputError unless the bundle has each image for each architecture."""
    has = {(one.name, one.architecture) for one in bundle.manifest.images}
    if lacks := [f"{name} for {one}" for name in names for one in architectures if (name, one) not in has]:
        raise InputError(f"the bundle {bundle.folder} lacks {', '.join(lacks)}. {AGAIN}")


def must_join(machine: Machine) -> bool:
    return machine.settings.cluster and not machine.survey.membership.joined
