"""Stops an idle workspace. It has a container of its own, so that users' code never sees its API token."""

import http.client
import json
import os
import signal
import ssl
import sys
import time
from pathlib import Path

from gpuwright.services.guest.activity import IDLE
from gpuwright.shared.guest import ACCOUNT, IDLE_STOP


def run(notes: Path, deployment: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    while True:
        time.sleep(1)
        if not os.path.lexists(notes / IDLE):
            continue
        try:
            _scale_to_zero(deployment)
            print("The workspace is idle, and stops.")
            Path("/dev/termination-log").write_text(IDLE_STOP)
            signal.pause()
        except (OSError, http.client.HTTPException) as error:
            print(f"The workspace is idle, but cannot be stopped: {error}")
            time.sleep(10)


def _scale_to_zero(deployment: str) -> None:
    namespace, token = (Path(ACCOUNT, name).read_text() for name in ("namespace", "token"))
    connection = http.client.HTTPSConnection(
        os.environ["KUBERNETES_SERVICE_HOST"],
        int(os.environ["KUBERNETES_SERVICE_PORT"]),
        timeout=30,
        context=_tls_context(),
    )
    try:
        connection.request(
            "PATCH",
            f"/apis/apps/v1/namespaces/{namespace}/deployments/{deployment}/scale",
            json.dumps({"spec": {"replicas": 0}}),
            {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"},
        )
        if (response := connection.getresponse()).status != 200:
            raise OSError(f"status {response.status}: {response.read(400)!r}")
    finally:
        connection.close()


def _tls_context() -> ssl.SSLContext:
    """Return a TLS context for the API server.

    Python 3.13's default one rejects the CA certificate of an older kubeadm.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(f"{ACCOUNT}/ca.crt")
    return context
