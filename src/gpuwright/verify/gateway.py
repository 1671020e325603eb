"""The gateway starts a kernel pod on a share, and runs a line in it."""

import json
import secrets
from importlib import resources

from gpuwright import names, pods, rollout, smi
from gpuwright.host.system import tail
from gpuwright.objects import gateway, users
from gpuwright.settings import Settings
from gpuwright.settings.notebooks import Kernel
from gpuwright.sharing.usage import NodeUsage, cluster_usage
from gpuwright.survey import ClusterSurvey
from gpuwright.verify.hosts import SMI_COMMAND, expect_only
from gpuwright.verify.model import Failed, Skipped
from gpuwright.verify.trials import Trials


def check(settings: Settings, survey: ClusterSurvey, trials: Trials) -> str:
    cluster, space = trials.cluster, settings.namespace
    deployments = [
        item
        for item in survey.objects
        if (item["kind"], item["metadata"]["name"]) == ("Deployment", gateway.NAME)
    ]
    found = rollout.workload_pods(cluster, deployments[0]) if deployments else []
    ready = [pod["metadata"]["name"] for pod in found if pods.is_ready(pod)]
    if not ready:
        raise Failed(
            "gateway",
            f"its pod: {pods.why_not_running(found[0])}" if found else "it has no pod. Run gpuwright apply.",
        )
    name, kernel = _kernel_to_try(settings)
    usages = _require_room(name, kernel, settings, trials) if kernel.gpu_mem else []

    number = secrets.randbelow(10**6)
    line = (
        f"import json, os, subprocess; print(json.dumps([{number} ** 2, "
        f"os.environ.get('{names.CARD_INDEX}'), *subprocess.getstatusoutput({SMI_COMMAND[-1]!r})]))"
    )
    arguments = [f"{gateway.NAME}.{space}.svc:{gateway.PORT}", name, line, str(trials.timeout)]
    script = (resources.files("gpuwright.gateway") / "probe.py").read_text("utf-8")
    command = ["exec", "--stdin", "--namespace", space, ready[0], "--", "python", "-", *arguments]
    output = cluster.run(*command, stdin=script, timeout=trials.timeout + 240)
    if output.code != 0:
        raise Failed("gateway", f"cannot run a client in its pod: {tail(output.err, 4)}")
    report = json.loads(output.out.splitlines()[-1])
    if "id" in report:  # The gateway has been told to stop it. This waits until its share is free.
        metadata = {"name": f"kernel-{report['id']}", "namespace": space}
        cluster.delete([{"apiVersion": "v1", "kind": "Pod", "metadata": metadata}])
    if "error" in report:
        raise Failed("gateway", report["error"])
    try:
        square, index, code, listing = json.loads(report["printed"])
    except ValueError:
        square = None
    if square != number**2:
        raise Failed("gateway", f"the kernel gave a wrong answer: {report['printed'][:200]!r}")
    if not kernel.gpu_mem:
        return f"the kernel {name}, which has no GPU, ran a line; the token is required"
    seen = smi.parse(code, listing)
    # The kernel does not know its node, so that is the one which has the cards that it sees.
    own = [
        usage for usage in usages if {card.uuid for card in usage.cards} & {card.uuid for card in seen.cards}
    ]
    granted = [card.uuid for usage in own for card in usage.cards if str(card.index) == index]
    expect_only(granted[0] if granted else f"card {index}", seen, "device_plugin")
    return f"a kernel pod on {kernel.gpu_mem:g} GiB of one card ran a line; the token is required"


def _kernel_to_try(settings: Settings) -> tuple[str, Kernel]:
    """The first with a share. Whole cards are not taken from users for a check."""
    kernels = [item for item in settings.all_kernels().items() if item[1].language == "python"]
    for name, kernel in sorted(kernels, key=lambda item: not item[1].gpu_mem):
        if not (kernel.gpus or kernel.orion):
            return name, kernel
    raise Skipped("no Python kernel asks for a share, or for no GPU")


def _require_room(name: str, kernel: Kernel, settings: Settings, trials: Trials) -> list[NodeUsage]:
    nodes, residents = trials.cluster.nodes_and_pods()
    usages, wish, asks = cluster_usage(nodes, residents), users.wish(kernel), users.gpu_in_words(kernel)
    if not usages and any(names.WHOLE_GPU in node["status"].get("capacity", {}) for node in nodes):
        raise Skipped(f"the kernel {name} asks for a share, and every node offers whole cards")
    units, selector = wish.units(settings), wish.placing(settings).get("nodeSelector", {})
    fitting = {
        node["metadata"]["name"]: node
        for node in nodes
        if selector.items() <= node["metadata"]["labels"].items()
    }
    cards = [(card, fitting[usage.name]) for usage in usages if usage.name in fitting for card in usage.cards]
    if not any(card.total >= units for card, _ in cards):
        raise Failed(
            "gateway",
            f"no shared card has the {asks} that the kernel {name} asks for. "
            "Change gpuwright_kernels or gpuwright_kernel_gpu_mem.",
        )
    if not any(
        card.healthy and card.free >= units and not node["spec"].get("unschedulable") for card, node in cards
    ):
        raise Skipped(f"the cluster is full: no card has {kernel.gpu_mem:g} GiB free for a kernel")
    return usages
