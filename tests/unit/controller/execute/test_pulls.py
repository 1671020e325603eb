"""Which failed pulls are worth waiting for. The messages have the form of the kubelet's and the runtimes'."""

import itertools
import time

import pytest

from gpuwright.controller.execute import rollout
from gpuwright.controller.planning.model import AwaitPods
from gpuwright.controller.verify.model import Failed
from gpuwright.controller.verify.trials import Trials
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube import pods

IMAGE = "registry.test/team/app:1"
URL = "https://registry.test/v2/team/app"
PULL = f'failed to pull and unpack image "{IMAGE}": '
RESOLVE = f'{PULL}failed to resolve reference "{IMAGE}": '
COPY = f"{PULL}failed to copy: httpReadSeeker: failed open: "
DOCKER = "Error response from daemon: "
BACK_OFF = f'Back-off pulling image "{IMAGE}"'

HOPELESS = [
    f"rpc error: code = NotFound desc = {RESOLVE}{IMAGE}: not found",
    f"{RESOLVE}pull access denied, repository does not exist or may require authorization: "
    "authorization failed: no basic auth credentials",
    f"{RESOLVE}failed to authorize: failed to fetch anonymous token: unexpected status: 401 Unauthorized",
    f"{RESOLVE}unexpected status from HEAD request to {URL}/manifests/1: 403 Forbidden",
    f"{PULL}no match for platform in manifest: not found",
    f"{DOCKER}manifest for {IMAGE} not found: manifest unknown: manifest unknown",
    f'{DOCKER}Head "{URL}/manifests/1": unauthorized',
    f"{DOCKER}no matching manifest for linux/arm64/v8 in the manifest list entries",
]
PASSING = [
    f"{PULL}failed to copy: read tcp 10.0.0.2:41394->10.0.0.9:443: read: connection reset by peer",
    f"{COPY}unexpected status code {URL}/manifests/sha256:0: 429 Too Many Requests",
    f"{COPY}unexpected status code {URL}/blobs/sha256:0: 403 Forbidden",
    f"{COPY}content at {URL}/blobs/sha256:0 not found: not found",
    f"{RESOLVE}unexpected status from HEAD request to {URL}/manifests/1: 503 Service Unavailable",
    f'{RESOLVE}failed to do request: Head "{URL}/manifests/1": net/http: TLS handshake timeout',
    f"{DOCKER}toomanyrequests: You have reached your pull rate limit",
    "pull QPS exceeded",
]


@pytest.mark.parametrize("cause", HOPELESS + PASSING)
def test_only_a_missing_or_denied_image_is_a_permanent_failure(cause):
    first = {"reason": "ErrImagePull", "message": cause}
    later = {"reason": "ImagePullBackOff", "message": f"{BACK_OFF}: ErrImagePull: {cause}"}
    assert pods.pull_is_hopeless(first) == pods.pull_is_hopeless(later) == (cause in HOPELESS)


@pytest.mark.parametrize(
    ("waiting", "hopeless"),
    [
        ({"reason": "ErrImageNeverPull"}, True),
        ({"reason": "InvalidImageName"}, True),
        ({"reason": "ImagePullBackOff", "message": BACK_OFF}, False),
        ({"reason": "CreateContainerError", "message": "sh: not found"}, False),
        ({}, False),
    ],
)
def test_other_reasons_to_wait(waiting, hopeless):
    assert pods.pull_is_hopeless(waiting) == hopeless


def test_a_pull_that_fails_again_and_again_is_given_up():
    watch, verdicts = pods.PullWatch(), []
    for _ in range(4):
        for reason in ("ErrImagePull", "ErrImagePull", "ImagePullBackOff"):
            waiting = {"reason": reason, "message": PASSING[0]}
            watch.see({"status": {"initContainerStatuses": [{"state": {"waiting": waiting}}]}})
        verdicts.append(watch.given_up)
    assert verdicts == [False, False, False, True]


class Kubelet:
    """A cluster with one pod, which fails a pull, backs off as before Kubernetes 1.32, and then runs."""

    def __init__(self, cause, polls):
        self.states = itertools.chain(
            [{"waiting": {"reason": "ErrImagePull", "message": cause}}],
            [{"waiting": {"reason": "ImagePullBackOff", "message": BACK_OFF}}] * polls,
            itertools.repeat({"terminated": {"exitCode": 0}}),
        )

    def find(self, *_, **__):
        return self.get()

    def get(self, *query):
        state = next(self.states)
        ready = {"type": "Ready", "status": str("waiting" not in state)}
        containers = [{"state": state, "restartCount": 0}]
        return [
            {
                "metadata": {"name": "app", "namespace": "default"},
                "spec": {"nodeName": "gpu1", "containers": [{"resources": {}}]},
                "status": {"phase": "Pending", "conditions": [ready], "containerStatuses": containers},
            }
        ]

    def run(self, *arguments):
        return type("Output", (), {"out": ""})

    def must(self, *arguments):
        return ""

    create = delete = must


@pytest.fixture
def _instant_sleep(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(slept))


@pytest.mark.usefixtures("_instant_sleep")
def test_a_test_pod_outlasts_a_broken_download():
    def run(cause, polls):
        return Trials(Kubelet(cause, polls), 900, True).run("gpu1", IMAGE, ["true"], 0)

    assert run(PASSING[0], 100).code == 0
    for cause, polls, words in ((HOPELESS[0], 100, "not found"), (PASSING[0], 1000, "did not end in 900 s")):
        with pytest.raises(Failed, match=words) as caught:
            run(cause, polls)
        assert caught.value.layer == "registry"


@pytest.mark.usefixtures("_instant_sleep")
def test_a_rollout_outlasts_a_broken_download():
    workload = {
        "kind": "Deployment",
        "metadata": {"name": "app", "namespace": "default"},
        "spec": {"selector": {"matchLabels": {}}, "template": {"metadata": {}}},
    }
    rollout.wait(Kubelet(PASSING[0], 100), AwaitPods(workload, None), 900)
    assert time.monotonic() > rollout._PATIENCE_SECONDS
    with pytest.raises(GpuwrightError, match="did not become ready"):
        rollout.wait(Kubelet(HOPELESS[0], 100), AwaitPods(workload, None), 900)
