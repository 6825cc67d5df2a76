"""The URL of a request that we write. Azure and Vertex put more in it than the wire's own path."""

import ipaddress
from urllib.parse import quote

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.providers.access import Access, joined


def is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def url_of(access: Access, path: str, model: str) -> str:
    """`path` is the wire's own."""
    entry, base = access.entry, access.base_url
    match entry.addressing:
        case "plain":
            return joined(base, path)
        case "versioned":
            return f"{base.removesuffix('/v1')}/v1{path}"
        case "deployment":
            base = base.removesuffix("/v1").removesuffix("/openai") + "/openai"
            if not access.api_version:
                return f"{base}/v1{path}"
            deployment = "" if path == "/responses" else f"/deployments/{quote(model, safe='')}"
            return f"{base}{deployment}{path}?api-version={quote(access.api_version, safe='')}"
        case "project":
            # A key alone reaches only Google's own models.
            place = f"/projects/{quote(access.project or '', safe=':')}/locations/{access.region or 'global'}"
            if not access.project and not (path.startswith("/v1beta") and access.key_variable in entry.key_headers):
                raise SettingsError(f"{entry.title} needs a project. Set {entry.project_variables[0]}.")
            path = path.replace("/v1beta/", "/publishers/google/", 1)
            return joined(base, f"/v1{place if access.project else ''}{path}")
