"""apt: reading its sources and packages, refreshing a single source, and changing packages."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
import time

from gpuwright.host import files
from gpuwright.host.system import Failure, Json, Result, environment, must, run, tail

# Ubuntu's needrestart would otherwise restart other people's services after an installation.
ENVIRONMENT = {"NEEDRESTART_SUSPEND": "1"}
LOCK_SECONDS = 300
# The lock errors of apt and of dpkg. apt-mark prints dpkg's.
_LOCKED = re.compile(r"(?:Could not get lock|dpkg [\w ]+ locked by another).*")
HELPER = "/usr/lib/apt/apt-helper"
# Where Debian and Ubuntu list their own archive.
ARCHIVE_FILES = (
    "/etc/apt/sources.list",
    "/etc/apt/sources.list.d/debian.sources",
    "/etc/apt/sources.list.d/ubuntu.sources",
)


def run_when_free(argv: list[str], timeout: float = 60) -> Result:
    """Run an apt command, and repeat it while another process holds one of apt's locks.

    apt's timers and cloud-init take the locks soon after a boot. DPkg::Lock::Timeout makes apt-get wait
    only for dpkg's lock, and not for the locks on the package lists and the downloads.
    """
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        result = run(argv, timeout=timeout)
        if result.code == 0 or not (locked := _LOCKED.search(result.err)):
            return result
        if time.monotonic() > deadline:
            raise Failure(
                f"apt is still busy after {LOCK_SECONDS} s: {locked.group(0).rstrip('.')}. "
                "Let that process finish, and run this again."
            )
        time.sleep(2)


def packages(names: list[str]) -> Json:
    """Return the version of each named package that is fully installed, and whether it is on hold."""
    listing = run(["dpkg-query", "-W", "-f", "${Package}\t${Version}\t${db:Status-Abbrev}\n", *names]).out
    rows = [line.split("\t") for line in listing.splitlines()]
    return {
        name: {"version": version, "held": state[0] == "h"}
        for name, version, state in rows
        if state[1] == "i"
    }


def source_files() -> list[str]:
    folder = "/etc/apt/sources.list.d"
    return [
        "/etc/apt/sources.list",
        *sorted(glob.glob(f"{folder}/*.list") + glob.glob(f"{folder}/*.sources")),
    ]


def keyrings(source: bytes) -> list[str]:
    """Return the key files that a source file names."""
    return re.findall(r"(?i)signed-by[=:]\s*(/[^\s\],]+)", source.decode(errors="replace"))


def download(request: Json) -> Json:
    """Fetch a small file the way apt would, so that its proxy and credentials apply."""
    with files.scratch() as folder:
        path = os.path.join(folder, "download")
        helper = [HELPER, "-o", "APT::Sandbox::User=root", "download-file"]
        url, options = without_login(request["url"], folder)
        result = run([*helper, *options, url, path], timeout=180)
        if result.code != 0:
            raise Failure(f"cannot download {url}: {tail(result.err, 3)}")
        return {"content": files.encode(files.read(path))}


def without_login(url: str, folder: str) -> tuple[str, list[str]]:
    """Return the URL without its login, and the apt options that read the login from a file in ``folder``.

    This keeps the login off the command line. ``folder`` must be private.
    """
    import urllib.parse

    found = re.fullmatch(r"(\w+://)([^/]*)@([^/]*)(.*)", url)
    if not found:
        return url, []
    scheme, login, host, rest = found.groups()
    user, _, password = (urllib.parse.unquote(part) for part in login.partition(":"))
    if re.search(r"\s", user + password):
        raise Failure(f"the login for {host} contains whitespace, which apt cannot read from a file.")
    path = os.path.join(folder, "auth.conf")
    with open(path, "w", encoding="utf-8") as file:
        file.write(f"machine {scheme}{host} login {user}{' password ' if password else ''}{password}\n")
    return scheme + host + rest, ["-o", f"Dir::Etc::netrc={path}"]


def install(request: Json) -> Json:
    """Install packages as the engines' own steps do. Remove conflicting packages only with ``replacing``."""
    options = ["--yes", "--no-install-recommends", "--allow-downgrades", *request.get("options", ())]
    options += [] if request["replacing"] else ["--no-remove"]
    options += [f"-oDpkg::Options::=--force-{choice}" for choice in ("confdef", "confold")]
    return _change(["install", *options, *request["pins"]])


def purge(request: Json) -> Json:
    return _change(["purge", "--yes", *request["names"]])


def _change(arguments: list[str]) -> Json:
    with environment({**ENVIRONMENT, "DEBIAN_FRONTEND": "noninteractive"}):
        result = run_when_free(["apt-get", *arguments], timeout=7200)
    if result.code != 0:
        raise Failure(f"apt failed:\n{tail(result.text)}")
    return {}


def refresh(request: Json) -> Json:
    """Update the package list of one source file, and check that it offers what is wanted.

    The other sources are skipped, so that an unrelated broken source does not stop the run.
    """
    only = ["-o", f"Dir::Etc::sourcelist={request['source']}", "-o", "Dir::Etc::sourceparts=-"]
    strict = ["-o", "APT::Get::List-Cleanup=0", "-o", "APT::Update::Error-Mode=any"]
    result = run_when_free(["apt-get", "update", "-qq", *only, *strict], timeout=300)
    if result.code != 0:
        raise Failure(
            f"apt cannot use {request['source']}: {tail(result.text, 5)}{signature_advice(result.text)}"
        )
    # These read all sources, so they also fail where ours conflicts with another.
    if not request["packages"]:
        must(["apt-get", "indextargets"])
        return {}
    listing = must(["apt-cache", "madison", *request["packages"]], timeout=120)
    offered = [[field.strip() for field in line.split("|")[:2]] for line in listing.splitlines()]
    require_offered(request, offered)
    return {}


def signature_advice(output: str) -> str:
    """Return advice on a repository signature that apt rejects, or "" for any other error."""
    if "Signature Packet v3" in output:
        return (
            "\nThis repository has an old kind of signature (v3), which Debian rejects from version 13 on. "
            "Repositories of ended Kubernetes releases keep it. Upgrade the cluster, or use Debian 12 or "
            "Ubuntu on this host. To accept such signatures, copy /usr/share/apt/default-sequoia.config to "
            "/etc/crypto-policies/back-ends/apt-sequoia.config, and give signature.v3 a later date there."
        )
    if "EXPKEYSIG" in output or "Expired on" in output:
        return "\nThe repository's key has expired. Use a mirror, or a new bundle, that has the renewed key."
    return ""


def require_offered(request: Json, offered: list[list[str]]) -> None:
    """Raise Failure unless each requested package is offered in the wanted version, which may be a pattern.

    ``offered`` has rows of a name and a version, from apt or from dnf.
    """
    for name, version in request["packages"].items():
        if not any(row[0] == name and fnmatch.fnmatchcase(row[1], version) for row in offered):
            others = ", ".join(row[1] for row in offered if row[0] == name)[:200] or "none"
            raise Failure(f"{request['source']} offers no {name} {version}. Its versions: {others}.")


def offers(request: Json) -> Json:
    """Update the package lists, and return what the sources offer.

    ``versions`` has each version of the packages that match ``patterns`` or ``names``, with its dependencies.
    ``found`` says which ``names`` exist. A broken source may be unrelated, so it is only reported
    in ``trouble``.
    """
    update = run_when_free(["apt-get", "update", "-qq"], timeout=600)
    known = must(["apt-cache", "pkgnames"], timeout=120).split()
    # Ubuntu has thousands of prebuilt modules.
    names = [name for name in known if not name.startswith("linux-")]
    names = sorted({name for pattern in request["patterns"] for name in fnmatch.filter(names, pattern)})
    exact = sorted(set(request["names"]) & set(known))
    versions: Json = {}
    for stanza in run(["apt-cache", "show", *names, *exact], timeout=120).out.split("\n\n"):
        fields = dict(re.findall(r"(?m)^([\w-]+): (.*)", stanza))
        if "Version" in fields:
            needs = re.findall(r"(?:^|,)\s*([a-z0-9][\w.+-]*)", fields.get("Depends", ""))
            versions.setdefault(fields["Package"], {})[fields["Version"]] = needs
    return {
        "versions": versions,
        "found": [name for name in exact if name in versions],
        "trouble": tail(update.err, 3),
    }


def rehearse(request: Json) -> Json:
    """Return the packages that this installation would remove. Raise Failure if it is not possible."""
    allowed = ["--allow-downgrades", "--allow-change-held-packages", "--ignore-hold"]
    command = ["apt-get", "install", "--simulate", "--yes", "--no-install-recommends", *allowed]
    command += request.get("options", ())
    result = run([*command, *request["pins"]], timeout=300)
    if result.code != 0:
        raise Failure(f"apt cannot install {' '.join(request['pins'])}:\n{tail(result.text, 8)}")
    return {"removed": re.findall(r"(?m)^Remv ([^\s:]+)", result.out)}


def hold(request: Json) -> Json:
    command = ["apt-mark", "hold" if request["held"] else "unhold", *request["names"]]
    result = run_when_free(command)
    if result.code != 0:
        raise Failure(f"`{' '.join(command)}` failed: {tail(result.text)}")
    return {}


def check_purge(names: list[str]) -> None:
    must(["dpkg", "--dry-run", "--purge", *names])
    # Before 2.14, nvidia-docker2 owned this file, and dpkg remembers that across upgrades.
    if "/etc/docker/daemon.json" in run(["dpkg-query", "-W", "-f", "${Conffiles}", *names]).out:
        raise Failure(
            "purging nvidia-docker2 would delete /etc/docker/daemon.json. "
            "Run `apt-get remove nvidia-docker2` on the host, then run this command again."
        )
