"""The portal's settings, and the ports and host names that follow from them."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field

from gpuwright.shared.setting import Keys, setting
from gpuwright.shared.values import NodeName, Number, as_list, matching
from gpuwright.shared.workspaces.pod_keys import Line, as_word
from gpuwright.shared.workspaces.team_settings import GroupNames, PersonName

_STEP = "portal"
# A browser keeps pages apart only by their origin. So each open notebook of one person needs its own.
SLOTS = 4
_EXPOSURES = {"nodeport": "NodePort", "loadbalancer": "LoadBalancer", "ingress": "Ingress"}

Host = Annotated[
    str,
    BeforeValidator(lambda value: str(value).lower().removeprefix("https://").rstrip("/")),
    matching(r"[a-z0-9]([-a-z0-9.]{0,240}[a-z0-9])?", "a host name or an IPv4 address, without a port"),
]


class Listeners(NamedTuple):
    """The ports in the portal's pod. The slots follow ``web``."""

    web: int
    ssh: int
    # The API for `job run` in a workspace.
    inside: int
    # For the commands that exec in the pod, on loopback.
    control: int
    probes: int

    @classmethod
    def starting_at(cls, first: int = 9440) -> "Listeners":
        return cls(first, *range(first + SLOTS + 1, first + SLOTS + 5))


def _exposure(value: Any) -> Any:
    return _EXPOSURES.get(as_word(value).replace("-", ""), value)


class Oidc(Keys):
    issuer: Annotated[
        str,
        matching(r"(https://[\w.-]+|http://127\.0\.0\.1)(:\d+)?(/[\w.~%/-]*)?", "the provider's https URL"),
    ] = Field(description="The provider's issuer URL, exactly as it states it. Required.")
    client_id: Line = Field(description="The portal's client ID there. Required.")
    secret: NodeName = Field(
        description="A Secret in `kube-system` with `client-secret`, and maybe `ca.crt`. Required."
    )
    scopes: Annotated[tuple[Line, ...], BeforeValidator(as_list)] = Field(
        ("openid", "email", "profile"),
        description="The scopes to ask for. Default: openid, email and profile.",
    )
    name_claim: Line = Field(
        "email", description="The claim with a person's name. People must not be able to edit it."
    )
    groups_claim: Line = Field("groups", description="The claim with a person's groups.")
    admin_groups: GroupNames = Field((), description="The groups whose members are admins.")


class PortalSettings(BaseModel):
    portal: bool = setting(False, "Run the portal.", _STEP, "workspaces", "verify", cluster=True)
    portal_admins: Annotated[tuple[PersonName, ...], BeforeValidator(as_list)] = setting(
        (), "The people who see the admin's pages.", _STEP, cluster=True
    )
    portal_expose: Annotated[Literal["NodePort", "LoadBalancer", "Ingress"], BeforeValidator(_exposure)] = (
        setting("NodePort", "How people reach the portal.", _STEP, cluster=True)
    )
    portal_host: Host | None = setting(
        None,
        "The portal's host name, instead of the address of its node or load balancer.",
        _STEP,
        cluster=True,
    )
    portal_port: Number | None = setting(
        None,
        f"Its HTTPS port. The next {SLOTS} serve notebooks. Default: 30043 as a NodePort, and otherwise 443.",
        _STEP,
        cluster=True,
        ge=1,
        le=65535 - SLOTS,
    )
    portal_ssh_host: Host | None = setting(
        None, "The host name for SSH, if it is another.", _STEP, cluster=True
    )
    portal_ssh_port: Number | None = setting(
        None,
        "Its SSH port. Default: 22 on a load balancer, and otherwise 30022.",
        _STEP,
        cluster=True,
        ge=1,
        le=65535,
    )
    portal_tls_secret: NodeName | None = setting(
        None,
        "A TLS Secret in `kube-system` with your certificate, instead of a self-signed one.",
        _STEP,
        cluster=True,
    )
    portal_ingress_class: NodeName | None = setting(
        None, "The class of its Ingress, instead of the default one.", _STEP, cluster=True
    )
    portal_oidc: Oidc | None = setting(
        None, "An OpenID Connect provider to sign in with.", _STEP, cluster=True
    )

    @property
    def behind_ingress(self) -> bool:
        return self.portal_expose == "Ingress"

    @property
    def web_port(self) -> int:
        return self.portal_port or (30043 if self.portal_expose == "NodePort" else 443)

    @property
    def ssh_port(self) -> int:
        return self.portal_ssh_port or (22 if self.portal_expose == "LoadBalancer" else 30022)

    def slot_host(self, slot: int) -> str:
        """Return a slot's host name behind an Ingress. Slot 0 is the portal itself."""
        return f"w{slot}-" * bool(slot) + str(self.portal_host)
