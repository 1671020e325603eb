"""What differs between apt and dnf when packages are named or held."""

from collections.abc import Mapping

UNHOLD = {"apt": "apt-mark unhold", "dnf": "dnf versionlock delete"}


def pins(versions: Mapping[str, str], manager: str) -> list[str]:
    """Return package names with exact versions, in apt's or dnf's syntax. An empty version means any."""
    joint = "=" if manager == "apt" else "-"
    return [f"{name}{joint}{version}" if version else name for name, version in versions.items()]
