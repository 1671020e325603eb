import pytest

from gpuwright import names
from gpuwright.errors import InputError
from gpuwright.objects import gateway
from gpuwright.plan import drift, history, labels, steps, workloads
from gpuwright.plan.model import ApplyObjects, DeleteObjects, DropCapacity, PatchObject, ReleaseNamespace
from gpuwright.plan.undo import Scope, cluster
from gpuwright.settings import Settings
from tests.unit.builders import actions_of, control_plane, machine, node, world

REMOVE, ROLLBACK = Scope(None, False), Scope("run-2", False)
SECRET = gateway.token_secret(Settings())
GENERATED = workloads.ensure_token(SECRET).secret


def journalled(step, before, run="run-2"):
    return history.cluster_entry(run, steps.plan_cluster(steps.STEPS[step], before).changes)


def deleted(planned):
    return {drift.title(item) for one in actions_of(planned, DeleteObjects) for item in one.objects}


@pytest.mark.parametrize("scope", [REMOVE, ROLLBACK])
def test_a_first_rollout_is_deleted_with_its_journal_entry(scope):
    objects = [*workloads.objects("extender", Settings()), journalled("extender", world(control_plane()))]
    planned = cluster.extender(scope, world(control_plane(), objects=objects))
    assert deleted(planned) == set(map(drift.title, objects))


def test_an_update_is_rolled_back_to_what_was_there():
    former, host = workloads.objects("extender", Settings(extender_port=12345)), control_plane()
    entry = journalled("extender", world(host, objects=former))
    planned = list(
        cluster.extender(ROLLBACK, world(host, objects=[*workloads.objects("extender", Settings()), entry]))
    )
    assert actions_of(planned, ApplyObjects)[0].objects == [former[-1]]
    assert deleted(planned) == {drift.title(entry)}
    assert not any(change.found for change in planned)


def test_the_extender_stays_while_no_scheduler_can_be_unhooked():
    with pytest.raises(InputError, match="cannot be unhooked"):
        list(cluster.extender(REMOVE, world(machine(), objects=workloads.objects("extender", Settings()))))


def test_the_namespace_is_released_and_never_plainly_deleted():
    objects = [gateway.namespace(Settings()), {**GENERATED, "data": {"token": ""}}]
    planned = list(cluster.gateway(REMOVE, world(machine(), objects=objects)))
    assert deleted(planned) == {drift.title(SECRET)}
    assert len(actions_of(planned, ReleaseNamespace)) == 1


@pytest.mark.parametrize("scope", [REMOVE, ROLLBACK])
@pytest.mark.parametrize(
    "secret", [{**SECRET, "data": {"token": ""}}, {**GENERATED, "data": {"token": "", "tls.key": ""}}]
)
def test_the_operators_own_secret_only_loses_our_labels(scope, secret):
    entry = journalled("gateway", world(machine(), namespaces=["gpuwright"]))
    planned = list(cluster.gateway(scope, world(machine(), objects=[secret, entry])))
    assert deleted(planned) == {drift.title(entry)}
    (patch,) = actions_of(planned, PatchObject)
    assert patch.patch == {"metadata": {"labels": dict.fromkeys(SECRET["metadata"]["labels"])}}


def test_labels_return_to_what_the_first_run_found():
    first = journalled(
        "labels", world(machine(), nodes=[node("gpu1", labels={names.MODEL_LABEL: "own"})]), "run-1"
    )
    second = journalled("labels", world(machine(), nodes=[node("gpu1", labels={names.MODEL_LABEL: "later"})]))
    now = world(machine(), nodes=[node("gpu1", labels=labels.wanted(machine()))], objects=[second, first])
    planned = list(cluster.labels(REMOVE, now))
    restored = actions_of(planned, PatchObject)[0].patch["metadata"]["labels"]
    assert restored == dict.fromkeys(labels.wanted(machine())) | {names.MODEL_LABEL: "own"}
    assert actions_of(planned, DropCapacity)[0].node == "gpu1"


def test_a_limit_undoes_its_own_nodes_and_keeps_the_journal():
    hosts = control_plane(), machine(), machine("gpu2")
    nodes = [node(name, labels=labels.wanted(machine())) for name in ("gpu1", "gpu2")]
    objects = [journalled("labels", world(*hosts)), *workloads.objects("device_plugin", Settings())]
    limited, scope = world(*hosts, selected=["gpu2"], nodes=nodes, objects=objects), Scope(None, True)
    parts = (cluster.gateway, cluster.scheduler, cluster.extender, cluster.device_plugin, cluster.labels)
    assert [change.summary for part in parts for change in part(scope, limited)] == ["restore the Node gpu2"]


@pytest.mark.parametrize(
    ("run", "selected", "cause"), [(None, "cp1", "alone"), ("run-2", "gpu1", "cluster too")]
)
def test_a_limit_that_cannot_work_is_refused(run, selected, cause):
    hosts = control_plane(), machine()
    limited = world(*hosts, selected=[selected], objects=[journalled("labels", world(*hosts))])
    with pytest.raises(InputError, match=cause):
        list(cluster.gateway(Scope(run, True), limited))
