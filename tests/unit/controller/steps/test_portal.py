import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.services.portal.web import slots
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import drift
from tests.unit.builders import defaults, objects_of

TEAMS = {"vision": {"members": ["ann"], "gpu_mem": 14}}
INGRESS = {"portal_expose": "ingress", "portal_host": "https://GPU.example.org/"}


def made(**settings):
    return {
        drift.title(one): one for one in objects_of("portal", Settings(portal=True, teams=TEAMS, **settings))
    }


def test_outside_the_teams_it_only_reads_and_never_a_secret():
    items = made(home_storage_class="fast").values()
    rules = [
        rule
        for one in items
        if one["metadata"].get("namespace") != "team-vision"
        for rule in one.get("rules", ())
    ]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list", "watch"}
    assert [
        rule.get("resourceNames") for rule in rules if {"secrets", "configmaps"} & {*rule["resources"]}
    ] == [["gpuwright-portal"]]


def test_a_new_member_or_team_does_not_restart_it():
    more = objects_of(
        "portal", Settings(portal=True, teams={**TEAMS, "speech": {"members": "cat", "gpu_mem": 1}})
    )
    assert more[-1] == made()["Deployment/kube-system/gpuwright-portal"]


@pytest.mark.parametrize(
    ("expose", "ports"),
    [("NodePort", [*range(30043, 30048), 30022]), ("load-balancer", [*range(443, 448), 22])],
)
def test_each_slot_has_a_port(expose, ports):
    service = made(portal_expose=expose)["Service/kube-system/gpuwright-portal"]
    assert [port["port"] for port in service["spec"]["ports"]] == ports
    site = defaults(portal_expose=expose)
    assert slots.origin(site, str(slots.origin(site, f"a:{ports[0]}", 0, 3).authority), 3, 0).port == ports[0]


def test_an_ingress_has_a_host_for_each_slot_and_only_ssh_is_a_node_port():
    items = made(**INGRESS)
    hosts = [rule["host"] for rule in items["Ingress/kube-system/gpuwright-portal"]["spec"]["rules"]]
    assert hosts == [slots.origin(defaults(**INGRESS), "gpu.example.org", 0, n).host for n in range(5)]
    assert hosts[:2] == ["gpu.example.org", "w1-gpu.example.org"]
    assert [port["name"] for port in items["Service/kube-system/gpuwright-portal"]["spec"]["ports"]] == [
        "ssh"
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"portal_expose": "Ingress"}, "needs a host name"),
        ({"portal_ssh_port": 30045}, "among the HTTPS ports"),
    ],
)
def test_an_address_that_cannot_work_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        made(**settings)


def test_the_order_of_teams_in_the_inventory_changes_nothing():
    teams = {**TEAMS, "speech": {"members": "cat", "gpu_mem": 1}}
    one, other = (Settings(portal=True, teams=given) for given in (teams, dict(reversed(teams.items()))))
    for step in ("teams", "portal"):
        assert objects_of(step, one) == objects_of(step, other)
