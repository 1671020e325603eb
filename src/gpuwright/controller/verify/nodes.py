"""The checks that run pods on one GPU node."""

from dataclasses import dataclass, field
from functools import cached_property, partial

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.distributions.kubeadm.bootstrap.nodes import is_unverified
from gpuwright.controller.planning import offers, own_image, service_objects
from gpuwright.controller.planning.nodes import GpuNode, name_of
from gpuwright.controller.planning.survey import ClusterSurvey, Machine
from gpuwright.controller.planning.toolkit_switches import ACCEPT_VARIABLE, is_on
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.verify import (
    cuda,
    limit,
    network,
    scripts,
    shared_cards,
    taints,
    tensorflow,
    whole_cards,
)
from gpuwright.controller.verify.hosts import ANY_DRIVER, SMI_COMMAND
from gpuwright.controller.verify.model import Failed, Report, Skipped
from gpuwright.controller.verify.trials import (
    SCHEDULING_SECONDS,
    Finished,
    Trials,
    layer_of_refusal,
    require_booking,
)
from gpuwright.host.system import tail
from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu import smi
from gpuwright.shared.gpu.cards import gib, published_cards
from gpuwright.shared.gpu.offer import Cause
from gpuwright.shared.gpu.usage import NodeUsage
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.polling import poll
from gpuwright.shared.workspaces.asking import GpuRequest


@dataclass
class NodeChecks:
    """The checks of one node. ``subject`` is a host, or a Node that gpuwright does not log in to."""

    subject: Machine | GpuNode
    cluster: ClusterSurvey
    trials: Trials
    # The card on which the CUDA trial passed.
    card: cuda.Card | None = field(default=None, init=False)

    @property
    def settings(self) -> Settings:
        return self.subject.target.settings

    def run(self, report: Report) -> None:
        """Run the checks that decide whether the node is healthy."""
        host, settings = self.subject.name, self.settings
        first, trial = ("shared_pod", self.shared_pod) if settings.shares else ("gpu_pod", self.gpu_pod)
        report.run(first, host, settings.simulated, trial, after="driver")
        blocker = "driver" if report.failed("driver", host) else first
        if settings.shares:
            if self._card_count() > 1:
                report.run("divided_pod", host, settings.simulated, self.divided_pod, after=blocker)
            if settings.mode == names.MIXED_MODE:
                report.run("gpu_pod", host, settings.simulated, self.booked_gpu_pod, after=blocker)
            report.run("oversized_pod", host, settings.simulated, self.oversized_pod, after=blocker)
        report.run("ordinary_pod", host, False, self.ordinary_pod)
        report.run("cuda", host, settings.simulated, self.cuda, after=blocker)
        if settings.shares and settings.enforcement != "off":
            blocker = "cuda" if report.failed("cuda", host) else blocker
            report.run("memory_limit", host, settings.simulated, self.memory_limit, after=blocker)
        try:
            node = self._surveyed_node()
        except Failed:
            return  # The host is not a Node, which its other checks have reported.
        if is_unverified(node):
            report.run("pod_network", host, False, self.pod_network, after="ordinary_pod")
        if blocking := taints.untolerated(node, GpuRequest().placing(defaults_of(settings))):
            report.run("user_pods", host, False, partial(_closed_to_users, blocking))

    def run_tensorflow(self, report: Report) -> None:
        """Run the TensorFlow check. It tests the image, and does not decide whether the node is healthy."""
        host, settings = self.subject.name, self.settings
        needed = ("driver", "shared_pod", "gpu_pod", "cuda")
        blocker = next((name for name in needed if report.failed(name, host)), "")
        simulated = settings.simulated or settings.tensorflow_device != "GPU"
        report.run("tensorflow", host, simulated, self.tensorflow, after=blocker)

    @cached_property
    def node(self) -> str:
        if isinstance(self.subject, GpuNode):
            return self.subject.name
        try:
            return name_of(self.subject, self.cluster.nodes)
        except InputError as error:
            raise Failed("labels", str(error)) from None

    def gpu_pod(self) -> str:
        self._require_room()
        done = self._run_smi()
        reading = smi.parse(done.code, done.log)
        if reading.fault:
            raise Failed("runtime", f"in a pod with {names.WHOLE_GPU}, {reading.problem}")
        if len(reading.cards) != 1:
            raise Failed("device_plugin", f"a pod that asked for one card sees {len(reading.cards)}")
        return f"a pod that asks for one {names.WHOLE_GPU} sees one card alone"

    def shared_pod(self) -> str:
        self._require_room()
        done = self._run_smi()
        shared_cards.expect_booked(done, 1)
        index = done.pod["metadata"]["annotations"][names.CARD_INDEX]
        return f"a pod that the extender booked on card {index} sees that card alone"

    def divided_pod(self) -> str:
        self._require_room()
        if sum(card.room >= self._trial_units for card in self._usage().cards) < 2:
            raise Skipped("fewer than two cards have room")
        self._expect_booked(2 * self._trial_units, names.GPU_MEM, cards=2)
        return "a pod whose share is divided over two cards sees those two alone"

    def booked_gpu_pod(self) -> str:
        """Check a whole card on a mixed node, where the extender and our own plugin grant it."""
        if not any(item["metadata"]["name"] == names.WHOLE_CARDS_READY for item in self.cluster.objects):
            raise Skipped("whole cards are offered once apply has run its step whole_cards")
        if all(card.pods or not card.healthy for card in self._usage(names.WHOLE_GPU).cards):
            raise Skipped("no card is idle")
        self._expect_booked(1, names.WHOLE_GPU, cards=1)
        return f"a pod that asks for one {names.WHOLE_GPU} sees its booked card alone"

    def _expect_booked(self, amount: int, resource: str, cards: int) -> None:
        image, fields = self.settings.cuda_image, {"env": [ANY_DRIVER]}
        done = self.trials.run(self.node, image, SMI_COMMAND, amount, resource, fields, cards)
        shared_cards.expect_booked(done, cards)

    def oversized_pod(self) -> str:
        """Check that a pod stays Pending if it asks for one unit more than the largest card has.

        A node with several cards does have that much in total, so only the extender can refuse the pod.
        """
        units = max(card.total for card in self._usage().cards) + 1
        with self.trials.pod(self.node, self.settings.cuda_image, ["true"], units) as name:

            def judged() -> KubeObject | None:
                pod = self.trials.read(name)
                return pod if pods.condition(pod, "PodScheduled") else None

            pod = poll(judged, SCHEDULING_SECONDS)
        if pod is None:
            raise Failed("scheduler", f"no scheduler looked at the pod in {SCHEDULING_SECONDS} s")
        if pod["spec"].get("nodeName"):
            require_booking(pod)
            raise Failed(
                "extender", f"a pod of {self._gib(units)} GiB was placed, though no card is that large"
            )
        if layer_of_refusal(pod) == "extender":
            raise Failed("extender", pods.why_not_running(pod))
        return f"a pod of {self._gib(units)} GiB, more than any one card, stays Pending"

    def ordinary_pod(self) -> str:
        self._require_schedulable(self.trials.cluster.get("node", self.node)[0])
        is_shut = isinstance(self.subject, Machine) and not is_on(self.subject, ACCEPT_VARIABLE)
        # It asks for every card, as any CUDA image does.
        fields = (
            {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}, ANY_DRIVER]} if is_shut else None
        )
        command = ["sh", "-c", "echo /dev/nvidia[0-9]*"]
        done = self.trials.run(self.node, self.settings.cuda_image, command, 0, container_fields=fields)
        if done.code != 0:
            raise Failed(
                "runtime", f"a pod without a share ended with status {done.code}: {tail(done.log, 3)}"
            )
        if is_shut and "*" not in done.log:
            raise Failed("runtime", f"a pod that booked no GPU sees {done.log.strip()}")
        return "a pod without a share is placed and runs" + ", and sees no card" * is_shut

    def pod_network(self) -> str:
        self._require_schedulable(self.trials.cluster.get("node", self.node)[0])
        return network.check(self.trials, self.node, self._our_image())

    def cuda(self) -> str:
        done = self._run_script("cuda")
        booked = done.pod["metadata"].get("annotations", {}).get(names.BOOKED_CARD)
        self.card = cuda.judge(done.code, done.log, booked)
        return f"a pod runs a CUDA kernel on its {self.card.name}, and the results are right"

    def memory_limit(self) -> str:
        done = self._run_script("limit")
        return limit.judge(done.code, done.log, self.settings.enforcement)

    def _run_script(self, name: str) -> Finished:
        self._require_room()
        fields = {
            "imagePullPolicy": own_image.pull_policy(self.settings),
            "env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"}],
        }
        return self._run_on_card(self._our_image(), ["python3", "-c", scripts.source(name)], fields)

    def tensorflow(self) -> str:
        settings, kind = self.settings, self.settings.tensorflow_device
        if not settings.tensorflow_check:
            raise Skipped("gpuwright_tensorflow_check is off")
        architecture = self._surveyed_node()["status"]["nodeInfo"]["architecture"]
        unfit = tensorflow.why_unfit(settings.tensorflow_image, architecture, self.card)
        if unfit and kind == "GPU":
            raise Skipped(f"{unfit}. To try another image, set gpuwright_tensorflow_image.")
        self._require_room()
        command = ["python3", "-c", scripts.source("tensorflow"), kind]
        done = self._run_on_card(settings.tensorflow_image, command)
        return tensorflow.judge(kind, done.code, done.log)

    def _run_smi(self) -> Finished:
        return self._run_on_card(self.settings.cuda_image, list(SMI_COMMAND), {"env": [ANY_DRIVER]})

    def _run_on_card(self, image: str, command: list[str], fields: KubeObject | None = None) -> Finished:
        amount = (self._trial_units, names.GPU_MEM) if self.settings.shares else (1, names.WHOLE_GPU)
        return self.trials.run(self.node, image, command, *amount, fields)

    def _our_image(self) -> str:
        """Return this release's image. Between an upgrade and the next apply, return the running one."""
        wanted = own_image.reference(self.settings)
        runtime = self.subject.kubelet_runtime if isinstance(self.subject, Machine) else None
        if self.cluster.image_pushed or (runtime and wanted in runtime.images):
            return wanted
        running = (
            item["spec"]["template"]["spec"]["containers"][0]["image"]
            for item in self.cluster.objects
            if item["metadata"]["name"] in (service_objects.DEVICE_PLUGIN, service_objects.EXTENDER)
            and item["kind"] in ("DaemonSet", "Deployment")
        )
        return next(running, wanted)

    def _surveyed_node(self) -> KubeObject:
        return next(node for node in self.cluster.nodes if node["metadata"]["name"] == self.node)

    def _card_count(self) -> int:
        if isinstance(self.subject, Machine):
            return len(offers.usable(self.subject))
        return len(published_cards(self.subject.node))

    def _require_schedulable(self, node: KubeObject) -> None:
        if not pods.is_ready(node):
            raise Failed("kubelet", f"the Node {self.node} is not Ready")
        if node["spec"].get("unschedulable"):
            raise Skipped(f"the Node {self.node} is cordoned")

    @property
    def _trial_units(self) -> int:
        """The share of a test pod: 1 GiB, and under a limit, room for CUDA's context beside that."""
        settings = self.settings
        context = 0 if settings.enforcement == "off" else settings.context_mib
        return GpuRequest(gib=1 + context / 1024).units(defaults_of(settings))

    def _gib(self, units: int) -> str:
        return gib(units, self.settings.share_unit_mib)

    def _require_room(self) -> None:
        if not self.settings.shares:
            cards = offers.whole_card_count(self.subject) if isinstance(self.subject, Machine) else None
            whole_cards.require_offer(self.trials, self.node, self.settings, cards, self._require_schedulable)
            return
        usage = self._usage()
        if not any(card.healthy for card in usage.cards):
            raise Failed("device_plugin", "the device plugin reports every card as unhealthy")
        if not any(card.room >= self._trial_units for card in usage.cards):
            raise Skipped(
                f"the node is full: {self._gib(usage.booked)} of {self._gib(usage.total)} GiB are booked"
            )

    def _usage(self, resource: str = names.GPU_MEM) -> NodeUsage:
        """Return who holds the node's cards. Wait for a device plugin that has just started to offer them."""
        if isinstance(self.subject, Machine) and not offers.usable(self.subject):
            why = " ".join(["no card is shared.", *offers.remarks(self.subject)])
            causes = {one.cause for one in offers.obstacles(self.subject).values()}
            raise Failed("driver", why) if Cause.NEEDS_RESET in causes else Skipped(why)
        return shared_cards.await_offer(
            self.trials, self.node, self.settings, self.cluster, self._require_schedulable, resource
        )


def _closed_to_users(blocking: list[str]) -> str:
    """Raise Skipped, naming the taints that keep users' pods off the node.

    This is not a failure, because a site may reserve a node for other work.
    """
    raise Skipped(
        f"no kernel or workspace can run here, as the Node has the taint {', '.join(blocking)}. "
        "To allow them, add the taint to gpuwright_tolerations."
    )
