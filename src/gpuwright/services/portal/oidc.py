"""Signing in with OpenID Connect. Authlib speaks the protocol: the code flow, with PKCE and a nonce."""

import ssl
import time
from collections import OrderedDict
from pathlib import Path
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration
from authlib.integrations.base_client.async_app import AsyncOAuth2Mixin
from authlib.integrations.base_client.async_openid import AsyncOpenIDMixin
from authlib.integrations.httpx_client import AsyncOAuth2Client
from pydantic import TypeAdapter, ValidationError

from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.workspaces.portal_settings import Oidc
from gpuwright.shared.workspaces.team_settings import PersonName

SIGN_IN_SECONDS = 600
_MOST_UNFINISHED = 10_000
_FAILURES = (AuthlibBaseError, httpx2.HTTPError, ValueError, KeyError, RuntimeError)


class _App(AsyncOAuth2Mixin, AsyncOpenIDMixin, BaseApp):  # type: ignore[misc]
    client_cls = AsyncOAuth2Client


class Provider:
    """``folder`` has the keys of the operator's Secret."""

    def __init__(self, settings: Oidc, folder: Path) -> None:
        self.settings, self._folder = settings, folder
        # By state: when the sign-in began, and what its end must be checked against.
        self._unfinished: OrderedDict[str, tuple[float, dict[str, Any]]] = OrderedDict()

    def _app(self) -> _App:
        """Make a new client each time, so that a changed secret or provider needs no restart."""
        settings, authority = self.settings, self._folder / "ca.crt"
        try:
            secret = (self._folder / "client-secret").read_text().strip()
            trust = ssl.create_default_context(cafile=authority if authority.exists() else None)
        except OSError as error:
            raise GpuwrightError(
                f"The Secret kube-system/{settings.secret} needs the key client-secret, and a "
                "valid ca.crt if it "
                f"has one: {error.strerror}."
            ) from None
        scope = " ".join(dict.fromkeys(("openid", *settings.scopes)))
        return _App(
            FrameworkIntegration("provider"),
            client_id=settings.client_id,
            client_secret=secret,
            issuer=settings.issuer,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": scope, "code_challenge_method": "S256", "verify": trust, "timeout": 10},
        )

    async def begin(self, callback: str) -> tuple[str, str]:
        """Return the provider's URL to send the browser to, and the state that the browser must keep."""
        try:
            begun = await self._app().create_authorization_url(callback)
        except _FAILURES as error:
            raise GpuwrightError(f"The provider {self.settings.issuer} cannot be used: {error!r}") from None
        self._unfinished[begun["state"]] = time.monotonic(), begun
        if len(self._unfinished) > _MOST_UNFINISHED:
            self._unfinished.popitem(last=False)
        return begun["url"], begun["state"]

    async def finish(self, callback: str, state: str, code: str) -> tuple[str, list[str]]:
        """Return the name and the groups of the person who has signed in."""
        began, begun = self._unfinished.pop(state, (0.0, {}))
        if not begun or time.monotonic() - began > SIGN_IN_SECONDS:
            raise InputError("That sign-in is too old, or was used already. Start again.")
        app, wanted = self._app(), {self.settings.name_claim, self.settings.groups_claim}
        try:
            token = await app.fetch_access_token(callback, code=code, code_verifier=begun["code_verifier"])
            claims = token["userinfo"] = await app.parse_id_token(token, begun["nonce"])
            if claims is None:
                raise ValueError("it sent no ID token")
            if wanted - claims.keys() and "userinfo_endpoint" in app.server_metadata:
                claims = {**await app.userinfo(token=token), **claims}
        except _FAILURES as error:
            raise InputError(f"The provider did not confirm the sign-in: {error}") from None
        return self._identity(claims)

    def _identity(self, claims: dict[str, Any]) -> tuple[str, list[str]]:
        claim, groups = self.settings.name_claim, claims.get(self.settings.groups_claim) or []
        if claim == "email" and claims.get("email_verified") in (False, "false"):
            raise InputError("The provider has not verified your e-mail address.")
        try:
            name = TypeAdapter(PersonName).validate_python(claims.get(claim))
        except ValidationError:
            raise InputError(f"The provider gave no usable `{claim}`. Tell your admin.") from None
        return name, list(map(str, groups if isinstance(groups, list) else [groups]))
