"""Anthropic's and OpenAI's SDK clients: recognising one, choosing its key, and making it again elsewhere."""

import os
from collections.abc import Callable
from functools import partial
from inspect import iscoroutinefunction, signature
from typing import Any
from urllib.request import getproxies

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import Model
from orchestrate_kit.models.servers import is_this_machine

NO_KEY = "none"  # for a server that needs no key, since the SDKs insist on one


def own_key(model: Model) -> str | None:
    """The key for a model with a `key_env` or a `url`. None for any other, which takes its SDK's default."""
    if model.key_env and not os.environ.get(model.key_env, "").strip():
        raise PlanError(f"The model `{model.id}` takes its key from {model.key_env}. Set that in the environment.")
    return os.environ[model.key_env].strip() if model.key_env else NO_KEY if model.url else None


def headers_set_by(variable: str) -> list[str]:
    """The headers that an SDK adds from the environment. They may be credentials, so no other server gets them."""
    return [line.partition(":")[0].strip() for line in os.environ.get(variable, "").splitlines() if ":" in line]


def api_of(client: Any) -> str:
    return "openai" if hasattr(client, "chat") else "anthropic"


def is_async_client(client: Any) -> bool:
    return iscoroutinefunction(getattr(client, "close", None))


def is_sdk_client(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in ("anthropic", "openai") and hasattr(type(value), "with_options")


def _has_own_transport(client: Any) -> bool:
    return "Wrapper" not in type(client._client).__name__


def without_proxy(client: Any) -> Any:
    """For a server on this machine, a client that ignores `HTTP_PROXY` and its like. Otherwise the client itself."""
    host = client.base_url.host
    if not is_this_machine(host) or _has_own_transport(client) or not getproxies():
        return client
    import httpx2

    direct = httpx2.AsyncHTTPTransport(limits=httpx2.Limits(max_connections=None))
    return client.with_options(http_client=httpx2.AsyncClient(transport=direct, follow_redirects=True))


def for_endpoint(is_async: bool) -> dict[str, Any]:
    """The settings of a client for an attempt's endpoint. It ignores any proxy, and has no timeout since a call may
    wait for the budget. It loads no certificates, which takes longer than a call, since the endpoint is plain HTTP."""
    import httpx2

    make = httpx2.AsyncClient if is_async else httpx2.Client
    direct = make(trust_env=False, verify=False, limits=httpx2.Limits(max_connections=None))
    return {"http_client": direct, "timeout": None}


def remade(client: Any) -> Callable[[], Any]:
    """A picklable function that makes a client like this one. Raises TypeError if it is more than its settings."""
    is_plain = type(client).__name__.removeprefix("Async") in ("Anthropic", "OpenAI")
    if not is_plain or getattr(client, "credentials", None) or _has_own_transport(client):
        raise TypeError("it is a cloud client, or has a transport of its own. For the scripted API, use `api.serve()`")
    names = ("api_key", "auth_token", "organization", "project", "timeout", "max_retries")
    settings = {name: getattr(client, name) for name in names if name in signature(type(client)).parameters}
    extras = {"default_headers": client._custom_headers, "default_query": client._custom_query}
    make: Callable[..., Any] = type(client)
    return partial(make, base_url=str(client.base_url), **settings, **extras)
