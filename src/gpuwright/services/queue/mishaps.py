"""Leaves a notice for the owner of a workspace whose pod was stopped or evicted."""

from urllib.parse import quote

from gpuwright.services.common.kube import ApiError, Kube
from gpuwright.services.queue.rounds import attempt
from gpuwright.shared import guest, names
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import NAME_LABEL, KubeObject
from gpuwright.shared.kube.pod_facts import labels_of
from gpuwright.shared.teams import notices
from gpuwright.shared.teams.jobs import seconds

_EVICTED = "The workspace was evicted from"


def mishap(pod: KubeObject) -> tuple[str, str] | None:
    """Return when something ended the programs in a workspace's pod, and what."""
    status, node = pod.get("status", {}), pod["spec"].get("nodeName")
    if disruption := pods.condition(pod, "DisruptionTarget"):
        cause = status.get("message") or disruption.get("message") or disruption.get("reason")
        return disruption["lastTransitionTime"], f"{_EVICTED} {node}: {cause}"
    if status.get("phase") == "Failed" and status.get("reason"):
        return status.get("startTime", ""), f"The workspace was ended by {node}: {pods.why_not_running(pod)}"
    for one in status.get("containerStatuses", ()):
        end = one["state"].get("terminated") or one.get("lastState", {}).get("terminated") or {}
        if end.get("reason") == "OOMKilled":
            return end[
                "finishedAt"
            ], "The workspace restarted, because it used more main memory than its limit"
        if end.get("message", "").startswith(guest.IDLE_STOP):
            return end["finishedAt"], end["message"]
    return None


class Mishaps:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._due: dict[tuple[str, str], tuple[KubeObject, str]] = {}

    def see(self, pod: KubeObject) -> None:
        if labels_of(pod).keys() >= {names.WORKSPACE_LABEL, NAME_LABEL, names.USER} and (
            found := mishap(pod)
        ):
            self._due[pod["metadata"]["uid"], found[0] or pod["metadata"]["creationTimestamp"]] = (
                pod,
                found[1],
            )

    async def run(self) -> None:
        while self._due:
            (_, when), (pod, text) = self._due.popitem()
            await attempt(self._tell(pod, text, seconds(when)))

    async def _tell(self, pod: KubeObject, text: str, when: float) -> None:
        """Add the notice. Its key is its time, so a mishap that is seen again gives no second one."""
        space, labels = pod["metadata"]["namespace"], labels_of(pod)
        workspace, maps = labels[names.WORKSPACE_LABEL], f"/api/v1/namespaces/{space}/configmaps"
        path = f"{maps}/{notices.object_name(workspace)}"
        try:
            config_map = await self._kube.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            deployment = await self._kube.get(
                f"/apis/apps/v1/namespaces/{space}/deployments/{labels[NAME_LABEL]}"
            )
            await self._kube.create(maps, config_map := notices.empty(deployment, workspace))
        if text.startswith(_EVICTED) and (warning := await self._our_warning(pod)):
            text = f"{_EVICTED} {pod['spec']['nodeName']}: {warning}"
        await self._kube.patch(path, notices.patch(config_map, f"{text.strip().rstrip('.')}.", when))

    async def _our_warning(self, pod: KubeObject) -> str:
        """Return what one of our services last said about the pod. An eviction itself gives no reason."""
        about = pod["metadata"]
        selector = quote(f"involvedObject.uid={about['uid']},type=Warning")
        found = await self._kube.get(
            f"/api/v1/namespaces/{about['namespace']}/events?fieldSelector={selector}"
        )
        ours = [one for one in found["items"] if one["source"].get("component", "").startswith("gpuwright-")]
        return str(max(ours, key=lambda one: one["lastTimestamp"])["message"]) if ours else ""
