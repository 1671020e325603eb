"""The real SDK against a stand-in on loopback for DescribeInstances, StartInstance and StopInstance."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from gpuwright.controller.autoscale import ecs
from gpuwright.controller.config.settings import Settings
from gpuwright.shared.errors import GpuwrightError, InputError

KEY_ID, SECRET = "test-key-id", "test-key-secret"
# By action: the status that it needs, and the one that it leads to.
MOVES = {"StartInstance": ("Stopped", "Starting"), "StopInstance": ("Running", "Stopping")}


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.seen.append(f"{self.path} {self.headers}")
        status, body = self.answer(self.headers["x-acs-action"], dict(parse_qsl(urlsplit(self.path).query)))
        data = json.dumps({"RequestId": "1", **body}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def answer(self, action, query):
        cloud = self.server
        if (
            f"Credential={KEY_ID}," not in self.headers["Authorization"]
            or self.headers["x-acs-version"] != "2014-05-26"
        ):
            return 404, {"Code": "InvalidAccessKeyId.NotFound", "Message": self.headers["Authorization"]}
        if (token := self.headers["x-acs-security-token"]) in cloud.expired:
            return 400, {"Code": "InvalidSecurityToken.Expired", "Message": f"{token} is expired."}
        if cloud.faults.get(action):
            status, code = cloud.faults[action].pop()
            return status, {"Code": code, "Message": "Not now."}
        if action == "DescribeInstances":
            listed = "i-1" in json.loads(query["InstanceIds"]) and query["RegionId"] == "cn-zhangjiakou"
            found = [{"InstanceId": "i-1", "Status": cloud.status, "StoppedMode": cloud.mode}] * listed
            cloud.status = {"Starting": "Running", "Stopping": "Stopped"}.get(cloud.status, cloud.status)
            return 200, {"Instances": {"Instance": found}, "TotalCount": len(found)}
        if cloud.status != MOVES[action][0]:
            return 403, {"Code": "IncorrectInstanceStatus", "Message": "Not in this status."}
        cloud.calls.append((action, query))
        cloud.status = MOVES[action][1]
        cloud.mode = query.get("StoppedMode", "KeepCharging") if cloud.economical else "KeepCharging"
        return 200, {}

    def log_message(self, *_):
        pass


@pytest.fixture
def cloud(monkeypatch):
    for name in ("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "DEBUG", ecs.TOKEN):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(ecs.KEY_ID, KEY_ID)
    monkeypatch.setenv(ecs.KEY_SECRET, SECRET)
    monkeypatch.setattr(ecs, "_PAUSE_SECONDS", 0)
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        vars(server).update(
            status="Running", mode="Not-applicable", economical=True, calls=[], faults={}, seen=[], expired=[]
        )
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


def instance(cloud, name="i-1", **more):
    endpoint = f"http://127.0.0.1:{cloud.server_port}"
    return ecs.Instance(
        Settings(pool_machine_id=name, pool_ecs_region="cn-zhangjiakou", pool_ecs_endpoint=endpoint, **more)
    )


def test_it_stops_without_charge_and_starts_and_each_may_be_repeated(cloud):
    machine = instance(cloud)
    assert [machine.stop(), cloud.status, machine.stop()] == [None, "Stopped", None]
    machine.start()
    machine.start()
    assert cloud.calls == [
        ("StopInstance", {"InstanceId": "i-1", "StoppedMode": "StopCharging"}),
        ("StartInstance", {"InstanceId": "i-1"}),
    ]
    assert SECRET not in "".join(cloud.seen)


def test_a_start_waits_for_a_stop_that_is_under_way_and_outlasts_throttling(cloud):
    cloud.status = "Stopping"
    cloud.faults = {
        "DescribeInstances": [(503, "ServiceUnavailable")],
        "StartInstance": [(400, "Throttling")],
    }
    instance(cloud).start()
    assert cloud.status == "Starting"


def test_an_instance_that_is_still_charged_for_is_reported(cloud):
    cloud.economical = False
    assert instance(cloud).stop() == "ECS still charges for i-1: its stopped mode is KeepCharging"


def test_refusals_name_their_cause_and_no_credential(cloud, monkeypatch):
    cloud.status, cloud.faults = "Stopped", {"StartInstance": [(403, "OperationDenied.NoStock")]}
    with pytest.raises(GpuwrightError, match="NoStock"):
        instance(cloud).start()
    with pytest.raises(GpuwrightError, match="no instance i-2 in cn-zhangjiakou"):
        instance(cloud, "i-2").start()
    monkeypatch.setenv(ecs.KEY_ID, "another-key-id")
    with pytest.raises(GpuwrightError, match="InvalidAccessKeyId") as refusal:
        instance(cloud).start()
    assert "another-key-id" not in str(refusal.value)


def test_without_credentials_no_client_is_made(cloud, monkeypatch):
    monkeypatch.setenv(ecs.KEY_SECRET, " ")
    with pytest.raises(InputError, match=ecs.KEY_SECRET):
        instance(cloud)


def test_a_token_that_is_renewed_in_its_file_is_used_without_a_restart(cloud, monkeypatch, tmp_path):
    def renew(token):
        keys = {"access_key_id": KEY_ID, "access_key_secret": SECRET, "sts_token": token}
        profiles = [{"name": "pools", "mode": "StsToken", **keys}]
        (tmp_path / "config.json").write_text(json.dumps({"current": "pools", "profiles": profiles}))

    monkeypatch.delenv(ecs.KEY_ID)
    renew("first-hour")
    machine = instance(cloud, pool_ecs_credentials=str(tmp_path / "config.json"))
    machine.stop()
    cloud.expired.append("first-hour")
    with pytest.raises(GpuwrightError, match=r"InvalidSecurityToken\.Expired") as refusal:
        machine.start()
    assert "first-hour" not in str(refusal.value)
    renew("second-hour")
    machine.start()
    assert cloud.status == "Starting"
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(GpuwrightError, match=r"config\.json gives no credentials"):
        machine.stop()


def test_an_expired_token_from_the_environment_names_the_setting_that_helps(cloud, monkeypatch):
    monkeypatch.setenv(ecs.TOKEN, "first-hour")
    cloud.expired.append("first-hour")
    with pytest.raises(GpuwrightError, match="gpuwright_pool_ecs_credentials"):
        instance(cloud).stop()
