"""`why`: explain why a pod does not get a card."""

import difflib
from dataclasses import asdict
from typing import Annotated, Any

import typer

from gpuwright.cli import options
from gpuwright.shared.errors import InputError


@options.on_hosts()
def why(
    hosts: options.Hosts,
    pod: Annotated[
        str,
        typer.Argument(
            metavar="POD",
            help="NAME or NAMESPACE/NAME of a pod, a workspace, or a workload such as a Deployment or Job.",
        ),
    ],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="The pod's namespace. Default: default.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Explain why a pod or a workspace waits for a GPU, or why its pod was refused."""
    wanted = full_name(pod, namespace)
    with hosts.connect() as runner:
        from gpuwright.cli import output
        from gpuwright.controller import why as asking
        from gpuwright.controller.autoscale import snapshot
        from gpuwright.controller.planning.nodes import selected_names
        from gpuwright.shared.gpu.cards import published_cards, unit_of
        from gpuwright.shared.kube.pod_facts import name_of

        fleet, only = runner.fleet, None
        cluster = fleet.required_cluster()
        seen = snapshot.read(cluster)
        if fleet.inventory.limited:
            only = selected_names(fleet.inventory, fleet.machines(), seen.nodes)
        space, name = wanted.split("/")
        is_pod = wanted in map(name_of, seen.pods)
        if not is_pod and (
            owner := asking.find_owner(cluster, space if namespace or "/" in pod else None, name)
        ):
            events = asking.refusals_in(cluster, owner["metadata"]["namespace"])
            found = asking.about_owner(owner, events, seen, only)
        else:
            found = asking.about_pod(find(wanted, list(seen.pods)), seen, only)
    if as_json:
        unit = unit_of(card for node in seen.nodes for card in published_cards(node))
        output.print_json({"unit_mib": unit, **asdict(found)})
        return
    output.say(output.out, found.summary, "bold")
    for verdict in found.nodes:
        output.say(output.out, f"  {verdict.reason}")
    if found.scheduler:
        output.say(output.out, f"The scheduler says: {found.scheduler}")


def full_name(pod: str, namespace: str | None) -> str:
    parts = pod.split("/")
    if len(parts) > 2 or not all(parts):
        raise InputError(f"{pod!r} is not a pod's name. Write NAME or NAMESPACE/NAME.")
    if len(parts) == 1:
        return f"{namespace or 'default'}/{pod}"
    # kubectl prints pod/NAME.
    if namespace and parts[0] not in (namespace, "pod"):
        raise InputError(f"The namespace in {pod} differs from --namespace {namespace}. Give only one.")
    return f"{namespace or parts[0]}/{parts[1]}"


def find(wanted: str, pods: list[dict[str, Any]]) -> dict[str, Any]:
    by_name = {f"{pod['metadata']['namespace']}/{pod['metadata']['name']}": pod for pod in pods}
    if wanted in by_name:
        return by_name[wanted]
    same_name = [name for name in by_name if name.partition("/")[2] == wanted.partition("/")[2]]
    nearest = same_name or difflib.get_close_matches(wanted, by_name, n=1, cutoff=0.85)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    raise InputError(
        f"There is no pod {wanted}, or it has ended. No workspace or owner of pods has that name.{hint}"
    )
