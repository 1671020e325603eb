"""Carrying out a step's changes, and checking that nothing is left to do. Both engines call this."""

import base64
import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpuwright import images, openpgp, rollout
from gpuwright.errors import GpuwrightError
from gpuwright.fleet import Fleet
from gpuwright.host import files
from gpuwright.plan import drift, model
from gpuwright.plan.model import Change, FileEdit, Plan, SigningKey
from gpuwright.plan.steps import Step
from gpuwright.redact import redact
from gpuwright.remote import Json, Remote


@contextmanager
def _unwatched(change: Change) -> Iterator[None]:
    yield


@dataclass
class Converger:
    """``watch`` surrounds each change, for progress. With ``approved``, no other diff is carried out."""

    fleet: Fleet
    watch: Callable[[Change], AbstractContextManager[object]] = _unwatched
    approved: Plan | None = None

    def host(self, step: Step, name: str) -> list[Change]:
        return self._converge(lambda: self.fleet.plan_host(step, name), name)

    def cluster(self, step: Step) -> list[Change]:
        return self._converge(lambda: self.fleet.plan_cluster(step), None)

    def _converge(self, plan: Callable[[], Plan], host: str | None) -> list[Change]:
        changes = plan().changes
        for change in changes:
            self._check_approved(change)
        for change in changes:
            with self.watch(change):
                try:
                    for action in change.actions:
                        self._on_cluster(action) if host is None else self._on_host(action, change, host)
                finally:
                    self.fleet.forget(host)
                if change is changes[-1] and (left := plan().changes):
                    raise GpuwrightError(
                        f"{host or 'cluster'}: the {change.step} step ran, but a new survey still wants to "
                        f"{left[0].summary}. Something else may be undoing it.\n{left[0].diff}"
                    )
        return changes

    def _check_approved(self, change: Change) -> None:
        if self.approved is not None and change.as_json() not in self.approved.as_json()["changes"]:
            raise GpuwrightError(
                f"{change.host or 'cluster'}: something changed since the plan was shown, so that "
                f"'{change.summary}' is no longer what you saw. Run gpuwright again."
            )

    def _on_host(self, action: model.Action, change: Change, name: str) -> None:
        remote = self.fleet.remote(name)
        match action:
            case model.GuardedEdit():
                about = {"run": self.fleet.run, "step": change.step, "summary": change.summary}
                edits = [_file(remote, edit) for edit in action.files]
                remote.call("change", {**about, "files": edits, "daemon": action.daemon})
            case model.Recover():
                remote.call("recover", {})
            case model.RefreshSource():
                remote.call("refresh", {"source": action.source, "packages": action.packages})
            case model.InstallPackages():
                remote.shell.install(action.pins)
            case model.LoadImage():
                archive = images.write_archive(self._build(action.architecture), action.reference)
                path = remote.call("inbox", {})["path"]
                remote.shell.upload(archive, path)
                remote.call(
                    "load_image", {"path": path, "reference": action.reference, "runtime": action.runtime}
                )
            case _:
                raise TypeError(f"{action} is not for a host")

    def _on_cluster(self, action: model.Action) -> None:
        cluster = self.fleet.required_cluster()
        match action:
            case model.PushImage():
                images.push_image([self._build(one) for one in action.architectures], action.reference)
            case model.ApplyObjects():
                cluster.apply(action.objects)
            case model.DeleteObjects():
                cluster.delete(action.objects)
            case model.EnsureSecret():
                self._ensure_secret(action)
            case model.AwaitPods():
                rollout.wait(cluster, action, self.fleet.inventory.settings.pod_timeout)
            case _:
                raise TypeError(f"{action} is not for the cluster")

    def _build(self, architecture: str) -> images.BuiltImage:
        settings = self.fleet.inventory.settings
        wheelhouse = Path(settings.wheelhouse).expanduser() if settings.wheelhouse else None
        return images.build_image(settings.base_image, architecture, wheelhouse=wheelhouse)

    def _ensure_secret(self, action: model.EnsureSecret) -> None:
        """A Secret that the operator made beforehand keeps its value, and only gains our labels."""
        cluster, metadata = self.fleet.required_cluster(), action.secret["metadata"]
        where = ("secret", metadata["name"], "--namespace", metadata["namespace"])
        if any(action.key in found["data"] for found in cluster.get(*where)):
            cluster.must("label", "--overwrite", *where, *(f"{k}={v}" for k, v in metadata["labels"].items()))
            return
        value = base64.b64encode(secrets.token_urlsafe(32).encode()).decode()
        try:
            cluster.apply([{**action.secret, "data": {action.key: value}}])
        except GpuwrightError as error:
            raise GpuwrightError(f"{drift.title(action.secret)}: {str(error).replace(value, '')}") from None


def _file(remote: Remote, edit: FileEdit) -> Json:
    content = _signing_key(remote, edit.after) if isinstance(edit.after, SigningKey) else edit.after
    expect = files.digest(edit.before)
    return {"path": edit.path, "expect": expect, "content": files.encode(content), "mode": edit.mode}


def _signing_key(remote: Remote, key: SigningKey) -> bytes:
    """apt would trust every key in the file, so it must hold the expected one and no other."""
    content = files.decode(remote.call("download", {"url": key.url})["content"]) or b""
    found = openpgp.fingerprints(content)
    if set(found) != {key.fingerprint}:
        raise GpuwrightError(
            f"{remote.name}: {redact(key.url)} holds {' and '.join(found) or 'no key'}, where "
            f"gpuwright_toolkit_key_fingerprint expects {key.fingerprint}. Nothing was changed."
        )
    return openpgp.dearmour(content)
