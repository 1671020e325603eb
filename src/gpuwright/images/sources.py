"""What goes into the image from this package, and the tag that follows from it."""

from pathlib import Path

from gpuwright import __version__
from gpuwright.images.model import digest_of
from gpuwright.images.reference import Reference
from gpuwright.images.store import short_key

PACKAGE = Path(__file__).parent.parent
REQUIREMENTS = Path(__file__).with_name("requirements.txt")

_MODULES = ("__init__.py", "errors.py", "names.py", "smi.py")


def shipped_sources() -> dict[str, bytes]:
    """The files that the services import, by their path below the image's PYTHONPATH."""
    paths = [PACKAGE / name for name in _MODULES]
    paths += [path for folder in ("sharing", "guest") for path in sorted((PACKAGE / folder).rglob("*"))]
    return {
        f"gpuwright/{path.relative_to(PACKAGE).as_posix()}": path.read_bytes()
        for path in paths
        if path.is_file() and not any(_is_litter(part) for part in path.relative_to(PACKAGE).parts)
    }


def _is_litter(name: str) -> bool:
    return name == "__pycache__" or name.startswith(".") or name.endswith((".pyc", "~"))


def image_tag(base: str) -> str:
    """A tag that changes whenever the sources, the wheels' pins or the base reference do."""
    sources = (f"{name} {digest_of(content)}" for name, content in shipped_sources().items())
    key = short_key(str(Reference.parse(base, "gpuwright_base_image")), REQUIREMENTS.read_text(), *sources)
    return f"{__version__.replace('+', '_')}-{key}"
