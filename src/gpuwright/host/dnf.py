"""dnf and rpm: the counterpart of :mod:`gpuwright.host.apt` for the RHEL family."""

from __future__ import annotations

import glob
import re
from typing import TYPE_CHECKING

from gpuwright.host import apt, files
from gpuwright.host.system import Failure, Json, must, read_text, run, tail

if TYPE_CHECKING:
    import configparser

CONFIG = "/etc/dnf/dnf.conf"
_LOCKS = "/etc/dnf/plugins/versionlock.list"
_NAME_AND_VERSION = "%{name} %{version}-%{release}\n"
# A version lock hides all other versions, even from a query.
_DNF = ["dnf", "--disableplugin=versionlock"]


def _rows(text: str) -> list[list[str]]:
    return [line.split() for line in text.splitlines() if len(line.split()) == 2]


def packages(names: list[str]) -> Json:
    """Return each installed package's version, and whether it is locked. ``names`` may hold patterns."""
    locked = re.findall(r"(?m)^(?:\d+:)?([^#!\s]\S*)-[^-\s]+-[^-\s]+$", read_text(_LOCKS))
    rows = _rows(run(["rpm", "--query", "--all", "--queryformat", _NAME_AND_VERSION, *names]).out)
    return {name: {"version": version, "held": name in locked} for name, version in rows}


def source_files() -> list[str]:
    return sorted(glob.glob("/etc/yum.repos.d/*.repo"))


def _ini(path: str) -> configparser.RawConfigParser:
    import configparser

    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(read_text(path).lstrip("\ufeff"))
    except configparser.Error as error:
        raise Failure(f"{path} cannot be read: {str(error).splitlines()[0]}") from None
    return parser


def _proxies() -> dict[str, str] | None:
    """Return the proxy of dnf.conf with its login, or None to use the environment's proxy."""
    import urllib.parse

    config = _ini(CONFIG)
    proxy, user, password = (
        config.get("main", key, fallback="") for key in ("proxy", "proxy_username", "proxy_password")
    )
    scheme, found, address = proxy.partition("://")
    if not found:
        return None
    if user:
        login = ":".join(urllib.parse.quote(part, safe="") for part in (user, password))
        proxy = f"{scheme}://{login}@{address.rpartition('@')[2]}"
    return {"http": proxy, "https": proxy}


def download(request: Json) -> Json:
    """Fetch a small file through dnf's proxy, using any credentials in the URL."""
    import urllib.parse
    import urllib.request

    login = re.match(r"(\w+://)([^/:]*):([^/]*)@(.*)", request["url"])
    url = login.group(1) + login.group(4) if login else request["url"]
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    if login:
        passwords.add_password(None, url, *map(urllib.parse.unquote, login.group(2, 3)))
    handlers = urllib.request.ProxyHandler(_proxies()), urllib.request.HTTPBasicAuthHandler(passwords)
    try:
        with urllib.request.build_opener(*handlers).open(url, timeout=60) as reply:
            return {"content": files.encode(reply.read(files.MAX_BYTES))}
    except OSError as error:
        raise Failure(f"cannot download {url}: {getattr(error, 'reason', error)}") from None


def refresh(request: Json) -> Json:
    """Update the package list of one source file, and check that it offers what is wanted."""
    source = _ini(request["source"])
    names = [name for name in source.sections() if source.getboolean(name, "enabled", fallback=True)]
    only = [f"--repo={','.join(names)}", "--setopt=*.skip_if_unavailable=False", "--refresh"]
    query = ["repoquery", "--queryformat", _NAME_AND_VERSION, *(request["packages"] or ["nvidia-*"])]
    result = run([*_DNF, "--assumeyes", "--quiet", *only, *query], timeout=600)
    if result.code != 0:
        raise Failure(f"dnf cannot use {request['source']}: {tail(result.text, 5)}")
    apt.require_offered(request, _rows(result.out))
    return {}


def offers(request: Json) -> Json:
    """Return what the sources offer, as :func:`gpuwright.host.apt.offers` does.

    No dependencies are listed, because dnf resolves exact dependencies by itself.
    """
    wanted = [*request["patterns"], *request["names"]]
    query = ["repoquery", "--refresh", "--queryformat", _NAME_AND_VERSION, *wanted]
    versions: Json = {}
    for name, version in _rows(must([*_DNF, "--assumeyes", "--quiet", *query], timeout=600)):
        versions.setdefault(name, {})[version] = []
    known = {one for name in versions for one in (name, *(f"{name}-{version}" for version in versions[name]))}
    # The headers of an old kernel may still be installed when no repository has them any more.
    known |= {name for name in set(request["names"]) - known if run(["rpm", "--query", name]).code == 0}
    return {
        "versions": versions,
        "found": [name for name in request["names"] if name in known],
        "trouble": "",
    }


def rehearse(request: Json) -> Json:
    """Return the packages that this installation would remove. Raise Failure if it is not possible."""
    options = ["--assumeno", "--allowerasing", "--setopt=install_weak_deps=False"]
    result = run([*_DNF, "install", *options, *request["pins"]], timeout=600)
    if "Dependencies resolved." not in result.out:
        raise Failure(f"dnf cannot install {' '.join(request['pins'])}:\n{tail(result.text, 8)}")
    tables = re.findall(r"(?m)^Removing[\w ]*:\n((?: .*\n)+)", result.out)
    return {"removed": re.findall(r"(?m)^ (\S+)", "".join(tables))}


def install(request: Json) -> Json:
    """Install packages, as :func:`gpuwright.host.apt.install` does."""
    options = ["--setopt=install_weak_deps=False", *(["--allowerasing"] if request["replacing"] else [])]
    must(["dnf", "--assumeyes", "install", *options, *request["pins"]], timeout=7200)
    return {}


def purge(request: Json) -> Json:
    must(["dnf", "--assumeyes", "remove", "--noautoremove", *request["names"]], timeout=7200)
    return {}


def hold(request: Json) -> Json:
    must(
        ["dnf", "--assumeyes", "versionlock", "add" if request["held"] else "delete", *request["names"]],
        timeout=600,
    )
    return {}


def check_purge(names: list[str]) -> None:
    must(["rpm", "--erase", "--test", *names])
