"""Planning `rollback` and `remove`: the steps backwards, from the journals."""

from functools import partial

from gpuwright.plan import history
from gpuwright.plan.steps import Step
from gpuwright.plan.undo import bootstrap, cluster, driver, hosts, workspaces
from gpuwright.plan.undo.scope import Scope
from gpuwright.survey import ClusterSurvey, Machine

__all__ = ["Scope", "last_run", "steps"]


def last_run(machines: list[Machine], survey: ClusterSurvey | None) -> str | None:
    """The newest run that has changed something which has not been undone since."""
    runs = [entry.run for machine in machines for entry in machine.survey.journal]
    runs += [entry.run for entry in history.cluster_entries(survey)] if survey else []
    return max(runs, default=None)


def steps(scope: Scope) -> list[Step]:
    """The scheduler is unhooked before the extender goes, and configuration goes before packages."""
    undo = partial(Step, backwards=True)
    return [
        undo("workspaces", for_cluster=partial(workspaces.plan, scope)),
        undo("gateway", for_cluster=partial(cluster.gateway, scope)),
        undo("scheduler", partial(hosts.scheduler, scope), partial(cluster.scheduler, scope), serial=True),
        undo("extender", for_cluster=partial(cluster.extender, scope)),
        undo("device_plugin", for_cluster=partial(cluster.device_plugin, scope)),
        undo("labels", for_cluster=partial(cluster.labels, scope)),
        undo("images", partial(hosts.images, scope)),
        undo("runtime", partial(hosts.runtime, scope)),
        # Ahead of their turn, because the toolkit's undoing ends by deleting the journal.
        undo("cluster", partial(bootstrap.plan, scope)),
        undo("driver", partial(driver.plan, scope)),
        undo("toolkit", partial(hosts.toolkit, scope)),
    ]
