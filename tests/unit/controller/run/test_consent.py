"""An update of the gateway stops its kernels, so it needs the operator's consent."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.execute.converge import require_consent
from gpuwright.controller.planning import history
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps import catalog
from gpuwright.controller.steps.gateway.step import GATEWAY
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import tokens
from gpuwright.shared.workspaces import gateway
from tests.unit.builders import changes_of, control_plane, machine, notes_of, objects_of, world

CONSENT = {"allow_disruption": True}
OLD = Settings(gateway_image="registry.test/gateway:old")


def kernel(owner="gpuwright-gateway-5d9f-x7k2p", **metadata):
    about = {"name": "kernel-1", "namespace": "gpuwright", **metadata}
    return {"metadata": {**about, "ownerReferences": [{"kind": "Pod", "name": owner}]}}


def running(settings, pods, *machines, more=()):
    secret = {
        **tokens.ensure_token(gateway.token_secret(defaults_of(settings))).secret,
        "data": {"token": ""},
    }
    objects = [secret, *objects_of("gateway", settings), *more]
    found = world(*machines or [machine()], objects=objects, namespaces=["gpuwright"])
    return replace(found, pods=lambda: pods)


@pytest.mark.parametrize("hosts", [[machine()], [control_plane(settings=CONSENT), machine()]])
def test_an_update_waits_while_a_kernel_runs_unless_every_host_consents(hosts):
    planned = list(GATEWAY.plan_cluster(running(OLD, [kernel()], *hosts)))
    assert changes_of(planned) == []
    assert "stops its kernels: gpuwright/kernel-1." in notes_of(planned)[0]


def test_with_consent_the_update_is_made_and_marked():
    found = running(OLD, [kernel()], machine(settings=CONSENT))
    [change] = changes_of(GATEWAY.plan_cluster(found))
    assert change.as_json()["needs_consent"]
    require_consent(SimpleNamespace(inventory=found.inventory), [change])


@pytest.mark.parametrize(
    "pods", [[], [kernel("workspace-ann-5d9f-x7k2p")], [kernel(deletionTimestamp="2026-01-01T00:00:00Z")]]
)
def test_a_gateway_without_kernels_is_updated_at_once(pods):
    [change] = changes_of(GATEWAY.plan_cluster(running(OLD, pods)))
    assert (change.summary, change.consent_reason) == ("update the Jupyter gateway", "")


def test_a_rollback_that_would_stop_kernels_is_refused_without_consent():
    update = [replace(one, step="gateway") for one in changes_of(GATEWAY.plan_cluster(running(OLD, [])))]
    found = running(Settings(), [kernel()], more=[history.cluster_entry("run-1", update)])
    changes = changes_of(catalog.named("gateway").undo_cluster(Scope("run-1", False), found))
    with pytest.raises(InputError, match=r"^cluster: Restarting the gateway .* --allow-disruption"):
        require_consent(SimpleNamespace(inventory=found.inventory), changes)
