"""An update of the gateway stops its kernels, so it needs the operator's consent."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from gpuwright.converge import require_consent
from gpuwright.errors import InputError
from gpuwright.objects import gateway
from gpuwright.plan import gateway as gateway_plan
from gpuwright.plan import history, workloads
from gpuwright.plan.undo import Scope, cluster
from gpuwright.settings import Settings
from tests.unit.builders import changes_of, control_plane, machine, notes_of, world

CONSENT = {"allow_disruption": True}
OLD = Settings(gateway_image="registry.test/gateway:old")


def kernel(owner="gpuwright-gateway-5d9f-x7k2p", **metadata):
    about = {"name": "kernel-1", "namespace": "gpuwright", **metadata}
    return {"metadata": {**about, "ownerReferences": [{"kind": "Pod", "name": owner}]}}


def running(settings, pods, *machines, more=()):
    secret = {**workloads.ensure_token(gateway.token_secret(settings)).secret, "data": {"token": ""}}
    objects = [secret, *workloads.objects("gateway", settings), *more]
    found = world(*machines or [machine()], objects=objects, namespaces=["gpuwright"])
    return replace(found, pods=lambda: pods)


@pytest.mark.parametrize("hosts", [[machine()], [control_plane(settings=CONSENT), machine()]])
def test_an_update_waits_while_a_kernel_runs_unless_every_host_consents(hosts):
    planned = list(gateway_plan.plan(running(OLD, [kernel()], *hosts)))
    assert changes_of(planned) == []
    assert "stops its kernels: gpuwright/kernel-1." in notes_of(planned)[0]


def test_with_consent_the_update_is_made_and_marked():
    found = running(OLD, [kernel()], machine(settings=CONSENT))
    [change] = changes_of(gateway_plan.plan(found))
    assert change.as_json()["needs_consent"]
    require_consent(SimpleNamespace(inventory=found.inventory), [change])


@pytest.mark.parametrize(
    "pods", [[], [kernel("workspace-ann-5d9f-x7k2p")], [kernel(deletionTimestamp="2026-01-01T00:00:00Z")]]
)
def test_a_gateway_without_kernels_is_updated_at_once(pods):
    [change] = changes_of(gateway_plan.plan(running(OLD, pods)))
    assert (change.summary, change.harm) == ("update the Jupyter gateway", "")


def test_a_rollback_that_would_stop_kernels_is_refused_without_consent():
    update = [replace(one, step="gateway") for one in changes_of(gateway_plan.plan(running(OLD, [])))]
    found = running(Settings(), [kernel()], more=[history.cluster_entry("run-1", update)])
    changes = changes_of(cluster.gateway(Scope("run-1", False), found))
    with pytest.raises(InputError, match=r"^cluster: Restarting the gateway .* --allow-disruption"):
        require_consent(SimpleNamespace(inventory=found.inventory), changes)
