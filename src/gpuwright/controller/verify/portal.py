"""Checks that the portal follows the cluster, reaches the queue and its provider, and refuses a stranger."""

from gpuwright.controller.clients import portal
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.verify.model import Failed
from gpuwright.shared import progress
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube.client import KubeClient
from gpuwright.shared.polling import poll

# A new team's rights, or a load balancer's address, take a moment.
_PATIENCE_SECONDS = 60


def check(cluster: KubeClient, settings: Settings) -> str:
    problem = ""

    def address() -> str | None:
        nonlocal problem
        try:
            if portal.ask(cluster, "/check")["teams"] != sorted(settings.teams):
                raise GpuwrightError("its teams differ from gpuwright_teams. Run gpuwright apply.")
            return portal.url(cluster, settings)
        except GpuwrightError as error:
            progress.waiting_for(problem := str(error))
            return None

    if not (url := poll(address, _PATIENCE_SECONDS)):
        raise Failed("portal", problem)
    return f"in its pod it refuses a stranger and answers SSH; its address is {url}"
