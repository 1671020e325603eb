"""From signed repositories on loopback, through a bundle, to a host's apt. It only downloads."""

import base64
import contextlib
import functools
import gzip
import hashlib
import json
import shutil
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpuwright.cli.main import app
from gpuwright.controller.bundle import collect, needs
from gpuwright.controller.bundle.needs import Needs, PackageNeed, Source
from gpuwright.controller.config.inventory.model import Inventory
from gpuwright.controller.execute import deliver
from gpuwright.controller.formats import manifest
from gpuwright.controller.planning.bundle_actions import InstallBundled
from gpuwright.controller.steps.driver.order import Order
from gpuwright.host import apt, bundled, packages
from gpuwright.host.system import Failure
from gpuwright.shared.errors import GpuwrightError, InputError
from tests.bundle.proxy import Proxy
from tests.unit import builders

STATUS = "Package: libc6\nStatus: install ok installed\nVersion: 2\nArchitecture: amd64\n"
HOST_KEY = "/etc/apt/trusted.gpg.d/archive.asc"
DRIVER = Order("580", "open", ["nvidia-dkms"], ["headers"], [], [])


def publish(base, folder, index, gpg, depends):
    entries = []
    for pin, needed in depends.items():
        name, version = pin.split("=")
        (base / f"{name}_{version}.deb").write_text(pin)
        entries.append(
            f"Package: {name}\nVersion: {version}\nArchitecture: amd64\nDepends: {needed}\n"
            f"Filename: ./{name}_{version}.deb\nSize: {len(pin)}\n"
            f"SHA256: {hashlib.sha256(pin.encode()).hexdigest()}\n"
        )
    plain = "\n".join(entries).encode()
    lists = {index: plain, f"{index}.gz": gzip.compress(plain)}
    (folder / index).parent.mkdir(parents=True, exist_ok=True)
    (folder / f"{index}.gz").write_bytes(lists[f"{index}.gz"])
    sums = "".join(
        f" {hashlib.sha256(data).hexdigest()} {len(data)} {name}\n" for name, data in lists.items()
    )
    gpg(
        "--output",
        folder / "InRelease",
        "--clearsign",
        input=f"Date: Mon, 01 Jan 2024 00:00:00 UTC\nSHA256:\n{sums}",
    )


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Serve NVIDIA's flat repository and a distribution's archive. Yield the address, key, fingerprint."""
    root, home = tmp_path_factory.mktemp("served"), tmp_path_factory.mktemp("gpg")

    def gpg(*words, input=""):
        options = ("--homedir", home, "--batch", "--pinentry-mode=loopback", "--passphrase=")
        return subprocess.run(
            ["gpg", *options, *words], input=input, text=True, capture_output=True, check=True
        ).stdout

    try:
        gpg("--quick-generate-key", "test", "ed25519", "sign", "never")
        (root / "gpgkey").write_text(key := gpg("--armor", "--export"))
        flat = root / "stable/deb/amd64"
        flat.mkdir(parents=True)
        publish(flat, flat, "Packages", gpg, {"toolkit=1": "libc6, libseccomp2", "toolkit=2": "libc6"})
        drivers = {f"nvidia-dkms={version}-1": "libc6" for version in ("580.9.1", "580.10.1", "590.1.1")}
        others = {"libseccomp2=1": "libc6", "headers=1": "libc6"}
        publish(root, root / "dists/one", "main/binary-amd64/Packages", gpg, drivers | others)
        fingerprint = gpg("--with-colons", "--list-keys").partition("fpr")[2].split(":")[9]
    finally:
        subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=False)
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=root)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", key, fingerprint
        server.shutdown()


def need_of(served, **want):
    address, key, _ = served
    return PackageNeed(
        hosts=["gpu1"],
        system="ubuntu amd64",
        architecture="amd64",
        status=STATUS,
        sources=[Source(url=f"http://{address}", suite="one", components=["main"], signed_by=[])],
        keys={HOST_KEY: base64.b64encode(key.encode()).decode()},
        **want,
    )


def gather(served, folder, settings=None, **want):
    address, _, fingerprint = served
    given = {"toolkit_repository": f"http://{address}", "toolkit_key_fingerprint": fingerprint}
    host = builders.machine(settings=given | {"bundle": str(folder)} | (settings or {}))
    saved = Needs(own_image=[], images={}, packages=[need_of(served, **want)], uncovered=[]).model_dump_json()
    inventory = Inventory({"gpu1": host.target}, ("gpu1",))
    return host, collect.collect(Needs.model_validate_json(saved), inventory, folder, contextlib.nullcontext)


@pytest.fixture(scope="module")
def collected(served, tmp_path_factory):
    return gather(served, tmp_path_factory.mktemp("bundle"), pins=["toolkit=1"])


@pytest.fixture
def remote(served, tmp_path, monkeypatch):
    """Return a host whose apt uses one folder, trusts the archive's key, and never runs dpkg."""
    for folder in ("etc/apt/trusted.gpg.d", "etc/apt/apt.conf.d", "var/cache/apt/archives/partial"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / HOST_KEY[1:]).write_text(served[1])
    (tmp_path / "status").write_text(STATUS)
    (tmp_path / "apt.conf").write_text(
        f'Dir "{tmp_path}/"; Dir::State::status "{tmp_path}/status"; APT::Architecture "amd64";\n'
        'APT::Get::Download-Only "true"; Debug::NoLocking "true";\n'
    )
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))

    class Remote:
        name, upload, shell = "gpu1", staticmethod(shutil.copy), property(lambda self: self)

        def call(self, operation, request):
            return {"path": str(tmp_path / "upload")} if operation == "inbox" else bundled.install(request)

    return Remote()


def debs(held):
    return [one.name for one in collect.bundled_items(held)]


def test_a_dependency_that_the_host_lacks_comes_along_and_its_apt_accepts_both(collected, remote):
    host, held = collected
    assert debs(held) == ["toolkit_1.deb", "libseccomp2_1.deb"]
    assert held.packages[0].relies_on == ["libc6"]
    deliver.install(remote, host, InstallBundled(held.packages[0], ["toolkit=1"]))


@pytest.mark.parametrize(
    ("victim", "message"), [("toolkit_1.deb", "Hash Sum mismatch"), ("InRelease", "does not trust")]
)
def test_a_file_that_was_swapped_along_with_its_checksum_is_refused_by_the_host(
    collected, remote, tmp_path, victim, message
):
    host, held = collected
    folder = shutil.copytree(host.settings.bundle, tmp_path / "copy")
    host = builders.machine(settings=host.settings.model_dump() | {"bundle": str(folder)})
    path = manifest.load(str(folder)).path(held.packages[0].repositories[0].files[victim])
    path.write_bytes(path.read_bytes().replace(b"2024", b"2023").replace(b"toolkit", b"tookilt"))
    with pytest.raises(Failure, match=message):
        deliver.install(remote, host, InstallBundled(held.packages[0], ["toolkit=1"]))


def test_the_bundles_key_must_be_the_inventorys(collected, remote):
    host, held = collected
    host = builders.machine(settings={"bundle": host.settings.bundle})
    with pytest.raises(InputError, match="where gpuwright_toolkit_key_fingerprint expects"):
        deliver.install(remote, host, InstallBundled(held.packages[0], ["toolkit=1"]))


def test_a_driver_is_chosen_as_a_host_would_choose_it(served, remote, tmp_path):
    host, held = gather(served, tmp_path / "bundle", order=DRIVER)
    assert debs(held) == ["nvidia-dkms_580.10.1-1.deb", "headers_1.deb"]
    deliver.install(remote, host, InstallBundled(held.packages[0], held.packages[0].pins, replacing=True))


def test_collecting_goes_through_the_proxy_and_keeps_no_login(served, tmp_path):
    with Proxy(served[0], site_login="ada:hunter2") as proxy:
        settings = {"toolkit_repository": f"http://ada:hunter2@{served[0]}", "package_proxy": proxy.url}
        _, held = gather(served, tmp_path / "bundle", settings, pins=["toolkit=2"])
    assert debs(held) == ["toolkit_2.deb"]
    assert not [path for path in proxy.seen if "dists" in path]
    assert "hunter2" not in json.dumps(held.model_dump())


def test_a_wrong_key_stops_the_collection(served, tmp_path):
    with pytest.raises(GpuwrightError, match=f"gpu1: .*/gpgkey holds {served[2]}, where"):
        gather(served, tmp_path / "bundle", {"toolkit_key_fingerprint": "A" * 40}, pins=["toolkit=2"])
    assert not (tmp_path / "bundle" / manifest.MANIFEST).exists()


def test_a_host_fetches_a_key_with_no_login_on_a_command_line(served, remote, monkeypatch):
    commands, run = [], apt.run
    monkeypatch.setattr(apt, "run", lambda argv, **rest: commands.append(argv) or run(argv, **rest))
    monkeypatch.setattr(packages, "os_release", lambda: {"ID": "debian"})
    monkeypatch.setattr(packages, "_proxy", {})
    with Proxy(served[0], site_login="ada:hunter#2") as proxy:
        packages.use_proxy(proxy.url)
        reply = packages.operation("download")({"url": f"http://ada:hunter%232@{served[0]}/gpgkey"})
    assert base64.b64decode(reply["content"]).decode() == served[1]
    assert not [word for word in ("hunter", "cret") if word in str(commands)]


def test_a_hosts_sources_are_described_without_logins_and_only_where_their_keys_are_known():
    lines = (
        b"deb [signed-by=/keys/a.gpg] https://ada:hunter2@a.test/debian one main contrib\n"
        b"deb [signed-by=/keys/gone.gpg] https://b.test/ one main\n"
        b"deb file:/srv/debs ./\n"
    )
    facts = bundled.describe_apt({}) | {
        "sources": {"/a.list": base64.b64encode(lines)},
        "keys": {"/keys/a.gpg": ""},
    }
    need = needs._need(builders.machine(), facts, b"deb https://c.test/$(ARCH) /\n", pins=["a=1"])
    assert [one.url for one in need.sources] == ["https://a.test/debian", "https://c.test/$(ARCH)"]
    assert "Package: dpkg\nStatus: install ok installed\nVersion: " in need.status
    assert "dpkg" in bundled.stock({"docker": None, "containerd": None})["packages"]


def test_the_command_lists_from_saved_needs_and_fails_for_what_no_bundle_holds(served, tmp_path, capsys):
    variables = {
        "gpuwright_toolkit_repository": f"http://{served[0]}",
        "gpuwright_toolkit_key_fingerprint": served[2],
    }
    (tmp_path / "hosts.json").write_text(json.dumps({"gpu": {"hosts": {"gpu1": variables}}}))
    wanted = Needs(
        own_image=[],
        images={"a.test/b:1": ["arm64"]},
        packages=[need_of(served, pins=["toolkit=1"])],
        uncovered=["gpu2: dnf"],
    )
    (tmp_path / "needs.json").write_text(wanted.model_dump_json())
    options = ["-i", str(tmp_path / "hosts.json"), "--needs", str(tmp_path / "needs.json")]
    with pytest.raises(InputError, match="gpu2: dnf"):
        app(["bundle", "--list", "--json", *options])
    assert [tuple(one.values()) for one in json.loads(capsys.readouterr().out)["items"]] == [
        ("package", "libseccomp2_1_amd64.deb", "ubuntu amd64", 13),
        ("package", "toolkit_1_amd64.deb", "ubuntu amd64", 9),
        ("image", "a.test/b:1", "arm64", None),
    ]
