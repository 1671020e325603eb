"""Image references, by Docker's naming rules."""

import ipaddress
import re
from dataclasses import dataclass

from gpuwright.shared.errors import InputError

HUB = "docker.io"
HUB_ALIASES = (HUB, "index.docker.io", "registry-1.docker.io")
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")

_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REGISTRY = re.compile(r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9a-fA-F:]+\])(?::\d{1,5})?")
_NAME = re.compile(
    rf"({_COMPONENT}(?:/{_COMPONENT})*)(?::(\w[\w.-]{{0,127}}))?(?:@({DIGEST.pattern}))?", re.ASCII
)


@dataclass(frozen=True)
class Reference:
    registry: str
    repository: str
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, text: str, setting: str) -> "Reference":
        registry, slash, rest = text.partition("/")
        if not slash or not (re.search("[.:A-Z]", registry) or registry == "localhost"):
            registry, rest = HUB, text
        name = _NAME.fullmatch(rest)
        if not name or not _REGISTRY.fullmatch(registry):
            # The message does not quote the value, which may contain a password.
            raise InputError(
                f"{setting} does not give a valid image reference. Write it as "
                "[REGISTRY[:PORT]/]NAME[:TAG][@sha256:DIGEST], with no scheme and the name in lower case."
            )
        repository, tag, digest = name.groups()
        if registry in HUB_ALIASES:
            registry, repository = HUB, repository if "/" in repository else f"library/{repository}"
        return cls(registry, repository, tag or (None if digest else "latest"), digest)

    @property
    def version(self) -> str:
        """What to ask the registry for: the digest if there is one, otherwise the tag."""
        return self.digest or self.tag or "latest"

    @property
    def endpoint(self) -> str:
        return "registry-1.docker.io" if self.registry == HUB else self.registry

    def __str__(self) -> str:
        tag, digest = f":{self.tag}" if self.tag else "", f"@{self.digest}" if self.digest else ""
        return f"{self.registry}/{self.repository}{tag}{digest}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
