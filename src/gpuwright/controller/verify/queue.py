"""Checks that the queue answers, follows the cluster, has the inventory's quotas and stores usage."""

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.verify.model import Failed
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.jobs.queue_client import QueueClient
from gpuwright.shared.kube.client import KubeClient


def check(cluster: KubeClient, settings: Settings) -> str:
    try:
        seen = QueueClient(cluster).overview()
    except GpuwrightError as error:
        raise Failed("queue", str(error)) from None
    wanted = {name: rule.mib / 1024 for name, rule in settings.rules().teams.items()}
    if {team["name"]: team["quota_gib"] for team in seen["teams"]} != wanted:
        raise Failed("queue", "its quotas differ from gpuwright_teams. Run gpuwright apply.")
    if seen["fault"]:
        raise Failed("queue", seen["fault"])
    return f"it has the quotas of {len(wanted)} team(s), and {len(seen['waiting'])} job(s) wait"
