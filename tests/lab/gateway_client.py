"""A Jupyter client that runs in the gateway's pod. It prints its result as JSON.

`METHOD PATH BODY` makes a request. `run KERNEL CODE` runs a cell, and interrupts it if it prints "started".
"""

import asyncio
import json
import os
import sys

from tornado.httpclient import AsyncHTTPClient, HTTPRequest
from tornado.websocket import websocket_connect

API = "127.0.0.1:8888/api"
HEADERS = {"Authorization": f"token {os.environ['EG_AUTH_TOKEN']}"}


async def request(method, path, body=""):
    options = {"method": method, "body": body if method == "POST" else None, "headers": HEADERS}
    answer = await AsyncHTTPClient().fetch(
        f"http://{API}/{path}", request_timeout=240, raise_error=False, **options
    )
    return json.loads(answer.body or "{}")


async def run(kernel, code):
    url = f"ws://{API}/kernels/{kernel}/channels"
    socket = await websocket_connect(HTTPRequest(url, headers=HEADERS, request_timeout=90))
    header = {"msg_id": "cell", "msg_type": "execute_request", "session": "test", "version": "5.3"}
    cell = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    await socket.write_message(json.dumps({**cell, "content": {"code": code, "silent": False}}))
    printed = ""
    while True:
        message = json.loads(await asyncio.wait_for(socket.read_message(), 90))
        content = message["content"]
        if message["parent_header"].get("msg_id") != "cell":
            continue
        if content.get("execution_state") == "idle":
            return printed.strip()
        printed += content.get("text", "") if content.get("name") == "stdout" else ""
        printed += content["ename"] if message["msg_type"] == "error" else ""
        if content.get("text", "").startswith("started"):
            await request("POST", f"kernels/{kernel}/interrupt")


print(json.dumps(asyncio.run(run(*sys.argv[2:]) if sys.argv[1] == "run" else request(*sys.argv[1:]))))
