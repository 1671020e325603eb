"""Secrets that hold a random token. The token is made once, and never planned, shown or replaced."""

from gpuwright.shared.kube.actions import EnsureSecret
from gpuwright.shared.kube.objects import KubeObject

TOKEN_KEY = "token"


# Written only together with a token that we generate, so a Secret without it is the operator's.
_GENERATED = "gpuwright.io/generated"


def ensure_token(secret: KubeObject) -> EnsureSecret:
    marked = {**secret["metadata"], "annotations": {_GENERATED: "true"}}
    return EnsureSecret({**secret, "metadata": marked}, TOKEN_KEY)


def is_operators_secret(item: KubeObject) -> bool:
    if item["kind"] != "Secret":
        return False
    generated = _GENERATED in item["metadata"].get("annotations", {})
    return not generated or bool(item.get("data", {}).keys() - {TOKEN_KEY})
