"""Who gets in, tried on every route of the table. The real portal runs against a made-up cluster."""

import re
import sqlite3
from contextlib import closing

import pytest

from benchmarks.busy_portal.running import running
from benchmarks.busy_portal.site import TOKEN, Site
from gpuwright.services.portal.web.apps import ROUTES
from gpuwright.services.portal.web.routing import MAX_BODY_BYTES, Attempts
from gpuwright.shared.guest import hostkey
from tests.unit.services.portal.conftest import SCRIPT, TEAMS, Visitor

# These lists are written out, so that a change of a route's access in the table fails a test.
PUBLIC = r"/api/v1/(openapi\.json|invitations)|/sign-in.*|/invitations/.*|/static/.*"
FOR_ADMINS = r"/admin/.*|/api/v1/(gpus|events)"
ADMINS_TOO = {"get_workspace", "stop_workspace", "get_job", "cancel_job"}
GUARDED = [route for route in ROUTES if not re.fullmatch(PUBLIC, route.path)]
OWNED = [route for route in GUARDED if re.search("{workspace}|{job}", route.path)]


def path_of(route):
    return route.path.format(workspace="notes", job="job-ann-1", id=999)


def send(visitor, route, **options):
    if route.is_api:
        return visitor.api(route.method, path_of(route).removeprefix("/api/v1"))
    return visitor.form(path_of(route), **options) if route.method == "POST" else visitor.get(path_of(route))


def refuses_sign_in(answer):
    return answer.status_code == 401 or answer.headers.get("Location", "").startswith("/sign-in")


def changes(portal):
    return [
        one for one in portal.site.requests if not one.startswith("GET") and "gpuwright-portal" not in one
    ]


def test_every_route_refuses_a_stranger(portal, visit):
    stranger, before = visit(), changes(portal)
    assert len(GUARDED) > 45
    assert [route.path for route in GUARDED if not refuses_sign_in(send(stranger, route))] == []
    assert changes(portal) == before


@pytest.mark.parametrize("user", ["cat", "bob", "root"])
def test_a_workspace_or_job_is_only_for_its_owner(portal, visit, user):
    other, before = visit(user), changes(portal)
    for route in OWNED:
        is_for_admins = re.fullmatch(FOR_ADMINS, route.path)
        if user != "root" or not (is_for_admins or route.handler.__name__ in ADMINS_TOO):
            assert send(other, route).status_code == (403 if is_for_admins else 404), route.path
    assert changes(portal) == before


def test_the_owner_and_the_admin_get_in_where_others_do_not(portal, visit):
    ann, root = visit("ann"), visit("root")
    for route in (one for one in GUARDED if one.path != "/sign-out"):
        is_for_admins = re.fullmatch(FOR_ADMINS, route.path)
        status = send(root if is_for_admins else ann, route).status_code
        # The made-up cluster takes no change, and most forms are empty.
        assert status in ((200, 303) if route.method == "GET" else (200, 400, 503)), route.path
        assert not is_for_admins or send(ann, route).status_code == 403


def test_no_form_works_without_its_token_or_from_a_workspaces_origin(portal, visit):
    root = visit("root")
    for route in (one for one in GUARDED if one.method == "POST" and not one.is_api):
        who = root if route.path.startswith("/admin") else visit("ann") if route in OWNED else root
        assert send(who, route, csrf="wrong").status_code == 403, route.path
        for header in (
            {"Origin": f"https://127.0.0.1:{portal.ports.web + 1}"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            assert send(who, route, headers=header).status_code == 403, route.path
    assert root.get("/api/v1/me").status_code == 401


def test_a_workspaces_token_runs_only_jobs_and_only_in_its_own_home(portal, visit):
    inside = visit()
    inside.base_url, inside.token = f"http://127.0.0.1:{portal.ports.inside}", f"shell:{TOKEN}"
    served = {route.path for route in GUARDED if route.is_api and send(inside, route).status_code != 404}
    assert {path.split("/")[3] for path in served} == {"jobs", "queue"}
    for keys in ({"workspace": "notes"}, {"user": "bob"}, {"home": 0, "team": "speech"}):
        assert inside.api("POST", "/jobs", json={"command": ["true"], **keys}).status_code == 400
    assert inside.api("GET", "/jobs/job-odd-1").status_code == 404
    inside.token = "shell:guess"
    assert inside.api("GET", "/jobs").status_code == 401
    inside.base_url, inside.token = portal.url, f"shell:{TOKEN}"
    assert inside.api("GET", "/jobs").status_code == 401


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"root": True}, "You cannot set `root`"),
        ({"expose": "NodePort"}, "You cannot set `expose`"),
        ({"user": "bob"}, "only for yourself"),
        ({"team": "speech"}, "not in the team speech"),
        ({"profile": "huge"}, "no profile huge"),
        ({"gpu_mem": [1]}, "gpu_mem: expected a number of GiB"),
        ({"profile": "ssh", "env": "{"}, "env: expected a mapping"),
        ({"name": "../x"}, "cannot be a workspace's name"),
        ({"name": 5}, "must be text"),
    ],
)
def test_a_request_beyond_a_researchers_rights_is_refused_with_the_cause(visit, keys, message):
    answer = visit("ann").api("POST", "/workspaces", json={"name": "new", "kind": "ssh", **keys})
    assert (answer.status_code, message in answer.json()["error"]) == (400, True), answer.text


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"[" * 100_000, 400), (b"\xff", 400), (b"[]", 400), (b" " * (MAX_BODY_BYTES + 1), 413)],
    ids=range(4),
)
def test_a_bad_body_is_refused(visit, body, status):
    assert visit("ann").api("POST", "/jobs", content=body).status_code == status


def test_peoples_text_stays_text_and_no_page_names_another_site(visit):
    odd, root = visit(SCRIPT), visit("root")
    odd.form("/account/keys", key=f"{hostkey.public('a')} {SCRIPT}")
    odd.form("/account/tokens", label=SCRIPT)
    pages = [odd.get(path).text for path in ("/", "/jobs", "/jobs/job-odd-1", "/account", "/workspaces/odd")]
    pages += [
        root.get(f"/admin/{path}").text for path in ("gpus", "work", "usage", "log", "workspaces/odd/stop")
    ]
    pages += [root.get("/queue").text, odd.form("/new-job", command="x", time=f'">{SCRIPT}').text]
    for text in pages:
        assert "&lt;script&gt;" in text
        assert SCRIPT not in text
        assert not re.search(r'(src|href|action)="(https?:)?//', text)


def test_a_researcher_sees_no_name_of_another_team_and_only_their_own_usage(visit):
    cat = visit("cat")
    assert (
        "job-ann"
        not in cat.get("/queue").text + cat.api("GET", "/queue").text + cat.api("GET", "/jobs?all").text
    )
    assert [row["user"] for row in cat.api("GET", "/usage").json()["rows"]] == ["cat"]
    assert cat.api("GET", "/usage?user=ann").status_code == 400
    assert "ann" not in cat.get("/usage.csv?all&by=user").text


def test_an_invitation_works_once_and_looking_at_it_does_not_use_it_up(portal, visit):
    link, first = portal.invitation("bob"), visit()
    assert [first.get(link).status_code, first.post(link).status_code, visit().post(link).status_code] == [
        200,
        303,
        403,
    ]
    assert "in no team" in portal.control("invite", user="nobody", seconds=60)["error"]
    with closing(sqlite3.connect(portal.folder / "portal.db")) as db:
        assert "gpw_" not in "".join(db.iterdump())


@pytest.mark.parametrize(("asked", "given"), [("/jobs", "/jobs"), ("//evil.example", "/"), ("/\\evil", "/")])
def test_signing_in_with_a_token_leads_only_to_our_pages_and_ends_with_the_token(visit, asked, given):
    bob, phone = visit("bob"), visit()
    assert phone.post("/sign-in", data={"token": bob.token, "next": asked}).headers["Location"] == given
    assert phone.get("/jobs").status_code == 200
    bob.api("DELETE", "/tokens/current")
    assert refuses_sign_in(phone.get("/jobs"))


def test_guessing_is_stopped_but_not_those_who_are_signed_in_even_after_a_restart(tmp_path):
    site = Site(tmp_path, nodes=1, cards=1, teams=TEAMS)
    with running(site, tmp_path) as first:
        ann, link, keys = Visitor(first, "ann"), first.invitation("bob"), first.control("check")
        statuses = [ann.post("/sign-in", data={"token": n}).status_code for n in range(Attempts.MOST + 1)]
        assert statuses == [403] * Attempts.MOST + [429]
        assert (ann.post(link).status_code, ann.get("/").status_code) == (429, 200)
    with running(site, tmp_path, first.ports) as second, closing(ann):
        assert (ann.get("/").status_code, ann.api("GET", "/me").json()["name"]) == (200, "ann")
        assert second.control("check") == keys


def test_the_description_has_every_route_of_the_api_and_no_loose_reference(visit):
    answer = visit().api("GET", "/openapi.json")
    described = answer.json()
    listed = {
        (method.upper(), path)
        for path, own in described["paths"].items()
        for method in own
        if own[method]["summary"]
    }
    assert listed == {(route.method, route.path) for route in ROUTES if route.is_api}
    references = set(re.findall(r'"\$ref": "([^"]+)"', answer.text))
    assert references <= {f"#/components/schemas/{name}" for name in described["components"]["schemas"]}
