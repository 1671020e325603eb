import random
import string

import pytest

from gpuwright.shared.redact import HIDDEN, redact

HOLDERS = [
    "https://me:{}@proxy.invalid:3128/path",
    "https://me:a@{}@proxy.invalid",
    '{{"password": "{}", "debug": true}}',
    '"splunk-token": "a \\" {}"',
    "  password = '{} and more'",
    "identitytoken = {}",
    'authorization = ["Basic {}"]',
    "Authorization: Bearer {}",
    "+    client-key-data: {}",
    "- --api-key={}",
    "apikey: {}",
    "AWS_SECRET_ACCESS_KEY={}",
    "ansible_become_pass={}",
    "passphrase: {}",
    "+    - name: API_TOKEN\r\n+      value: {}",
]


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_secret_is_hidden_wherever_it_stands(holder):
    chance = random.Random(holder)
    for _ in range(50):
        secret = "S" + "".join(chance.choices(string.ascii_letters + string.digits + "+=_.!%-", k=16))
        before, after = chance.choices(["", "a: b", "{", "[plugins]", *HOLDERS], k=2)
        hidden = redact(f"first\n{before}\n{holder.format(secret)}\n{after}\nlast")
        assert secret[-8:] not in hidden
        assert hidden.startswith("first\n")
        assert hidden.endswith("\nlast")
        assert redact(hidden) == hidden


def test_the_rest_of_the_line_stays():
    assert redact("deb https://me:pw@m.invalid/x /") == f"deb https://{HIDDEN}@m.invalid/x /"
    assert redact('{"auth": "eDp5", "debug": true}') == f'{{"auth": {HIDDEN}, "debug": true}}'


@pytest.mark.parametrize(
    "text",
    [
        "automountServiceAccountToken: false",
        "- key: node-role.kubernetes.io/control-plane",
        "--kubeconfig=/etc/kubernetes/scheduler.conf",
        "image: r.invalid/a@sha256:0123",
        "secret:\n  secretName: gateway",
        "bypass: proxy",
    ],
)
def test_what_is_no_secret_stays(text):
    assert redact(text) == text


@pytest.mark.timeout(10)
@pytest.mark.parametrize(
    ("start", "piece"),
    [
        ("", "://"),
        ("name: ", "key"),
        ("token:", " "),
        ("token", " "),
        ("", 'token:"\\'),
        ("", "token:'"),
        ("", "name: key"),
    ],
)
def test_hostile_text_does_not_make_it_backtrack(start, piece):
    assert redact(f"{start}{piece * 100_000}\n,token=abc").endswith(f"token={HIDDEN}")
