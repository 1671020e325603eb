"""Copies a home to a file on this machine, and back, through a helper pod and a tunnel."""

import contextlib
import http.client
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from gpuwright.controller.engines.pyinfra.runner import Runner
from gpuwright.controller.tunnel import forwarding
from gpuwright.shared import guest, progress
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.guest import backups
from gpuwright.shared.kube import volumes
from gpuwright.shared.workspaces import helpers, homes, status
from gpuwright.shared.workspaces.blueprint import HOME, object_name
from gpuwright.shared.workspaces.manager import Manager


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[IO[bytes]]:
    """Yield a private file, which gets its name only if the block succeeds. No file is overwritten."""
    if os.path.lexists(path):
        raise InputError(f"{path} exists already. Name another file.")
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name[:100]}.") as draft:
            yield draft
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    except OSError as error:
        raise GpuwrightError(f"{path} was not written: {error.strerror or error}.") from None


def check_file(path: Path) -> tuple[int, int]:
    """Read a whole backup, and return the number of its files and their bytes."""
    try:
        with path.open("rb") as stream:
            return backups.check(stream)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}.") from None


@contextlib.contextmanager
def _request(
    runner: Runner, manager: Manager, name: str, body: IO[bytes] | None = None
) -> Iterator[IO[bytes]]:
    """Get the home's archive, or with a ``body`` put one. Yield the answer."""
    cluster, settings, token = manager.cluster, manager.settings, secrets.token_urlsafe(32)
    known = homes.survey(cluster, settings)
    if not known.claim(name):
        raise InputError(
            f"There is no home of a workspace {name}. `gpuwright workspace list` shows them all."
        )
    # Most volumes can be mounted on one node at a time.
    users = [pod["spec"].get("nodeName") for pod in status.find(cluster, settings, "pods", name)]
    pod, volume = helpers.reference("backup", name, settings.namespace), volumes.by_claim(object_name(name))
    helper = helpers.Helper(
        cluster, settings, pod, volume, next(filter(None, users), None), not known.forbids_root
    )
    port, headers = forwarding.free_port(0), {"Authorization": f"Bearer {token}"}
    with helper.serving(["serve-home", HOME], guest.TRANSFER_PORT, token) as running:
        routes = list(
            forwarding.forwarders(runner, forwarding.Endpoint.of_pod(running, guest.TRANSFER_PORT), port)
        )
        with (
            forwarding.opened(routes, port),
            contextlib.closing(http.client.HTTPConnection(forwarding.LOOPBACK, port)) as link,
        ):
            progress.waiting_for("the files are being copied")
            try:
                headers |= {"Content-Length": str(os.fstat(body.fileno()).st_size)} if body else {}
                link.request("PUT" if body else "GET", "/archive", body, headers)
                if (answer := link.getresponse()).status != 200:
                    raise GpuwrightError(f"The home of {name}: {answer.read().decode(errors='replace')}.")
                yield answer
            except (ConnectionError, http.client.HTTPException) as error:
                raise GpuwrightError(f"The connection to the home of {name} broke: {error}.") from None


def back_up(runner: Runner, manager: Manager, name: str, path: Path) -> tuple[int, int]:
    """Write a backup, read it back, and return the number of its files and their bytes."""
    with new_file(path) as file:
        with _request(runner, manager, name) as answer:
            shutil.copyfileobj(answer, file)
        file.seek(0)
        try:
            return backups.check(file)
        except InputError as error:
            raise GpuwrightError(
                f"No backup was written, because {error}. If files changed meanwhile, stop the "
                "workspace first."
            ) from None


def restore(runner: Runner, manager: Manager, name: str, path: Path) -> str:
    """Put a backup's files into a stopped workspace's home. Return the folder with what they replaced."""
    manager.require_still(name)
    with path.open("rb") as body, _request(runner, manager, name, body) as answer:
        return answer.read().decode()
