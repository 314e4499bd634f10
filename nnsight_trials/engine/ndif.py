"""Talking to an NDIF server: the preflight, retries, and errors that never show the key."""

import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, TypeVar

import httpx
from nnsight import CONFIG
from nnsight.intervention.backends.remote import RemoteBackend, RemoteError

from ..console import notice
from ..errors import TrialsError, brief

BACK_OFF_SECONDS = (1, 2, 4, 8, 16)
REQUEST_SECONDS = 60
COMPARED = ("nnsight", "transformers", "torch")
KEY_ADVICE = "Get one at https://login.ndif.us, then run `nnsight login` or set NDIF_API_KEY."
T = TypeVar("T")


class Unreachable(TrialsError):
    """The server is down, and may have lost the jobs that it held."""


def redacted(text: object) -> str:
    key = (CONFIG.API.APIKEY or "").strip()
    return str(text).replace(key, "<key>").replace(repr(key)[1:-1], "<key>") if key else str(text)


def host() -> str:
    """The server's address, without any password in it."""
    return str(httpx.URL(CONFIG.API.HOST).copy_with(userinfo=b""))


def backend(model_key: str, env: dict[str, Any], job_id: str | None = None) -> Any:
    found = RemoteBackend(model_key, api_key=CONFIG.API.APIKEY.strip(), env=env, blocking=False, job_id=job_id)
    found.display.enabled = False  # it would print the server's words, key and all
    return found


def patiently(call: Callable[[], T], waits: tuple[int, ...] | None = None) -> T:
    """Retry network faults and busy servers. A job's own failure passes through as a `RemoteError`."""
    for wait in (*(BACK_OFF_SECONDS if waits is None else waits), None):
        try:
            return call()
        except (RemoteError, httpx.HTTPError) as error:
            cause = error if isinstance(error, httpx.HTTPError) else error.__cause__
            if not isinstance(cause, httpx.HTTPError):
                raise
            status, body = (
                (cause.response.status_code, cause.response.text)
                if isinstance(cause, httpx.HTTPStatusError)
                else (503, "")
            )
            said = brief(redacted(error))
            if status in (401, 403) or (status == 400 and "key" in body.lower()):
                raise TrialsError(f"NDIF at {host()} does not accept your API key. {KEY_ADVICE}") from None
            if status < 500 and status not in (408, 429):
                raise TrialsError(f"NDIF at {host()} refused the request: {said}") from None
        if wait:
            time.sleep(wait)
    raise Unreachable(
        f"NDIF at {host()} does not answer ({said}). Check NDIF_HOST and the service's status, then run the "
        "same command again."
    )


def get(path: str, waits: tuple[int, ...] | None = None) -> Any:
    def request() -> Any:
        headers = {"ndif-api-key": CONFIG.API.APIKEY.strip()}
        return httpx.get(CONFIG.API.HOST + path, headers=headers, timeout=REQUEST_SECONDS).raise_for_status().json()

    try:
        return patiently(request, waits)
    except ValueError:
        raise TrialsError(f"{host()} is not an NDIF server. Check NDIF_HOST.") from None


def preflight(name: str) -> dict[str, Any]:
    """Check the key, the server and the model. Returns what the manifest should say of the server."""
    key = (CONFIG.API.APIKEY or "").strip()
    if not key or not (key.isascii() and key.isprintable()):
        raise TrialsError(f"A remote run needs {'a valid' if key else 'an'} NDIF API key. {KEY_ADVICE}")
    if not CONFIG.API.HOST.startswith(("http://", "https://")):
        raise TrialsError("NDIF_HOST must start with http:// or https://.")
    get("/whoami", BACK_OFF_SECONDS[:2])  # a wrong address should not take half a minute to show
    deployments = get("/status").get("deployments", {}).values()
    running = sorted({str(found.get("repo_id")) for found in deployments if found.get("deployment_level") == "HOT"})
    if name.lower() not in map(str.lower, running):
        notice(f"{name} is not running on NDIF, which will try to deploy it. Running: {', '.join(running) or 'none'}.")
    packages = get("/env").get("packages", {})
    versions = {package: str(packages.get(package, "unknown")) for package in COMPARED}
    differing = [
        f"{package} {theirs} (here {version(package)})"
        for package, theirs in versions.items()
        if theirs.split("+")[0] != version(package).split("+")[0]
    ]
    if differing:
        notice(f"The server has {', '.join(differing)}.")
    return {"backend": "ndif", "device": "remote", "server": versions}
