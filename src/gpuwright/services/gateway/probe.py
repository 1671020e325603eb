"""Use the gateway as a notebook would: start a kernel, run some code in it, and stop it.

It runs in the gateway's pod, so the token never leaves the cluster. Arguments: the gateway's host and port,
the kernel's name, the code, and a time limit. The last line that it prints is a JSON report.
"""

from __future__ import annotations

import asyncio
import json
import os
import sys
import time
import uuid
from typing import Any

from tornado.httpclient import AsyncHTTPClient, HTTPClientError, HTTPRequest
from tornado.websocket import websocket_connect


async def execute(url: str, headers: dict[str, str], code: str) -> str:
    socket = await websocket_connect(HTTPRequest(url, headers=headers, request_timeout=90))
    header = {
        "msg_id": uuid.uuid4().hex,
        "msg_type": "execute_request",
        "session": "verify",
        "version": "5.3",
    }
    content = {"code": code, "silent": False, "allow_stdin": False}
    request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell", "content": content}
    await socket.write_message(json.dumps(request))
    printed = ""
    while (raw := await socket.read_message()) is not None:
        message = json.loads(raw)
        if message["parent_header"].get("msg_id") != header["msg_id"]:
            continue
        if message["msg_type"] == "error":
            raise RuntimeError(f"{message['content']['ename']}: {message['content']['evalue']}")
        if message["msg_type"] == "stream" and message["content"]["name"] == "stdout":
            printed += message["content"]["text"]
        if message["content"].get("execution_state") == "idle":
            socket.close()
            return printed
    raise RuntimeError("the gateway closed the kernel's connection")


async def status_without_token(http: AsyncHTTPClient, url: str) -> int:
    """Ask until the name resolves and the Service answers, since both lag behind a pod that is ready."""
    deadline = time.monotonic() + 30
    while True:
        try:
            return int((await http.fetch(url, raise_error=False)).code)
        except (OSError, HTTPClientError) as error:
            if time.monotonic() > deadline:
                raise RuntimeError(f"{url} cannot be reached from the gateway's pod: {error}") from None
            await asyncio.sleep(1)


async def probe(report: dict[str, Any], address: str, kernel: str, code: str, seconds: str) -> None:
    http, url = AsyncHTTPClient(), f"http://{address}/api/kernels"
    headers = {"Authorization": f"token {os.environ['EG_AUTH_TOKEN']}"}
    anonymous = await status_without_token(http, url)
    if anonymous != 401:
        raise RuntimeError(f"a request without the token got status {anonymous}, not 401")
    env = {"KERNEL_USERNAME": "verify"}
    body = json.dumps({"name": kernel, "env": env})
    started = await http.fetch(
        url, method="POST", body=body, headers=headers, request_timeout=int(seconds) + 30, raise_error=False
    )
    if started.code != 201:
        raise RuntimeError(f"starting a kernel gave status {started.code}: {started.body.decode()[:400]}")
    kernel_id = report["id"] = json.loads(started.body)["id"]
    try:
        channels = f"ws://{address}/api/kernels/{kernel_id}/channels"
        report["printed"] = await asyncio.wait_for(execute(channels, headers, code), 120)
    finally:
        await http.fetch(f"{url}/{kernel_id}", method="DELETE", headers=headers, request_timeout=60)


if __name__ == "__main__":
    outcome: dict[str, Any] = {}
    try:
        asyncio.run(probe(outcome, *sys.argv[1:]))
    except Exception as error:
        outcome["error"] = str(error) or repr(error)
    print(json.dumps(outcome))
