import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpuwright.controller.formats.edits.document import Document
from gpuwright.shared.errors import InputError
from tests.unit.controller.formats.edits.support import seeded

BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))


def rewritten(text, data):
    document = Document.yaml("f.yaml", text.encode())
    document.data = data
    return document.render().decode()


@pytest.mark.parametrize(
    ("before", "data", "after"),
    [
        ("a: 1 # one\n# next\n", {"a": 2, "b": "on"}, 'a: 2 # one\nb: "on"\n# next\n'),
        ("a:\n    - x\nb:\n", {"a": ["x", "z"], "b": ["z"]}, "a:\n    - x\n    - z\nb:\n    - z\n"),
        ("a:\r\n- x\r\n- w # why\r\n- z", {"a": ["w"]}, "a:\r\n- w # why"),
        ("a:\n- # a - b\n  b: 1\n", {"a": [{"b": 1}, 2]}, "a:\n- # a - b\n  b: 1\n- 2\n"),
        ("a: [x, w, z] # c\n", {"a": ["w", "z", "v"]}, 'a: [w, z, "v"] # c\n'),
        ("a: |\n  x\n\n# c\n", {"a": "x\n", "b": 1}, "a: |\n  x\nb: 1\n\n# c\n"),
        ("a: &x [1]\nb: *x\n", {"a": [1], "b": [1, 2]}, "a: &x [1]\nb:\n- 1\n- 2\n"),
        (
            "a: &x {k: 1}\nb:\n  <<: *x\n",
            {"a": {"k": 1}, "b": {"k": 2}},
            "a: &x {k: 1}\nb:\n  <<: *x\n  k: 2\n",
        ),
        ("---\na: {}\n---\n", {"a": {"b": 1}}, "---\na:\n  b: 1\n---\n"),
        ("# only this", {"a": 1}, "# only this\na: 1\n"),
    ],
)
def test_changes_the_least_text(before, data, after):
    assert rewritten(before, data) == after


def test_refuses_an_edit_that_an_alias_would_spread():
    with pytest.raises(InputError, match="without changing other values"):
        rewritten("a: &x [1]\nb: *x\n", {"a": [1, 2], "b": [1]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: hunter2\na: hunter2", "line 2, column 1: duplicate key"),
        ("a:\n\tb: hunter2", "line 2, column 1: a tab"),
        ("a: 'hunter2", "not valid YAML"),
        ("a: *hunter2", "line 1, column 4: an alias"),
        ("a: &a [*a]", "an alias"),
        ("a: hunter2\x01", "line 1, column 11: a control character"),
        ("a: 1\n---\nb: 1", "line 3, column 1: a second YAML document"),
        ("a:\u00a0x\nb: 1", "line 1, column 3: an invisible character"),
        ("? [a]\n: b", "not plain text"),
        ("hunter2", "expected a mapping"),
        pytest.param("a: " + "[" * 200, "nested over 64 deep", id="deep"),
        pytest.param(BOMB, "aliases expand", id="bomb"),
    ],
)
def test_refuses_with_a_place_and_no_secret(text, message):
    with pytest.raises(InputError, match=f"^f.yaml .*{message}") as caught:
        Document.yaml("f.yaml", text.encode())
    assert "hunter2" not in str(caught.value)


keys = st.sampled_from("abc")
values = st.recursive(
    st.sampled_from([None, True, 7, "", "x", "--f=1", "no", "1", "a: b", "# c", "two\nlines"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner),
    max_leaves=8,
)
mappings = st.dictionaries(keys, values, min_size=1)


@seeded
@given(mappings, mappings, st.sampled_from(["block", "mixed", "json"]), st.sampled_from([2, 4]))
def test_any_data_can_become_any_other(old, new, style, indent):
    if style == "json":
        text = json.dumps(old, indent=indent)
    else:
        text = "---\n" + yaml.safe_dump(
            old, indent=indent, default_flow_style=None if style == "mixed" else False
        )
    assert yaml.safe_load(rewritten(text, new)) == new
