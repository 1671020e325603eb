"""The hosts' root filesystem, and the programs that the lab borrows from it."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from gpuwright.lab.build.cache import Cache
from gpuwright.lab.system import DATA, run
from gpuwright.shared.errors import GpuwrightError

SUITE = "trixie"
# The archive, security and release keys of Debian 13.
SUITE_KEYS = (
    "04B54C3CDCA79751B16BC6B5225629DF75B188BD",
    "5E04A1E3223A19A20706E20F9904613D4CCE68C6",
    "41587F7DB8C774BCCF131416762F67A0B2C39DE4",
)
KEYRING = "usr/share/keyrings/debian-archive-keyring.gpg"
# These would act on the shared kernel, wait for hardware, or start services that hosts do not need.
MASKED_UNITS = (
    *(f"systemd-{name}.service" for name in ("sysctl", "binfmt", "modules-load", "pstore", "random-seed")),
    *(f"{name}.service" for name in ("console-getty", "getty@", "getty-static", "e2scrub_reap")),
    *(f"{name}.timer" for name in ("apt-daily", "apt-daily-upgrade", "fstrim", "e2scrub_all")),
    *(f"sys-kernel-{name}.mount" for name in ("debug", "tracing", "config")),
    "dev-hugepages.mount",
    "sys-fs-fuse-connections.mount",
    "proc-sys-fs-binfmt_misc.automount",
    "etcd.service",
    "docker-registry.service",
)


def rootfs(cache: Cache) -> Path:
    """Return a Debian root filesystem with no apt source, machine ID or SSH host keys."""
    packages = (DATA / "host-packages.txt").read_text().split()

    def build(root: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch).chmod(0o755)
            _mmdebstrap(root, "apt", packages, f"--keyring={_keyring(Path(scratch))}")
        for pattern in ("ssh/ssh_host_*", "apt/sources.list", "apt/sources.list.d/*", "apt/apt.conf.d/99mm*"):
            for path in (root / "etc").glob(pattern):
                path.unlink()
        (root / "var/lib/dbus/machine-id").unlink(missing_ok=True)
        for name in ("machine-id", "resolv.conf"):
            (root / "etc" / name).unlink(missing_ok=True)
            (root / "etc" / name).touch()
        for unit in MASKED_UNITS:
            (root / "etc/systemd/system" / unit).symlink_to("/dev/null")

    return cache.get("debian", (SUITE, packages, MASKED_UNITS), build)


def download(cache: Cache, suite: str, name: str) -> Path:
    """Fetch one package file of any Debian suite, with this machine's apt and its Debian mirror.

    The keys in the hosts' root filesystem verify it. This machine's package lists stay as they are.
    """
    keyring = rootfs(cache) / KEYRING

    def build(directory: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "lists/partial").mkdir(parents=True)
            Path(scratch, "status").touch()
            keys = shutil.copy(keyring, scratch)
            Path(scratch, "sources.list").write_text(f"deb [signed-by={keys}] {_mirror()} {suite} main\n")
            settings = {
                "Dir::Etc::sourcelist": f"{scratch}/sources.list",
                "Dir::Etc::sourceparts": "-",
                "Dir::State::lists": f"{scratch}/lists",
                "Dir::State::status": f"{scratch}/status",
                "Dir::Cache": scratch,
                "APT::Sandbox::User": "root",
            }
            apt = ("apt-get", *(f"-o{key}={value}" for key, value in settings.items()))
            run(*apt, "update", "--error-on=any")
            run(*apt, "download", name, cwd=directory)

    return next(cache.get(f"{name}-{suite}", (), build).glob("*.deb"))


def _mirror() -> str:
    listed = run("apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)").stdout.split()
    for address in listed:
        if address.endswith("/debian/"):
            return address
    raise GpuwrightError("This needs a Debian mirror among this machine's apt sources. Run it on Debian.")


def _mmdebstrap(root: Path, variant: str, packages: Iterable[str], *options: str) -> None:
    # In a mount namespace of its own, an interrupted run leaves no /dev or /proc mounted in the cache.
    run(
        *("unshare", "--mount", "mmdebstrap", "--mode=root", f"--variant={variant}"),
        *(f"--include={','.join(packages)}", "--dpkgopt=path-exclude=/usr/share/doc/*"),
        *("--dpkgopt=path-exclude=/usr/share/locale/*", *options),
        SUITE,
        root,
    )


def _keyring(scratch: Path) -> Path:
    """Return a keyring of the suite's keys. If this machine's keyring lacks them, get them from the suite.

    That download cannot be verified by apt, so nothing in it is run and only the pinned keys are kept.
    """
    keyring = scratch / "suite.gpg"
    if not _export_keys(Path("/", KEYRING), keyring):
        unverified = ("Acquire::AllowInsecureRepositories true", "APT::Get::AllowUnauthenticated true")
        options = (*(f"--aptopt={option}" for option in unverified), "--skip=check/signed-by")
        _mmdebstrap(scratch / "root", "extract", ["debian-archive-keyring"], *options)
        if not _export_keys(scratch / "root" / KEYRING, keyring):
            raise GpuwrightError(f"The signing keys of Debian {SUITE} are not in its debian-archive-keyring.")
    return keyring


def _export_keys(source: Path, target: Path) -> bool:
    with tempfile.TemporaryDirectory() as home:
        gpg = ("gpg", "--homedir", home, "--batch", "--yes", "--no-autostart")
        run(*gpg, "--import", source, check=False)
        if run(*gpg, "--list-keys", *SUITE_KEYS, check=False).returncode:
            return False
        run(*gpg, "--output", target, "--export", *SUITE_KEYS)
    return True


def runc(cache: Cache) -> Path:
    """Return this machine's runc, or else a private copy.

    Installing the package would remove Docker's containerd.io.
    """
    if found := shutil.which("runc"):
        return Path(found)

    def build(directory: Path) -> None:
        run("apt-get", "download", "runc", cwd=directory)
        run("dpkg-deb", "--extract", next(directory.glob("*.deb")), directory)

    return next(cache.get("runc", (), build).glob("**/*bin/runc"))


def architecture(root: Path) -> str:
    """Return Debian's name for the architecture. For amd64 and arm64, images use the same name."""
    return run("chroot", root, "dpkg", "--print-architecture").stdout.strip()


def command_outside(root: Path, program: str) -> list[str]:
    """Return a command line that runs one of the root filesystem's programs on this machine."""
    loader = next(root.glob("usr/lib/*-linux-gnu/ld-linux*"))
    return [str(loader), "--library-path", str(loader.parent), str(root / program)]


def copy_packages(root: Path, stage: Path, *packages: str) -> None:
    """Copy the programs and libraries of installed packages, with the libraries that those load."""
    listed = run("chroot", root, "dpkg", "--listfiles", *packages).stdout.splitlines()
    wanted = re.compile(r"/usr/(s?bin/|lib64/|lib/ld-|lib/[^/]+-linux-gnu/(?!gconv))")
    files = [name for name in listed if wanted.match(name) and not (root / name[1:]).is_dir()]
    linked = run("chroot", root, "ldd", *files, check=False).stdout
    libraries = {"/usr" + name.removeprefix("/usr") for name in re.findall(r"=> (/\S+)", linked)}
    targets = run("chroot", root, "realpath", *libraries).stdout.split() if libraries else []
    for name in {*files, *libraries, *targets}:
        source, target = root / name[1:], stage / name[1:]
        if os.path.lexists(source) and not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target, follow_symlinks=False)
