"""A bundle's folder: manifest.json, and every file under its SHA-256."""

import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from gpuwright.controller.formats.oci.model import Blob, BuiltImage
from gpuwright.controller.formats.oci.reference import DIGEST
from gpuwright.controller.formats.oci.store import Store, measure
from gpuwright.shared.errors import InputError

FORMAT = 1
MANIFEST = "manifest.json"
AGAIN = "Run `gpuwright bundle` again, and copy the whole folder."
MAX_BYTES = 32 << 20

_PART = r"[\w+~%:@-][\w.+~%:@-]*"
ABSOLUTE = rf"^(/{_PART})+$"
# These become paths and words of a source line on a host.
Relative = Annotated[str, StringConstraints(pattern=rf"^{_PART}(/{_PART})*$")]
Absolute = Annotated[str, StringConstraints(pattern=ABSOLUTE)]
Suite = Annotated[str, StringConstraints(pattern=rf"^(\.?/|{_PART}(/{_PART})*/?)$")]
Pin = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][\w.+:-]*(=[\w.+~:*-]+)?$")]
# Which pinned key signs a repository, as in gpuwright_toolkit_key_fingerprint.
Signer = Literal["toolkit", "kubernetes"]

Document = TypeVar("Document", bound=BaseModel)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class File(Record):
    digest: Annotated[str, StringConstraints(pattern=f"^{DIGEST.pattern}$")]
    size: int
    media_type: str = ""

    @property
    def blob(self) -> Blob:
        return Blob(self.media_type, self.digest, self.size)

    @classmethod
    def of(cls, blob: Blob) -> "File":
        return cls(digest=blob.digest, size=blob.size, media_type=blob.media_type)


class Image(Record):
    name: str
    architecture: str
    # Its manifest, its configuration, and its layers.
    files: list[File] = Field(min_length=2)


class Repository(Record):
    """The needed part of an apt repository: its signed release, its indexes and some packages."""

    suite: Suite
    components: list[Relative]
    # NVIDIA's and Kubernetes' keys are in the bundle. Other repositories use the host's own keys.
    key: File | None = None
    signer: Signer = "toolkit"
    signed_by: list[Absolute] = []
    files: dict[Relative, File]


class PackageSet(Record):
    """The files that hosts of one OS need to install ``pins``, if ``relies_on`` is already installed."""

    system: str
    architecture: Relative
    pins: list[Pin]
    relies_on: list[str]
    repositories: list[Repository]
    # The driver that the pins were chosen for, if they are a driver's.
    order: str | None = None

    def files(self) -> Iterable[tuple[str, File]]:
        for repository in self.repositories:
            yield from repository.files.items()
            yield from [(f"The {repository.signer} key", repository.key)] if repository.key else ()


class KubeadmImages(Record):
    """The images that kubeadm lists. ``configuration`` is the digest of the settings that decide them."""

    configuration: str
    images: list[str]


class PodNetwork(Record):
    # gpuwright_pod_network, without a login.
    source: str
    file: File
    images: list[str]


class Manifest(Record):
    format: int = FORMAT
    gpuwright: str
    # The cluster's version, if a second scheduler has to match it.
    kubernetes_version: str | None = None
    images: list[Image] = []
    packages: list[PackageSet] = []
    kubeadm: list[KubeadmImages] = []
    pod_network: PodNetwork | None = None


def read_document(path: Path, kind: type[Document], advice: str) -> Document:
    """Read a JSON file in any Unicode encoding, check its format version, and return it as ``kind``."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB. {advice}")
        document = json.loads(content)
        if document["format"] != FORMAT:
            raise InputError(
                f"{path} has format {document['format']!r}; this gpuwright reads {FORMAT}. {advice}"
            )
        return kind.model_validate(document)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. {advice}") from None
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"{path} is damaged at {place}. {advice}") from None
    except (KeyError, RecursionError, TypeError, ValueError):
        raise InputError(f"{path} is not JSON that gpuwright wrote. {advice}") from None


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    def path(self, file: File) -> Path:
        return Store(self.folder).path(file.blob)

    def entry(self, name: str, architecture: str) -> Image:
        for one in self.manifest.images:
            if (one.name, one.architecture) == (name, architecture):
                return one
        raise InputError(f"the bundle {self.folder} has no image {name} for {architecture}. {AGAIN}")

    def image(self, name: str, architecture: str) -> BuiltImage:
        manifest, config, *layers = (file.blob for file in self.entry(name, architecture).files)
        return BuiltImage("bundled", architecture, manifest, config, tuple(layers), self.folder)

    def network(self, source: str) -> PodNetwork:
        held = self.manifest.pod_network
        if held is None or held.source != source:
            raise InputError(f"the bundle {self.folder} lacks the pod network {source}. {AGAIN}")
        return held

    def fault(self, file: File) -> str | None:
        """Read the whole file and return what is wrong with it, or None."""
        try:
            with self.path(file).open("rb") as stream:
                return None if measure(stream) == (file.digest, file.size) else "does not match its checksum"
        except FileNotFoundError:
            return "is missing"
        except OSError as error:
            return f"cannot be read ({error.strerror})"


def load(folder: str) -> Bundle:
    path = Path(folder).expanduser()
    try:
        status = (path / MANIFEST).stat()
    except OSError as error:
        raise InputError(
            f"{path} is not a bundle: its {MANIFEST} cannot be read ({error.strerror}). "
            "Check --bundle or gpuwright_bundle."
        ) from None
    return _load(path, status.st_ino, status.st_mtime_ns)


@functools.lru_cache(maxsize=4)
def _load(folder: Path, *version: int) -> Bundle:
    return Bundle(folder, read_document(folder / MANIFEST, Manifest, AGAIN))
