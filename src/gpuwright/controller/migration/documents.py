"""Reading resources in a way that reports every unused field, and writing settings as YAML."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import yaml

from gpuwright.controller.formats import textfile
from gpuwright.shared.errors import InputError

T = TypeVar("T")

MAX_BYTES = 1 << 20
_MAX_VALUES, _MAX_DEPTH = 200_000, 64
_KINDS: dict[type, str] = {dict: "a mapping", list: "a list", str: "text"}
_STRAY = {"\t": "a tab. Indent with spaces", "`": "a backtick, as around code in Markdown. Delete it"}


class Fields:
    """A mapping in a resource. Reading a field removes it, and the fields that remain are unsupported."""

    def __init__(self, content: dict[Any, Any], title: str, path: str, warnings: list[str]) -> None:
        self.rest = {str(key): value for key, value in content.items() if value not in (None, "", [], {})}
        self.title, self._path, self._warnings = title, path, warnings
        self._parts: list[Fields] = []

    def _place(self, key: str) -> str:
        return ".".join(filter(None, (self._path, key)))

    def warn(self, key: str, text: str) -> None:
        line = ": ".join(filter(None, (self.title, self._place(key), text)))
        self._warnings.append("".join(char if char.isprintable() else "?" for char in line))

    def error(self, key: str, cause: str) -> InputError:
        return InputError(": ".join(filter(None, (self.title, self._place(key), f"{cause}."))))

    def take(self, key: str, kind: type[T]) -> T:
        value = self.rest.pop(key, kind())
        if kind is str and isinstance(value, int | float):
            value = str(value).lower()
        if not isinstance(value, kind):
            raise self.error(key, f"expected {_KINDS[kind]}")
        return value.strip() if isinstance(value, str) and key != "value" else value  # type: ignore[return-value]

    def part(self, key: str) -> "Fields":
        self._parts.append(Fields(self.take(key, dict), self.title, self._place(key), self._warnings))
        return self._parts[-1]

    def each(self, key: str) -> list["Fields"]:
        items = self.take(key, list)
        if not all(isinstance(item, dict) for item in items):
            raise self.error(key, "expected a list of mappings")
        found = [
            Fields(item, self.title, f"{self._place(key)}[{index}]", self._warnings)
            for index, item in enumerate(items)
        ]
        self._parts += found
        return found

    def drop(self, key: str, why: str) -> None:
        if self.rest.pop(key, None) is not None:
            self.warn(key, f"dropped: {why}.")

    def dismiss(self, why: str) -> None:
        """Drop the whole mapping, with one warning."""
        self.rest.clear()
        self.warn("", f"dropped: {why}.")

    def report_rest(self) -> None:
        for key in list(self.rest):
            self.drop(key, "it is not supported")
        for part in self._parts:
            part.report_rest()


def read(path: Path) -> Iterator[tuple[str, dict[Any, Any]]]:
    """Yield each resource with its file's name. Also unpack the List that `kubectl get -o yaml` prints."""
    text = textfile.read(Path("/dev/stdin") if str(path) == "-" else path, MAX_BYTES)
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, and has none elsewhere.
    if odd := re.search("(?m)^ *\xa0|:\xa0", text):
        line = text.count("\n", 0, odd.start()) + 1
        raise InputError(f"{path} line {line}: a no-break space. Replace it with a normal space.")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        _check_size_and_keys(path, yaml.parse(text, loader))
        found = [document for document in yaml.load_all(text, loader) if document is not None]
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        found_there = text[mark.index : mark.index + 1] if mark else ""
        cause = _STRAY.get(found_there) or getattr(error, "problem", None) or "this is not YAML"
        raise InputError(f"{path}{place}: {cause}.") from None
    for document in found:
        is_list = isinstance(document, dict) and isinstance(document.get("items"), list)
        for item in document["items"] if is_list else [document]:
            if not isinstance(item, dict) or not isinstance(item.get("kind"), str):
                raise InputError(f"{path} holds something that is not a Kubernetes resource: it has no kind.")
            yield str(path), item


def _check_size_and_keys(path: Path, events: Iterator[yaml.Event]) -> None:
    """Raise InputError if the YAML is too large or too deep, or repeats a top-level key.

    Aliases count with their expanded size. A repeated key usually means that a `---` is missing.
    """
    sizes: dict[str | None, int] = {}
    enclosing: list[tuple[str | None, int]] = []
    total, top_keys, top_count = 0, set[str](), 0
    for event in events:
        if isinstance(event, yaml.DocumentStartEvent):
            top_keys, top_count = set(), 0
        if len(enclosing) == 1 and isinstance(event, yaml.NodeEvent):
            top_count += 1
            if top_count % 2 and isinstance(event, yaml.ScalarEvent):
                if event.value in top_keys:
                    line = event.start_mark.line + 1 if event.start_mark else 0
                    raise InputError(f"{path} line {line}: a key is repeated. Put --- between resources.")
                top_keys.add(event.value)
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append((event.anchor, total))
            sizes[event.anchor] = _MAX_VALUES
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = enclosing.pop()
            sizes[anchor] = total - start
        if total > _MAX_VALUES or len(enclosing) > _MAX_DEPTH:
            raise InputError(f"{path} has over {_MAX_VALUES} values, or is nested over {_MAX_DEPTH} deep.")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    """Represent a string. Tag it !unsafe if it looks like a template, which Ansible would run."""
    return dumper.represent_scalar(
        "!unsafe" if re.search(r"\{[{%#]", text) else "tag:yaml.org,2002:str", text
    )


_Dumper.add_representer(str, _represent_text)


def as_inventory_yaml(settings: dict[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
