"""containerd's effective configuration: which files it loads, and which of them takes precedence."""

import posixpath
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeVar

from gpuwright.controller.formats.edits.toml_document import TomlDocument
from gpuwright.controller.formats.edits.toml_layout import Keys
from gpuwright.shared.errors import InputError

T = TypeVar("T")
Part = Literal["runtime", "images"]

CRI_V1 = "cri"
CRI_V2 = "io.containerd.grpc.v1.cri"
CRI_V3 = {"runtime": "io.containerd.cri.v1.runtime", "images": "io.containerd.cri.v1.images"}
NEWEST_SCHEMA = 4


def import_patterns(document: TomlDocument) -> list[str]:
    """Return a file's imports as absolute paths. Those with a star are glob patterns."""
    entries = document.get(("imports",), list)
    if not all(isinstance(entry, str) for entry in entries):
        raise document.error(("imports",), "imports must be an array of strings")
    return [posixpath.normpath(posixpath.join(posixpath.dirname(document.path), entry)) for entry in entries]


def _matches(pattern: str, path: str) -> bool:
    wanted, parts = pattern.replace("[^", "[!").split("/"), path.split("/")
    return len(wanted) == len(parts) and all(map(fnmatchcase, parts, wanted))


def load(main: TomlDocument, files: Mapping[str, bytes]) -> tuple[list[TomlDocument], set[str]]:
    """Return the files in containerd's load order, and the paths found only through a relative pattern."""
    documents, seen, maybe_unread = [main], {main.path}, set()
    for document in documents:
        for entry, pattern in zip(document.get(("imports",), list), import_patterns(document), strict=True):
            if "*" not in pattern and pattern not in files:
                raise document.error(
                    ("imports",),
                    f"the import {pattern} does not exist",
                    "Create it or take it out of imports.",
                )
            paths = sorted(path for path in files if _matches(pattern, path)) if "*" in pattern else [pattern]
            for path in paths:
                if path not in seen:
                    seen.add(path)
                    documents.append(TomlDocument(path, files[path]))
                    if document.path in maybe_unread or ("*" in entry and not entry.startswith("/")):
                        maybe_unread.add(path)
    return documents, maybe_unread


class Configuration:
    """Reads and writes the CRI plugin's settings as the given containerd would see them."""

    def __init__(self, documents: list[TomlDocument], version: tuple[int, int] | None) -> None:
        self.documents = documents
        schemas = [self._declared(document, version) for document in documents]
        self.version = version or ((2, 1) if max(schemas) >= 3 else (1, 7))
        self.merges = self.version >= (2, 1)
        # containerd 1 reads every file by the last version declared; containerd 2 migrates each by its own.
        self._schema = next((schema for schema in reversed(schemas) if schema), 1)
        self._root_schema = schemas[0] or 1
        for document in documents:
            self._check_names(document)

    @staticmethod
    def _declared(document: TomlDocument, version: tuple[int, int] | None) -> int:
        schema = document.get(("version",), int)
        if not 0 <= schema <= NEWEST_SCHEMA:
            cause = f"configuration version {schema} is not one that gpuwright knows"
            raise document.error(("version",), cause, "Check the number, or upgrade gpuwright.")
        if schema >= 3 and version and version < (2, 0):
            cause = f"containerd {version[0]}.{version[1]} cannot read configuration version {schema}"
            raise document.error(("version",), cause, "Write the file in version 2, or upgrade containerd.")
        return schema

    def _plugin(self, document: TomlDocument, part: Part) -> str:
        if self.version < (2, 0):
            return CRI_V1 if self._schema == 1 else CRI_V2
        declared = document.get(("version",), int)
        if declared < 2:
            for name in (CRI_V3[part], CRI_V2, CRI_V1):
                if name in document.get(("plugins",), dict):
                    return name
        return {1: CRI_V1, 2: CRI_V2}.get(declared or self._root_schema, CRI_V3[part])

    def _check_names(self, document: TomlDocument) -> None:
        plugins, name = document.get(("plugins",), dict), self._plugin(document, "runtime")
        if CRI_V1 in plugins and name != CRI_V1:
            raise self._misnamed(document, CRI_V1, "is a version 1 name in a later configuration", name)
        if CRI_V2 in plugins and name == CRI_V1:
            raise document.error(
                ("plugins", CRI_V2),
                f'plugins."{CRI_V2}" is a version 2 name, which containerd 1 ignores without `version = 2`',
                "Add that line at the top if the file is meant to take effect, or remove these tables.",
            )

    @staticmethod
    def _misnamed(document: TomlDocument, found: str, problem: str, right: str) -> InputError:
        return document.error(
            ("plugins", found), f"plugins.{found} {problem}", f'Rename its tables to plugins."{right}".'
        )

    def _files_with_plugin(self, part: Part) -> list[TomlDocument]:
        """Return the files that have a table for the plugin. The last one takes precedence."""
        return [item for item in self.documents if self._plugin(item, part) in item.get(("plugins",), dict)]

    def _files_in_effect(self, part: Part) -> list[TomlDocument]:
        return self._files_with_plugin(part) if self.merges else self._files_with_plugin(part)[-1:]

    def _place(self, document: TomlDocument, part: Part, keys: Keys) -> Keys:
        return ("plugins", self._plugin(document, part), *keys)

    def _files_that_set(self, part: Part, keys: Keys) -> list[TomlDocument]:
        return [
            document
            for document in self._files_in_effect(part)
            if keys[-1] in document.get(self._place(document, part, keys[:-1]), dict)
        ]

    def get(self, part: Part, keys: Keys, kind: type[T]) -> T:
        value = kind()
        for document in self._files_that_set(part, keys):
            value = _merged(value, document.get(self._place(document, part, keys), kind))
        return value

    def _file_to_edit(self, part: Part, keys: Keys) -> TomlDocument:
        """Return the file to write a value to: the one that sets it now, or else the first one in effect."""
        return (self._files_that_set(part, keys)[-1:] or self._files_in_effect(part) or self.documents)[0]

    def set(self, part: Part, keys: Keys, value: Any) -> None:
        document = self._file_to_edit(part, keys)
        document.set(self._place(document, part, keys), value)

    def error(self, part: Part, keys: Keys, cause: str, advice: str) -> InputError:
        document = self._file_to_edit(part, keys)
        return document.error(self._place(document, part, keys), cause, advice)

    def notes(self) -> list[str]:
        """Return a note for each group of settings that containerd ignores."""
        notes = []
        *hidden, winner = self._files_with_plugin("runtime") or self.documents[:1]
        if hidden and not self.merges:
            notes.append(
                f"Before containerd 2.1, {winner.path} replaces all the CRI settings of "
                f"{', '.join(document.path for document in hidden)}."
            )
        for document in self.documents:
            stale = "containerd" in document.get(("plugins", CRI_V2), dict)
            if stale and document.get(("version",), int) >= 3:
                notes.append(f'{document.path}: its version ignores plugins."{CRI_V2}".containerd.')
        return notes


def _merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _merged(base.get(key), value) for key, value in over.items()}
