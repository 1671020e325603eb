"""Remove secrets from what goes into a report.

A report leaves the site, so this hides more than `redact` does. When in doubt, it hides the value.
"""

import json
import re
import tomllib
from collections.abc import Mapping
from typing import Any

import yaml

from gpuwright.shared.redact import HIDDEN, redact

_WORDS = r"pass|pwd|secret|token|credential|auth|key|header|cookie|private|signature|licen[cs]e|login|dsn"
# Everything below such a name is hidden. So are all environment variables, as users choose their names.
_SECRET_NAME = re.compile(rf"(?i){_WORDS}|^(env|environment|extraEnvs)$")
_SECRET_FLAG = re.compile(rf"(?i)--?(?=[\w.-]*?(?:{_WORDS}))[\w.-]+")
# Each pattern's first group is kept. All begin at the start of a word, which keeps the time linear.
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?s)(-----BEGIN [A-Z0-9 ]+-----).*?(?=-----END |\Z)",
        # A URL's login, whatever its password holds, and a login without a scheme.
        r"(://)[^\s\"']{1,400}(?=@(?!sha256:))",
        r"((?<![^\s\"'=,]))[\w.%+-]++:(?!//)[^\s\"']{1,200}(?=@(?!sha256:))",
        r"(://[^\s\"'?]{1,400}+\?)[^\s\"']+",
        rf"(?i)((?<![\w.-])(?=[\w.-]{{0,99}}?(?:{_WORDS}))--?[\w.-]++ )(?!-)\S+",
        rf"(?i)((?<![\w.-])(?=[\w.-]{{0,99}}?(?:{_WORDS}))[\w.-]++\\?[\"']?[ \t]*+[:=][ \t]*+)[^\r\n]+",
        r"(?i)(\b(?:bearer|basic) )[\w+/=.~-]{6,}",
        # A kubeadm bootstrap token, and a JSON Web Token.
        r"(\b)[a-z0-9]{6}\.(?=[a-z]{0,15}\d)[a-z0-9]{16}\b",
        r"(\b)eyJ[\w-]++\.[\w.-]+",
    )
]
_LONG_WORD = re.compile(r"(?<![\w+/=-])(?<!sha256:)[\w+/=-]{16,}+")
# Sixteen letters and digits in a row, with some of each, unless they are the time in a run's name.
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?!\d{8}T\d{6}Z)(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z0-9]{16}")
_COMMENT = re.compile(r"(?m)(?:^|(?<=\s))[#;].*")
_PLAIN_TEXT = (".list", ".sources", ".repo", ".conf", ".service", "/fstab")


def text(value: str) -> str:
    """Hide logins in URLs, keys, tokens, the rest of a line that names a secret, and random-looking words."""
    for pattern in _PATTERNS:
        value = pattern.sub(rf"\1{HIDDEN}", value)
    return redact(_LONG_WORD.sub(lambda word: HIDDEN if _RANDOM.search(word[0]) else word[0], value))


def data(value: Any, hide: bool = False) -> Any:
    """Copy data without its secrets. Its shape and its keys stay."""
    if isinstance(value, Mapping):
        return {text(str(key)): data(item, _hides(value, str(key), hide)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        # On a command line, a flag's value may be the next word.
        after_flag = [False, *(isinstance(item, str) and _SECRET_FLAG.fullmatch(item) for item in value)]
        return [data(item, hide or bool(flag)) for item, flag in zip(value, after_flag, strict=False)]
    if value is None or isinstance(value, bool):
        return value
    if hide:
        return HIDDEN
    return value if isinstance(value, int | float) else text(str(value))


def _hides(holder: Mapping[Any, Any], key: str, inherited: bool) -> bool:
    if key == "name" and ("value" in holder or "valueFrom" in holder):
        return False
    # The key of a taint or a selector is a label's name.
    if key == "key" and ("effect" in holder or "operator" in holder):
        return inherited
    return inherited or bool(_SECRET_NAME.search(str(holder.get("name", "")) if key == "value" else key))


def file(path: str, content: bytes) -> str | None:
    """Copy a configuration file without its secrets and comments. Return None if that cannot be done safely.

    A JSON, TOML or YAML file comes back as JSON. Only parsing it shows where each value ends.
    """
    try:
        source = content.decode("utf-8-sig")
        if path.endswith(_PLAIN_TEXT):
            return text(_COMMENT.sub("", source))
        if path.endswith(".toml"):
            parsed: Any = tomllib.loads(source)
        elif path.endswith(".json"):
            parsed = json.loads(source or "{}")
        else:
            # An alias can expand to more data than fits in memory.
            if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(source)):
                return None
            parsed = list(yaml.safe_load_all(source))
            if not all(isinstance(document, dict) and "kind" in document for document in parsed):
                return None
        return json.dumps(data(parsed), indent=2) + "\n"
    except (ValueError, yaml.YAMLError, RecursionError):
        return None
