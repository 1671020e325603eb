"""The files of this package that go into the image, and the tag that is computed from them."""

from pathlib import Path

import gpuwright
from gpuwright import __version__
from gpuwright.controller.formats.oci.model import digest_of
from gpuwright.controller.formats.oci.reference import Reference
from gpuwright.controller.formats.oci.store import short_key

PACKAGE = Path(gpuwright.__file__).parent
REQUIREMENTS = PACKAGE / "services/requirements.txt"

# The gateway's modules run in another image. The portal reads them as text, for the workspaces that it makes.
_MODULES = ("__init__.py",)
_FOLDERS = ("services", "shared")


def shipped_sources() -> dict[str, bytes]:
    """Return the files that the services import, by their path below the image's PYTHONPATH."""
    paths = [PACKAGE / name for name in _MODULES]
    paths += [path for folder in _FOLDERS for path in sorted((PACKAGE / folder).rglob("*"))]
    return {
        f"gpuwright/{path.relative_to(PACKAGE).as_posix()}": path.read_bytes()
        for path in paths
        if path.is_file() and not any(_is_ignored(part) for part in path.relative_to(PACKAGE).parts)
    }


def _is_ignored(name: str) -> bool:
    return name == "__pycache__" or name.startswith(".") or name.endswith((".pyc", "~"))


def image_tag(base: str) -> str:
    """Return a tag that changes whenever the sources, the wheels' pins or the base reference change."""
    sources = (f"{name} {digest_of(content)}" for name, content in shipped_sources().items())
    key = short_key(str(Reference.parse(base, "gpuwright_base_image")), REQUIREMENTS.read_text(), *sources)
    return f"{__version__.replace('+', '_')}-{key}"
