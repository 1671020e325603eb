"""Keep secrets out of diffs and messages."""

import re

HIDDEN = "<hidden>"

_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s\"']+(?=@)")
# The possessive repeats keep the time linear in the length of a line.
_SECRET_VALUE = re.compile(
    r"""(?ix)
    ( (?: pass(?:w(?:or)?d|phrase) | secret | token | credentials? | auth(?:orization)?
        | [-_](?:key|pass) | apikey | key-?data )
      ["']? \s*+ [:=] [ \t]*+ \[? [ \t]*+ )
    ( "(?:[^"\\\n]|\\.)*+" | '[^'\n]*+' | (?:(?:basic|bearer)[ ]++)? (?!(?:true|false)\b) [^\s"',{}\[\]]++ )
    """
)
# A container's `- name: API_TOKEN`, whose value stands on the next line.
_SECRET_VARIABLE = re.compile(
    r"(?i)(name: (?=\S*?(?:password|secret|token|key))\S++\r?\n[-+ \t]*+value: )[^\r\n]+"
)


def redact(text: str) -> str:
    """Hide credentials in URLs, and the values of keys whose names suggest a secret."""
    text = _URL_CREDENTIALS.sub(HIDDEN, text)
    text = _SECRET_VARIABLE.sub(rf"\1{HIDDEN}", text)
    return _SECRET_VALUE.sub(rf"\1{HIDDEN}", text)
