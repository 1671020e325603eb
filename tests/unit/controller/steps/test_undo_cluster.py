import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning import history
from gpuwright.controller.planning.model import DropCapacity, ReleaseNamespace
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps import catalog
from gpuwright.controller.steps.labels import plan as labels
from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import drift, tokens
from gpuwright.shared.kube.actions import ApplyObjects, DeleteObjects, PatchObject
from gpuwright.shared.workspaces import gateway
from tests.unit.builders import actions_of, control_plane, machine, node, objects_of, world

REMOVE, ROLLBACK = Scope(None, False), Scope("run-2", False)
SECRET = gateway.token_secret(defaults_of(Settings()))
GENERATED = tokens.ensure_token(SECRET).secret


def journalled(step, before, run="run-2"):
    return history.cluster_entry(run, catalog.plan_cluster(catalog.named(step), before).changes)


def deleted(planned):
    return {drift.title(item) for one in actions_of(planned, DeleteObjects) for item in one.objects}


@pytest.mark.parametrize("scope", [REMOVE, ROLLBACK])
def test_a_first_rollout_is_deleted_with_its_journal_entry(scope):
    objects = [*objects_of("extender", Settings()), journalled("extender", world(control_plane()))]
    planned = catalog.named("extender").undo_cluster(scope, world(control_plane(), objects=objects))
    assert deleted(planned) == set(map(drift.title, objects))


def test_an_update_is_rolled_back_to_what_was_there():
    former, host = objects_of("extender", Settings(extender_port=12345)), control_plane()
    entry = journalled("extender", world(host, objects=former))
    planned = list(
        catalog.named("extender").undo_cluster(
            ROLLBACK, world(host, objects=[*objects_of("extender", Settings()), entry])
        )
    )
    assert actions_of(planned, ApplyObjects)[0].objects == [former[-1]]
    assert deleted(planned) == {drift.title(entry)}
    assert not any(change.previous_state for change in planned)


def test_the_extender_stays_while_no_scheduler_can_be_unhooked():
    with pytest.raises(InputError, match="cannot be unhooked"):
        list(
            catalog.named("extender").undo_cluster(
                REMOVE, world(machine(), objects=objects_of("extender", Settings()))
            )
        )


def test_the_namespace_is_released_and_never_plainly_deleted():
    objects = [gateway.namespace(defaults_of(Settings())), {**GENERATED, "data": {"token": ""}}]
    planned = list(catalog.named("gateway").undo_cluster(REMOVE, world(machine(), objects=objects)))
    assert deleted(planned) == {drift.title(SECRET)}
    assert len(actions_of(planned, ReleaseNamespace)) == 1


@pytest.mark.parametrize("scope", [REMOVE, ROLLBACK])
@pytest.mark.parametrize(
    "secret", [{**SECRET, "data": {"token": ""}}, {**GENERATED, "data": {"token": "", "tls.key": ""}}]
)
def test_the_operators_own_secret_only_loses_our_labels(scope, secret):
    entry = journalled("gateway", world(machine(), namespaces=["gpuwright"]))
    planned = list(catalog.named("gateway").undo_cluster(scope, world(machine(), objects=[secret, entry])))
    assert deleted(planned) == {drift.title(entry)}
    (patch,) = actions_of(planned, PatchObject)
    assert patch.patch == {"metadata": {"labels": dict.fromkeys(SECRET["metadata"]["labels"])}}


def test_labels_return_to_what_the_first_run_found():
    first = journalled(
        "labels", world(machine(), nodes=[node("gpu1", labels={names.MODEL_LABEL: "own"})]), "run-1"
    )
    second = journalled("labels", world(machine(), nodes=[node("gpu1", labels={names.MODEL_LABEL: "later"})]))
    now = world(machine(), nodes=[node("gpu1", labels=labels.wanted(machine()))], objects=[second, first])
    planned = list(catalog.named("labels").undo_cluster(REMOVE, now))
    restored = actions_of(planned, PatchObject)[0].patch["metadata"]["labels"]
    assert restored == dict.fromkeys(labels.wanted(machine())) | {names.MODEL_LABEL: "own"}
    assert actions_of(planned, DropCapacity)[0].node == "gpu1"


def undone(scope, cluster):
    return [one for step in catalog.undo_steps(scope) for one in catalog.plan_cluster(step, cluster).changes]


def test_a_limit_undoes_its_own_nodes_and_keeps_the_journal():
    hosts = control_plane(), machine(), machine("gpu2")
    nodes = [node(name, labels=labels.wanted(machine())) for name in ("gpu1", "gpu2")]
    objects = [journalled("labels", world(*hosts)), *objects_of("device_plugin", Settings())]
    limited, scope = world(*hosts, selected=["gpu2"], nodes=nodes, objects=objects), Scope(None, True)
    assert [change.summary for change in undone(scope, limited)] == ["restore the Node gpu2"]


@pytest.mark.parametrize(
    ("run", "selected", "cause"), [(None, "cp1", "alone"), ("run-2", "gpu1", "cluster too")]
)
def test_a_limit_that_cannot_work_is_refused(run, selected, cause):
    hosts = control_plane(), machine()
    limited = world(*hosts, selected=[selected], objects=[journalled("labels", world(*hosts))])
    with pytest.raises(InputError, match=cause):
        undone(Scope(run, True), limited)
