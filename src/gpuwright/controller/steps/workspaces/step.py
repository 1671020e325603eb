"""Creates, updates and deletes the workspaces that the inventory declares."""

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.step import RenderInput, Step, StepDoc
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps.workspaces import plan, undo
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.workspaces import planning


def _render(given: RenderInput) -> list[KubeObject]:
    return [item for one in planning.declared(defaults_of(given.settings)) for item in planning.objects(one)]


def _render_note(settings: Settings) -> str:
    if not settings.workspaces:
        return ""
    return "Each Deployment workspace-NAME also needs a claim and a Secret (key 'token') of that name."


WORKSPACES = Step(
    "workspaces",
    plan_cluster=plan.plan,
    undo_cluster=undo.plan,
    render=_render,
    kinds=("NetworkPolicy",),
    render_note=_render_note,
    doc=StepDoc(
        "Keep the declared workspaces",
        touches=[
            "For each workspace, the Deployment `workspace-NAME` with its Service, ConfigMap, token, account "
            "and role",
            "Its home: a claim, and without a storage class a folder on one node",
        ],
        disruption="A running workspace is updated at its next start, unless you allow disruption. One that "
        "you take out of the inventory is deleted.",
        undo="The workspaces are restored or deleted. A home is never deleted.",
    ),
)
