"""AWS's SigV4, by botocore, which is loaded only when a request is signed."""

import threading
from collections.abc import Mapping
from typing import Any

from pytest_inferock.core.errors import SettingsError, needs_extra
from pytest_inferock.core.secrets import Secret

# What a signature adds to a request, besides Authorization.
SIGNATURE_HEADERS = ("x-amz-date", "x-amz-security-token", "x-amz-content-sha256")
_STATIC = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class Signer:
    def __init__(self, service: str, environ: Mapping[str, str]) -> None:
        self._service = service
        self._static = [Secret(environ.get(name, "").strip()) for name in _STATIC]
        self._source: Any = None
        self._lock = threading.Lock()
        # The credentials last used. AWS quotes the session token when it rejects a signature.
        self.secrets: list[Secret] = []

    def credentials(self) -> Any:
        """Blocks while botocore finds or renews them. Raises SettingsError."""
        try:
            from botocore.credentials import Credentials
            from botocore.exceptions import BotoCoreError, ClientError
            from botocore.session import Session
        except ImportError:
            raise SettingsError(needs_extra("Signing for AWS", "bedrock")) from None
        key_id, secret, token = (each.reveal() for each in self._static)
        try:
            with self._lock:
                if self._source is None:
                    static = key_id and secret
                    self._source = Credentials(key_id, secret, token or None) if static else Session().get_credentials()
                frozen = self._source and self._source.get_frozen_credentials()
        except (BotoCoreError, ClientError, OSError) as error:
            # Its words may quote what a credential process printed.
            raise SettingsError(f"The AWS credentials cannot be used ({type(error).__name__}). Renew them.") from None
        if not frozen:
            raise SettingsError(f"No AWS credentials were found. Set AWS_PROFILE, or {_STATIC[0]} and {_STATIC[1]}.")
        self.secrets = [Secret(value) for value in (frozen.access_key, frozen.secret_key, frozen.token) if value]
        return frozen

    def sign(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes, region: str | None
    ) -> dict[str, str]:
        """The headers to add."""
        if not region:
            raise SettingsError("A signature for AWS names a region. Set AWS_REGION.")
        credentials = self.credentials()
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        # Only those that AWS wants signed: an HTTP client may change the others.
        signed = {name: value for name, value in headers.items() if name.startswith(("x-amz", "content-type"))}
        request = AWSRequest(method, url, signed, body)
        SigV4Auth(credentials, self._service, region).add_auth(request)
        return {name.lower(): value for name, value in request.headers.items()}
