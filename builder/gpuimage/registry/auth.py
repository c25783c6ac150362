"""Answering a registry's challenge: with a login, or with tokens, renewed as they expire."""

import json
import math
import re
import time
from functools import cached_property
from urllib.parse import quote_plus, urlencode, urlsplit

import requests

from gpuimage import sources
from gpuimage.errors import Failure
from gpuimage.registry import logins, transport
from gpuimage.registry.logins import Login
from gpuimage.registry.reference import Reference, is_loopback
from gpuimage.registry.transport import Transport

_DEFAULT_LIFETIME = 60


class Authority:
    def __init__(self, http: Transport, reference: Reference, base: str, actions: str) -> None:
        self._http = http
        self._reference = reference
        self._base = base
        self._scope = f"repository:{reference.repository}:{actions}"
        self._scheme = ""
        self._challenge: dict[str, str] = {}
        self._tokens: list[str] = []
        self._renew_at = -math.inf

    def accept(self, response: requests.Response) -> None:
        """Take note of what a 401 asks for. Nothing is sent to a registry that has not asked."""
        text = response.headers.get("WWW-Authenticate", "")
        bearer = re.search(r"(?:^|,)\s*bearer\s(.*)", text, re.IGNORECASE)
        pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]*))', bearer[1] if bearer else "")
        self._scheme = "bearer" if bearer else "basic"
        self._challenge = {key.lower(): quoted or bare for key, quoted, bare in reversed(pairs)}
        self._renew_at = -math.inf

    def credential(self) -> tuple[str, str] | None:
        if self._scheme == "bearer":
            if time.monotonic() >= self._renew_at:
                self._renew()
            return self._base, f"Bearer {self._tokens[-1]}"
        if self._scheme and self._login:
            return self._base, f"Basic {self._login.encoded}"
        return None

    def refusal(self) -> Failure:
        host, repository = self._reference.host, self._reference.repository
        how = f"`apptainer registry login -u USER oras://{host}` or `docker login {host}`"
        if self._login is None:
            return Failure(
                f"{host} wants a login for {repository}, or has no such repository",
                f"log in with {how}",
            )
        return Failure(
            f"{host} does not accept the login from {self._login.source} for {repository}",
            f"check the name and your rights to it, or log in again with {how}",
        )

    def scrub(self, text: str) -> str:
        """Servers may quote a request in their errors."""
        login = self._login if self._scheme else None
        own = (login.encoded, login.secret, quote_plus(login.secret)) if login else ()
        for secret in filter(None, (*self._tokens, *own)):
            text = text.replace(secret, "***")
        return sources.redact(text)

    @cached_property
    def _login(self) -> Login | None:
        return logins.find(self._reference)

    def _renew(self) -> None:
        asked = time.monotonic()
        response = self._ask_for_token()
        body = transport.read(response, 1 << 20)
        if response.status_code in (400, 401, 403):
            raise self.refusal()
        if response.status_code >= 500 or response.status_code == 429:
            raise requests.HTTPError(f"its token service answers {response.status_code}")
        try:
            answer = json.loads(body)
            token = answer.get("token") or answer["access_token"]
            lifetime = float(answer.get("expires_in") or _DEFAULT_LIFETIME)
            self._tokens.append(re.findall(r"\A[!-~]+\Z", token)[0])
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            raise Failure(
                f"{self._reference.host}'s token service gave no token ({response.status_code})",
                "try again later, or tell the registry's admin",
            ) from None
        self._renew_at = asked + lifetime / 2

    def _ask_for_token(self) -> requests.Response:
        realm, login = self._realm(), self._login
        fields = {"service": self._challenge.get("service", ""), "scope": self._scope}
        if login and login.is_refresh_token:
            fields |= {"grant_type": "refresh_token", "refresh_token": login.secret}
            form = {"Content-Type": "application/x-www-form-urlencoded"}
            body = urlencode(fields | {"client_id": "gpuimage"}).encode()
            return self._http.send("POST", realm, headers=form, body=body, follow=False)
        url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(fields)}"
        credential = (realm, f"Basic {login.encoded}") if login else None
        return self._http.send("GET", url, credential=credential)

    def _realm(self) -> str:
        """The token service. The login goes there, so it must be as safe as the registry."""
        realm = self._challenge.get("realm", "")
        try:
            service, registry = urlsplit(realm), urlsplit(self._base)
            near = service.hostname == registry.hostname or (
                is_loopback(service.netloc) and is_loopback(registry.netloc)
            )
            if service.scheme == "https" or (service.scheme == registry.scheme and near):
                return realm
        except ValueError:
            pass
        raise Failure(
            f"{self._reference.host} names a token service without TLS: {self.scrub(realm)[:200]}",
            "no login was sent; tell the registry's admin",
        )
