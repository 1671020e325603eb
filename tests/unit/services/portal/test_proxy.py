"""The way from a browser to a workspace, whose server here tells what it was sent."""

import asyncio

import aiohttp
import pytest
from aiohttp import web

from benchmarks.busy_portal.running import serving
from benchmarks.busy_portal.site import TOKEN
from tests.unit.services.portal.conftest import TEAMS


async def workspace_server(request):
    if request.path == "/login":
        return web.Response(
            status=302, headers={"Set-Cookie": f"session={(await request.post())['password']}; Path=/"}
        )
    if request.headers.get("Upgrade"):
        await (socket := web.WebSocketResponse()).prepare(request)
        async for message in socket:
            await socket.send_bytes(message.data)
        return socket
    said = {
        "path": request.raw_path,
        "headers": dict(request.headers),
        "size": len(await request.content.read()),
    }
    return web.json_response(
        said, headers={"Set-Cookie": "__Host-gpuwright=mine", "Access-Control-Allow-Origin": "*"}
    )


@pytest.fixture(scope="module", autouse=True)
def servers(portal):
    def app():
        (made := web.Application()).router.add_route("*", "/{rest:.*}", workspace_server)
        return made

    with serving(app(), portal.site.address, 8888), serving(app(), portal.site.address, 8080):
        yield


def opened(visitor, name):
    entrance = visitor.get(f"/workspaces/{name}/open").headers["Location"]
    assert [visitor.get(entrance).status_code for _ in "12"] == [200, 403]
    return entrance.partition("/.gpuwright")[0]


def test_the_portal_logs_in_and_no_cookie_passes_either_way(visit):
    ann = visit("ann")
    notes, code = opened(ann, "notes"), opened(ann, "code")
    answer = ann.put(f"{notes}/a%2Fb%20c?x=%26", content=b"x" * 3_000_000)
    assert (answer.json()["path"], answer.json()["size"]) == ("/a%2Fb%20c?x=%26", 3_000_000)
    assert answer.json()["headers"]["Authorization"] == f"token {TOKEN}"
    assert "Cookie" not in answer.json()["headers"]
    assert not {"set-cookie", "access-control-allow-origin"} & answer.headers.keys()
    assert ann.get(code).json()["headers"]["Cookie"] == f"session={TOKEN}"


def test_one_workspace_cannot_act_on_another_and_nobody_else_gets_in(portal, visit):
    ann, bob = visit("ann"), visit("bob")
    notes, code = opened(ann, "notes"), opened(ann, "code")
    assert len({portal.url, notes, code}) == 3
    assert ann.post(code, headers={"Origin": code, "Sec-Fetch-Site": "same-origin"}).status_code == 200
    assert ann.post(code, headers={"Origin": notes}).status_code == 403
    assert ann.get(code, headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert bob.get(notes).status_code == 403
    ann.form("/sign-out")
    assert ann.get(notes).status_code == 403


def test_removing_a_person_ends_their_session_token_and_open_socket(portal, visit):
    leaver = visit("leaver")
    origin = opened(leaver, "last")

    async def main():
        cookies = {"Cookie": "; ".join(f"{name}={value}" for name, value in leaver.cookies.items())}
        async with (
            aiohttp.ClientSession() as http,
            http.ws_connect(origin, headers=cookies, ssl=False) as socket,
        ):
            await socket.send_bytes(b"ping")
            assert await socket.receive_bytes() == b"ping"
            portal.site.configure(teams={**TEAMS, "vision": {"members": ["ann", "bob"], "gpu_mem": 28}})
            assert (await socket.receive(30)).type in (aiohttp.WSMsgType.CLOSE, aiohttp.WSMsgType.CLOSED)

    asyncio.run(main())
    portal.site.configure(teams=TEAMS, portal_admins=["root"])
    while "secret" not in portal.control("invite", user="leaver", seconds=1):
        pass
    assert (leaver.get("/").status_code, leaver.api("GET", "/me").status_code) == (303, 401)
