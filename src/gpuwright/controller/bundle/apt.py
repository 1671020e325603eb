"""Resolving and downloading a host's packages with the controller's apt, confined to one folder."""

import base64
import hashlib
import os
import posixpath
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuwright.controller.bundle.needs import PackageNeed, Source
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.distributions.kubeadm.bootstrap import configuration, signing
from gpuwright.controller.execute import signing_keys
from gpuwright.controller.execute.driver_actions import resolve_with
from gpuwright.controller.formats.manifest import File, PackageSet, Repository, Signer
from gpuwright.controller.planning.model import SigningKey
from gpuwright.controller.steps import without_downloads
from gpuwright.controller.steps.toolkit import plan as toolkit
from gpuwright.host import apt
from gpuwright.host.system import Failure, environment, tail
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.redact import redact

Keep = Callable[[Path], File]

_VENDOR_KEY = "/vendor.gpg"
_VENDORS = re.compile("/stable/deb|core:/stable:")
_FOLDERS = (
    "etc/apt/apt.conf.d",
    "etc/apt/preferences.d",
    "etc/apt/trusted.gpg.d",
    "var/lib/apt/lists/partial",
)
_CONFIG = """\
Dir "{root}/";
Dir::State::status "{root}/status";
Dir::Etc::sourceparts "-";
Dir::Cache::archives "{root}/debs";
APT::Architecture "{architecture}";
APT::Architectures {{ "{architecture}"; }};
APT::Sandbox::User "root";
APT::Install-Recommends "false";
Debug::NoLocking "true";
"""


@contextmanager
def resolver(need: PackageNeed, settings: Settings) -> Iterator["Resolver"]:
    if not shutil.which("apt-get"):
        raise InputError(
            "Collecting packages needs apt-get on this machine. Use Debian or Ubuntu. A container works too."
        )
    with tempfile.TemporaryDirectory(prefix="gpuwright-apt-") as folder:
        try:
            yield Resolver(Path(folder), need, settings)
        except (Failure, GpuwrightError) as error:
            host = f"{need.hosts[0]}: "
            raise GpuwrightError(host + redact(str(error)).removeprefix(host)) from None


class Resolver:
    def __init__(self, root: Path, need: PackageNeed, settings: Settings) -> None:
        self._root, self._need, self._settings = root, need, settings
        self._sources: list[Source] = []
        self._update_errors = ""
        self.pins = list(need.pins)
        self._signer: Signer = "kubernetes" if need.kubernetes else "toolkit"
        for folder in (*_FOLDERS, "debs/partial", "var/cache/apt"):
            (root / folder).mkdir(parents=True)
        (root / "status").write_text(need.status)
        (root / "apt.conf").write_text(_CONFIG.format(root=root, architecture=need.architecture))
        for path, content in need.keys.items():
            self._key(path).parent.mkdir(parents=True, exist_ok=True)
            self._key(path).write_bytes(base64.b64decode(content))
        proxy = dict.fromkeys(("http_proxy", "https_proxy"), settings.package_proxy or "")
        self._environment = {**os.environ, **(proxy if settings.package_proxy else {}), "LC_ALL": "C"}
        self._environment["APT_CONFIG"] = str(root / "apt.conf")

    def resolve(self) -> dict[str, int]:
        """Resolve the packages, and return the size of each package file.

        The host's own sources are used for a driver, and otherwise only if the vendor's is not enough.
        """
        order = self._need.order
        own = [] if order else [self._vendor()]
        self._update(own or self._need.sources)
        if order:
            with environment(self._environment):
                self.pins = resolve_with(
                    lambda name, asked: getattr(apt, name)(asked), self._need.hosts[0], "apt", order
                )
        done = self._get("--print-uris")
        if done.returncode and own and not self._update_errors:
            others = [one for one in self._need.sources if not _VENDORS.search(one.url)]
            self._update([*own, *others])
            done = self._get("--print-uris")
        self._check(done, "resolve")
        return {name: int(size) for name, size in re.findall(r"(?m)^'.*' (\S+\.deb) (\d+)", done.stdout)}

    def collect(self, keep: Keep) -> PackageSet:
        """Download the packages, and store them and their indexes with ``keep``.

        Call :meth:`resolve` first.
        """
        self._check(self._get("--download-only"), "download")
        debs = {_sha256(path): path for path in (self._root / "debs").glob("*.deb")}
        needed: set[str] = set()
        repositories = []
        for number, source in enumerate(self._sources, 1):
            indexes, files = self._indexes(number), {}
            for stanza in (one for path in indexes.values() for one in _stanzas(path, debs)):
                if path := debs.pop(stanza["SHA256"], None):
                    files[posixpath.normpath(stanza["Filename"])] = keep(path)
                    needed |= set(re.findall(r"(?:^|[,|])\s*([a-z0-9][\w.+-]*)", _needs_of(stanza)))
            if files:
                repositories.append(self._repository(source, indexes, files, keep))
        if debs:
            raise GpuwrightError(f"no signed index gives a SHA-256 for {next(iter(debs.values())).name}.")
        installed = re.findall(r"(?m)^Package: (\S+)\nStatus: \w+ ok installed", self._need.status)
        order = self._need.order
        return PackageSet(
            system=self._need.system,
            architecture=self._need.architecture,
            pins=self.pins,
            order=order and without_downloads.order_key(order),
            relies_on=sorted(needed.intersection(installed)),
            repositories=repositories,
        )

    def unpack(self) -> Path:
        """Unpack the vendor's one pinned package, without its dependencies, and return the folder."""
        self._update([self._vendor()])
        self._check(self._run("apt-get", "download", "-q", *self.pins), "download")
        [package] = self._root.glob("*.deb")
        self._check(self._run("dpkg-deb", "--extract", str(package), "unpacked"), "unpack")
        return self._root / "unpacked"

    def _repository(
        self, source: Source, indexes: dict[str, Path], debs: dict[str, File], keep: Keep
    ) -> Repository:
        folder = source.suite if source.suite.endswith("/") else f"dists/{source.suite}/"
        key, index = next(iter(indexes.items()))
        stem = index.name.removesuffix(key.replace("/", "_"))
        releases = {name: index.with_name(stem + name) for name in ("InRelease", "Release", "Release.gpg")}
        lists = {
            posixpath.normpath(f"./{folder}{name}"): keep(path)
            for name, path in (releases | indexes).items()
            if path.exists()
        }
        is_vendors = source.signed_by == [_VENDOR_KEY]
        return Repository(
            suite=source.suite,
            components=source.components,
            key=keep(self._key(_VENDOR_KEY)) if is_vendors else None,
            signer=self._signer,
            signed_by=[] if is_vendors else source.signed_by,
            files=lists | debs,
        )

    def _key(self, path: str) -> Path:
        return self._root / path.lstrip("/")

    def _run(self, *command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command,
            env=self._environment,
            cwd=self._root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )

    def _get(self, option: str) -> subprocess.CompletedProcess[str]:
        changing = ["--allow-change-held-packages", "--ignore-hold"] if self._need.order else ["--no-remove"]
        return self._run(
            "apt-get", "install", "-q", "--yes", "--allow-downgrades", *changing, option, *self.pins
        )

    def _check(self, done: subprocess.CompletedProcess[str], doing: str) -> None:
        if done.returncode:
            said = tail(f"{done.stdout}{done.stderr}{self._update_errors}", 10)
            raise GpuwrightError(f"apt cannot {doing} {' '.join(self.pins)}:\n{said}")

    def _vendor(self) -> Source:
        """Return NVIDIA's or Kubernetes' repository, after fetching and checking its key."""
        settings = self._settings
        if version := self._need.kubernetes:
            minor = configuration.minor(version)
            source, key = f"{signing.repository(settings, minor)}/deb/", signing.key(settings, minor, "apt")
        else:
            source = toolkit.apt_url(settings)
            key = SigningKey(f"{settings.toolkit_repository}/gpgkey", settings.toolkit_key_fingerprint)
        self._key(_VENDOR_KEY).write_bytes(signing_keys.fetch(key, self._download, self._need.hosts[0]))
        return Source(url=source, suite="/", components=[], signed_by=[_VENDOR_KEY])

    def _download(self, address: str) -> bytes:
        path = self._root / "download"
        path.unlink(missing_ok=True)
        url, login = apt.without_login(address, str(self._root))
        done = self._run(apt.HELPER, *login, "download-file", url, str(path))
        if done.returncode:
            raise GpuwrightError(f"cannot download {url}: {tail(done.stderr, 3)}")
        return path.read_bytes()

    def _update(self, sources: list[Source]) -> None:
        """Run `apt-get update` on these sources.

        An error is saved for later and not raised, because the other sources may have all the packages.
        """
        self._sources, lines = [], []
        for one in sources:
            for part in [one.model_copy(update={"components": [name]}) for name in one.components] or [one]:
                self._sources += [] if part in self._sources else [part]
        for one in self._sources:
            keys = ",".join(str(self._key(path)) for path in one.signed_by)
            options = f"target=Packages{f' signed-by={keys}' if keys else ''}"
            lines.append(f"deb [{options}] {one.url} {one.suite} {' '.join(one.components)}\n")
        (self._root / "etc/apt/sources.list").write_text("".join(lines))
        self._update_errors = tail(self._run("apt-get", "update", "-qq").stderr, 4)

    def _indexes(self, line: int) -> dict[str, Path]:
        """Return the package lists of one line of sources.list, keyed by their names in the Release file."""
        layout = "$(SOURCESENTRY)|$(METAKEY)|$(FILENAME)"
        rows = [
            row.split("|")
            for row in self._run("apt-get", "indextargets", "--format", layout).stdout.splitlines()
        ]
        return {key: Path(path) for entry, key, path in rows if entry.endswith(f":{line}")}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stanzas(index: Path, wanted: dict[str, Path]) -> Iterator[dict[str, str]]:
    for text in index.read_text(errors="replace").split("\n\n"):
        if (found := re.search(r"(?m)^SHA256: (\w+)", text)) and found[1] in wanted:
            yield dict(re.findall(r"(?m)^([\w-]+): (.*)", text))


def _needs_of(stanza: dict[str, str]) -> str:
    return f"{stanza.get('Pre-Depends', '')},{stanza.get('Depends', '')}"
