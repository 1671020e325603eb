"""A newcomer's first commands: `init`, `where` and `demo`."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import gpuwright
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError, InputError

if TYPE_CHECKING:
    from gpuwright.controller.config.settings import Settings
    from gpuwright.lab import Lab

_DEMO_NAMESPACE = "gpuwright-demo"
# Each pod's GiB in all, and its number of cards. There are more pods than the lab has cards.
_DEMO_SHARES = {"split": (6, 2), "train": (6, 1), "notebook": (2, 1), "serve": (4, 1)}
_GREEDY, _GREEDY_GIB = "greedy", 2


def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Write a starter inventory into DIR. Existing files are never overwritten."""
    from gpuwright.controller.config.inventory import starter

    files = (starter.HOSTS, starter.SETTINGS)
    for name in files:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists already. Nothing was written.")
    try:
        for name in files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(starter.starter_file(name))
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}.") from None
    hosts = shlex.quote(str(folder / starter.HOSTS))
    print(f"Wrote {' and '.join(str(folder / name) for name in files)}.")
    print(f"Add your hosts, then run: gpuwright plan -i {hosts}")


def where() -> None:
    """Print the folder that holds playbooks/, roles/, deploy_scripts/ and inventory/."""
    package = Path(gpuwright.__file__).resolve().parent
    for folder in (package.parent / "ansible_collections/gpuwright/platform", package.parents[1]):
        if (folder / "deploy_scripts").is_dir():
            print(folder)
            return
    raise GpuwrightError("This installation lacks the playbooks and deploy scripts. Install gpuwright again.")


def demo() -> None:
    """Start the lab, provision it, share its cards between pods and teams, and link to its portal."""
    from gpuwright.cli import demo_group, output
    from gpuwright.controller.config.inventory import reader
    from gpuwright.lab import Lab

    lab = Lab()
    _gpuwright("lab", "up")
    inventory = str(lab.inventory)
    demo_group.declare(lab.inventory)
    _gpuwright("apply", "-i", inventory, "--yes", "--only", _every_step())
    settings = reader.load([inventory]).inventory.settings
    image = settings.cuda_image
    print(f"Starting {len(_DEMO_SHARES)} pods that ask for {names.GPU_MEM} ...", file=sys.stderr)
    lab.kubectl("apply", "-f", "-", stdin=json.dumps(_demo_objects(image)).encode())
    with output.waiting("Waiting for the pods", "The lab is set up, and the demo's pods are still starting."):
        ready = ("--for=condition=Ready", "pods", *_DEMO_SHARES, "--timeout=300s")
        lab.kubectl("wait", "--namespace", _DEMO_NAMESPACE, *ready)
    _show_limit(lab, settings)
    _gpuwright("inspect", "-i", inventory)
    demo_group.start_work(lab)
    print(
        "The lab runs until `gpuwright lab down`. The next link is the admin's; --user ann gives "
        "a researcher's.",
        file=sys.stderr,
    )
    _gpuwright("lab", "portal")


def _show_limit(lab: "Lab", settings: "Settings") -> None:
    """Run a pod that allocates GPU memory until it is refused, and print what it was told."""
    from gpuwright.cli import output
    from gpuwright.controller.planning import own_image
    from gpuwright.controller.verify import limit, scripts
    from gpuwright.controller.verify.model import Failed, Skipped

    container = {
        "name": _GREEDY,
        "image": own_image.reference(settings),
        "command": ["python3", "-c", scripts.source("limit")],
        "resources": {"limits": {names.GPU_MEM: _GREEDY_GIB}},
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": _GREEDY}}
    pod["spec"] = {"restartPolicy": "Never", "containers": [container]}
    print(
        f"Starting a pod that books {_GREEDY_GIB} GiB, and allocates until CUDA refuses ...", file=sys.stderr
    )
    here = ("--namespace", _DEMO_NAMESPACE)
    lab.kubectl("delete", "pod", _GREEDY, "--ignore-not-found", *here)
    lab.kubectl("create", "-f", "-", *here, stdin=json.dumps(pod).encode())
    with output.waiting("Waiting for the pod", "The lab is set up, and the demo's pods are running."):
        lab.kubectl(
            "wait", "--for=jsonpath={.status.phase}=Succeeded", f"pod/{_GREEDY}", "--timeout=120s", *here
        )
    log = lab.kubectl("logs", _GREEDY, *here).stdout
    try:
        limit.judge(0, log, settings.enforcement)
    except (Failed, Skipped) as error:
        raise GpuwrightError(f"The limit did not stop the pod: {error}") from None
    print(*(f"  {line}" for line in log.splitlines() if line.startswith("gpuwright: ")), sep="\n")


def _every_step() -> str:
    """Return all step names for --only. Naming verify makes apply run every check, even with no changes."""
    from gpuwright.controller.steps import catalog

    return ",".join(catalog.all_names())


def _gpuwright(*arguments: str) -> None:
    print(f"$ gpuwright {shlex.join(arguments)}", file=sys.stderr, flush=True)
    with subprocess.Popen([sys.executable, "-m", "gpuwright", *arguments]) as child:
        try:
            child.wait()
        except KeyboardInterrupt:  # The child cleans up, and prints what was done.
            child.terminate()
            child.wait()
    if child.returncode:
        raise typer.Exit(child.returncode)


def _demo_objects(image: str) -> dict[str, object]:
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _DEMO_NAMESPACE}}
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": _DEMO_NAMESPACE, "labels": {names.GPU_COUNT: str(cards)}},
            "spec": {
                "terminationGracePeriodSeconds": 1,
                "serviceAccountName": "demo",
                "containers": [
                    {
                        "name": name,
                        "image": image,
                        "command": ["sleep", "2147483647"],
                        "resources": {"limits": {names.GPU_MEM: share}},
                    }
                ],
            },
        }
        for name, (share, cards) in _DEMO_SHARES.items()
    ]
    account = {"apiVersion": "v1", "kind": "ServiceAccount"}
    # The API server refuses a pod until its account exists, and a new namespace's default one comes late.
    account_metadata = {"name": "demo", "namespace": _DEMO_NAMESPACE}
    return {
        "apiVersion": "v1",
        "kind": "List",
        "items": [namespace, {**account, "metadata": account_metadata}, *pods],
    }
