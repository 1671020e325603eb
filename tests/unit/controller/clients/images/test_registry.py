import json
import os
import socket

import pytest

from gpuwright.controller.clients.images import build_image, image_exists, push_image
from gpuwright.controller.clients.images.credentials import Login, find_login
from gpuwright.controller.formats.oci.model import digest_of
from gpuwright.controller.formats.oci.reference import Reference
from gpuwright.shared.errors import GpuwrightError, InputError
from tests.unit.controller.clients.images.fake_registry import AUTH, BASE_LAYER, FakeRegistry

DIGEST = digest_of(b"")


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


@pytest.mark.parametrize(
    ("text", "full", "endpoint"),
    [
        ("python", "docker.io/library/python:latest", "registry-1.docker.io"),
        ("team/app:1", "docker.io/team/app:1", "registry-1.docker.io"),
        ("index.docker.io/python:3", "docker.io/library/python:3", "registry-1.docker.io"),
        ("localhost/a", "localhost/a:latest", "localhost"),
        ("[::1]:5000/a/b:c", "[::1]:5000/a/b:c", "[::1]:5000"),
        (f"r.example/a:1@{DIGEST}", f"r.example/a:1@{DIGEST}", "r.example"),
    ],
)
def test_docker_naming_rules(text, full, endpoint):
    reference = Reference.parse(text, "setting")
    assert (str(reference), reference.endpoint) == (full, endpoint)


@pytest.mark.parametrize(
    "text", ["", "Python", "https://r.example/a", "ada:hunter2@r.example/a", "a@sha256:1"]
)
def test_a_bad_reference_names_the_setting(text):
    with pytest.raises(InputError, match=r"^setting does not give") as caught:
        Reference.parse(text, "setting")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("scheme", "entry"),
    [("Basic", {"auth": AUTH}), ("Bearer", {"auth": AUTH}), ("Bearer", {"identitytoken": "hunter2"})],
)
def test_pushes_with_a_login(registry, images, docker_config, scheme, entry):
    registry.auth = scheme
    reference = f"{registry.address}/team/gpuwright:1"
    with pytest.raises(GpuwrightError, match=f"docker login {registry.address}.*gpuwright_image_registry"):
        push_image([images["amd64"]], reference)
    docker_config.write_text(json.dumps({"auths": {f"http://{registry.address}/v2/": entry}}))
    assert not image_exists(reference, ["amd64"])
    push_image(list(images.values()), reference)
    assert image_exists(reference, ["amd64", "arm64"])
    for image in images.values():
        assert f"/v2/team/gpuwright/manifests/{image.manifest.digest}" in registry.content
        for blob in (image.config, *image.layers):
            assert len(registry.content[f"/v2/team/gpuwright/blobs/{blob.digest}"]) == blob.size


def test_a_later_push_adds_its_architecture_and_sends_only_new_blobs(registry, images):
    reference = f"{registry.address}/gpuwright:1"
    push_image([images["amd64"]], reference)
    assert not image_exists(reference, ["amd64", "arm64"])
    registry.requests.clear()
    push_image([images["arm64"]], reference)
    assert [method for method, *_ in registry.requests].count("POST") == 2
    assert image_exists(reference, ["amd64", "arm64"])


def test_a_credential_helper_outranks_the_file(docker_config, tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-vault"
    helper.write_text("""#!/bin/sh\nprintf '{"Username": "%s", "Secret": "%s"}' "$1" "$(cat)"\n""")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    auths = {"docker.io": {"auth": AUTH}, "r.example": {"auth": AUTH}}
    docker_config.write_text(
        json.dumps({"credsStore": "vault", "credHelpers": {"r.example": "gone"}, "auths": auths})
    )
    assert find_login("docker.io") == Login("get", "https://index.docker.io/v1/")
    assert find_login("r.example") == Login("ada", "hunter2")


def test_a_broken_docker_configuration_is_named(docker_config):
    docker_config.write_text('{"auths": hunter2}')
    with pytest.raises(GpuwrightError, match=r"config\.json: not a valid") as caught:
        find_login("r.example")
    assert "hunter2" not in str(caught.value)


def test_a_redirect_gets_no_login_and_loopback_no_proxy(
    registry, docker_config, warm_cache, monkeypatch, closed_port
):
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{closed_port}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    docker_config.write_text(json.dumps({"auths": {registry.address: {"auth": AUTH}}}))
    with FakeRegistry() as storage:
        storage.content = registry.content
        registry.auth, registry.redirect_blobs_to = "Bearer", f"http://{storage.address}"
        build_image(registry.add_base(), "amd64", cache=warm_cache)
    assert {authorization for *_, authorization in storage.requests} == {None}


@pytest.mark.parametrize("part", ["layer", "manifest"])
def test_content_is_checked_against_its_digest(registry, tmp_path, part):
    base = registry.add_base()
    for path in registry.content:
        if path.endswith(digest_of(BASE_LAYER)) if part == "layer" else "/manifests/sha256" in path:
            registry.content[path] = registry.content[path][:-1] + b"x"
    with pytest.raises(GpuwrightError, match="does not match its digest"):
        build_image(base, "amd64", cache=tmp_path)
    assert not [*tmp_path.glob("draft-*"), *tmp_path.rglob(digest_of(BASE_LAYER)[7:])]


@pytest.mark.parametrize(
    ("reply", "message"), [(None, "no such image"), (b"<html>", "not a Docker or OCI image")]
)
def test_a_missing_or_strange_base(registry, reply, message):
    registry.content = {"/v2/python/manifests/3": reply} if reply else {}
    with pytest.raises(GpuwrightError, match=f"{message}.*gpuwright_base_image"):
        build_image(f"{registry.address}/python:3", "amd64")


def test_an_unreachable_registry_is_not_a_missing_image(closed_port):
    with pytest.raises(
        GpuwrightError, match=f"cannot reach 127.0.0.1:{closed_port}.*gpuwright_image_registry"
    ):
        image_exists(f"127.0.0.1:{closed_port}/gpuwright:1", ["amd64"])


@pytest.mark.parametrize("status", [403, 429, 500])
def test_a_failure_gives_the_registrys_own_reason(registry, status):
    registry.failure = status, b'{"errors": [{"code": "DENIED", "message": "not on the\\u001b allow list"}]}'
    with pytest.raises(GpuwrightError, match=r"it says: 'not on the\\x1b allow list'"):
        build_image(f"{registry.address}/python:3", "amd64")


@pytest.mark.parametrize("body", [b"", b"<html>", b"[]", b'{"errors": [1]}', b"[" * 100_000], ids=len)
def test_a_refusal_without_a_reason_still_says_what_to_do(registry, body):
    registry.failure = 403, body
    with pytest.raises(GpuwrightError, match=r"or has no such repository\. If it needs a login, run"):
        build_image(f"{registry.address}/python:3", "amd64")
