"""The gateway check: start a kernel pod on a share, and test the card from inside that pod."""

import json
import secrets
from importlib import resources
from typing import Any

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.distributions.kubeadm.bootstrap.nodes import is_unverified
from gpuwright.controller.planning.survey import ClusterSurvey
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.verify import cuda, dns, scripts, taints, tensorflow
from gpuwright.controller.verify.hosts import SMI_COMMAND, expect_only
from gpuwright.controller.verify.model import Failed, Skipped
from gpuwright.controller.verify.trials import Trials
from gpuwright.host.system import tail
from gpuwright.shared import names
from gpuwright.shared.gpu import smi
from gpuwright.shared.gpu.usage import NodeUsage, cluster_usage
from gpuwright.shared.kube import actions, pods
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.workspaces import gateway, users
from gpuwright.shared.workspaces.kernel_settings import Kernel

_FRAMEWORKS = {"tensorflow": "TensorFlow", "torch": "PyTorch"}
# The script and its arguments come on standard input, since a proxy may limit the length of kubectl's URL.
_RUN_INPUT = "import json, sys; script, *sys.argv[1:] = json.load(sys.stdin); exec(script)"


def check(settings: Settings, survey: ClusterSurvey, trials: Trials, ask_frameworks: bool = True) -> str:
    """Run code in a new kernel, and return a description of what worked.

    With ``ask_frameworks``, TensorFlow or PyTorch must see the card too, if the kernel has either.
    """
    nodes, residents = trials.cluster.nodes_and_pods()
    if all(map(is_unverified, nodes)):
        raise Skipped(f"every Node has the taint {names.UNVERIFIED_TAINT}, so no kernel or CoreDNS can run")
    pod = _ready_pod(survey, trials)
    name, kernel = _kernel_to_try(settings)
    usages = cluster_usage(nodes, residents)
    if kernel.gpu_mem:
        _require_room(name, kernel, settings, nodes, usages)
    dns.require(trials.cluster, trials.timeout)

    number = secrets.randbelow(10**6)
    gpu = {
        "index_variable": names.CARD_INDEX,
        "smi_command": list(SMI_COMMAND),
        "cuda_script": scripts.source("cuda"),
        "frameworks": list(_FRAMEWORKS) if ask_frameworks else [],
    }
    code = f"{scripts.source('kernel')}\ntrial({number}, {gpu if kernel.gpu_mem else None!r})"
    printed = _execute(code, name, pod, settings, trials)
    report = scripts.report_in(printed)
    if report.get("square") != number**2:
        raise Failed("gateway", f"the kernel gave a wrong answer: {printed[:200]!r}")
    if not kernel.gpu_mem:
        return f"the kernel {name}, which has no GPU, ran a line; the token is required"
    seeing = _judge_gpu(name, report, usages)
    return f"a kernel on {kernel.gpu_mem:g} GiB ran a line, and {seeing}; the token is required"


def _ready_pod(survey: ClusterSurvey, trials: Trials) -> str:
    deployments = [
        item
        for item in survey.objects
        if (item["kind"], item["metadata"]["name"]) == ("Deployment", gateway.NAME)
    ]
    found = actions.workload_pods(trials.cluster, deployments[0]) if deployments else []
    for pod in filter(pods.is_ready, found):
        return str(pod["metadata"]["name"])
    raise Failed(
        "gateway",
        f"its pod: {pods.why_not_running(found[0])}" if found else "it has no pod. Run gpuwright apply.",
    )


def _execute(code: str, kernel: str, pod: str, settings: Settings, trials: Trials) -> str:
    """Run the code in a new kernel, by a client in the gateway's pod, and return what it printed."""
    cluster, space = trials.cluster, settings.namespace
    script = (resources.files("gpuwright.services.gateway") / "probe.py").read_text("utf-8")
    arguments = [f"{gateway.NAME}.{space}.svc:{gateway.PORT}", kernel, code, str(trials.timeout)]
    command = ["exec", "--stdin", "--namespace", space, pod, "--", "python", "-c", _RUN_INPUT]
    output = cluster.run(*command, stdin=json.dumps([script, *arguments]), timeout=trials.timeout + 300)
    if output.code != 0:
        raise Failed("gateway", f"cannot run a client in its pod: {tail(output.err, 4)}")
    report = json.loads(output.out.splitlines()[-1])
    if "id" in report:  # The gateway has been told to stop it. This waits until its share is free.
        metadata = {"name": f"kernel-{report['id']}", "namespace": space}
        cluster.delete([{"apiVersion": "v1", "kind": "Pod", "metadata": metadata}])
    if "error" in report:
        raise Failed("gateway", report["error"])
    return str(report["printed"])


def _judge_gpu(kernel: str, report: dict[str, Any], usages: list[NodeUsage]) -> str:
    """Raise Failed unless the kernel could use the card that it was granted. Return what saw that card."""
    seen, index = smi.parse(*report["smi"]), report["index"]
    # The kernel does not know its node, so find the node by the cards that the kernel sees.
    own = [
        usage for usage in usages if {card.uuid for card in usage.cards} & {card.uuid for card in seen.cards}
    ]
    granted = [card.uuid for usage in own for card in usage.cards if str(card.index) == index]
    expect_only(granted[0] if granted else f"card {index}", seen, "device_plugin")
    code, log = report["cuda"]
    card = cuda.judge(code, log, granted[0])
    counts = {_FRAMEWORKS[name]: count for name, count in report["frameworks"].items()}
    # An image for one framework may hold a CPU build of the other.
    if counts and not any(counts.values()):
        raise Failed(
            "gateway",
            f"in the kernel {kernel}, CUDA works on a {card.name}, but {' or '.join(counts)} finds no GPU. "
            "The kernel's image may lack CUDA libraries, or need a newer driver.",
        )
    seeing = ["CUDA", *(name for name, count in counts.items() if count)]
    return f"its {card.name} is seen by {' and '.join(seeing)}"


def _kernel_to_try(settings: Settings) -> tuple[str, Kernel]:
    """Return the first Python kernel with a share, or else one with no GPU.

    Kernels that ask for whole cards or several are not used, so that a check takes no card from users.
    """
    kernels = [item for item in settings.all_kernels().items() if item[1].language == "python"]
    for name, kernel in sorted(kernels, key=lambda item: not item[1].gpu_mem):
        if not (kernel.gpus or kernel.orion or kernel.gpu_count > 1):
            return name, kernel
    raise Skipped("no Python kernel asks for a share of one card, or for no GPU")


def _require_room(
    name: str, kernel: Kernel, settings: Settings, nodes: list[KubeObject], usages: list[NodeUsage]
) -> None:
    """Fail if the kernel could never be placed, and skip if it cannot be placed now."""
    wish, asks = users.wish(kernel), users.gpu_in_words(kernel)
    if not any(usage.cards for usage in usages) and any(
        names.WHOLE_GPU in node["status"].get("capacity", {}) for node in nodes
    ):
        raise Skipped(f"the kernel {name} asks for a share, and every node offers whole cards")
    units, placing = wish.units(defaults_of(settings)), users.placing(kernel, defaults_of(settings))
    selector = placing.get("nodeSelector", {})
    fitting = {
        node["metadata"]["name"]: node
        for node in nodes
        if selector.items() <= node["metadata"]["labels"].items()
    }
    cards = [(card, fitting[usage.name]) for usage in usages if usage.name in fitting for card in usage.cards]
    cards = [(card, node) for card, node in cards if card.total >= units]
    if not fitting and kernel.on_demand:
        raise Failed("gateway", f"the kernel {name} is on demand, and no node has that gpuwright_mode")
    of_its_kind = [(card, node) for card, node in cards if bool(card.lease_units) == kernel.on_demand]
    if cards and not of_its_kind:
        raise Skipped(f"the kernel {name} is not on demand, and every sharing node is")
    cards = of_its_kind
    if not cards:
        raise Failed(
            "gateway",
            f"no shared card has the {asks} that the kernel {name} asks for. "
            "Change gpuwright_kernels or gpuwright_kernel_gpu_mem.",
        )
    first = cards[0][1]
    cards = [(card, node) for card, node in cards if not taints.untolerated(node, placing)]
    if not cards:
        raise Failed(
            "gateway",
            f"the kernel {name} is kept off every Node that could hold it. {first['metadata']['name']} has "
            f"the taint {', '.join(taints.untolerated(first, placing))}. Add it to gpuwright_tolerations.",
        )
    architectures = {node["status"]["nodeInfo"]["architecture"] for _, node in cards}
    unfit = [tensorflow.why_unfit(kernel.image or "", one) for one in architectures]
    if all(unfit) and settings.tensorflow_device == "GPU":
        raise Failed(
            "gateway", f"{unfit[0]}. Give the kernel {name} another image, with gpuwright_kernel_image."
        )
    cards = [(card, node) for card, node in cards if not is_unverified(node)]
    if not cards:
        raise Skipped(f"every Node that could hold a kernel has the taint {names.UNVERIFIED_TAINT}")
    if not any(card.room >= units and not node["spec"].get("unschedulable") for card, node in cards):
        raise Skipped(f"the cluster is full: no card has {kernel.gpu_mem:g} GiB free for a kernel")
