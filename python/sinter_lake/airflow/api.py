"""Calls a cluster's JSON API, and outlasts a change of leader."""

import asyncio
import itertools
import json
import ssl
import time
from collections.abc import Iterable
from typing import Any, Self

import httpx
from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

from sinter_lake.errors import InvalidError, NotFoundError, UnavailableError, UsageError

DEFAULT_PORT = 7451
LEADER_TIMEOUT_SECONDS = 300
PROBE_SECONDS = 10
ERRORS = {400: UsageError, 404: NotFoundError}

Json = dict[str, Any]


class Api:
    """The connection's host lists the coordinators, with commas between. Its password is the token.

    The extra `tls_ca` names the file of the authority that signed their certificates.
    """

    def __init__(self, connection: Any) -> None:
        hosts = [host.strip().rstrip("/") for host in (connection.host or "").split(",")]
        if not any(hosts):
            raise UsageError(
                f"the connection {connection.conn_id} has no host; list the coordinators there"
            )
        self._urls = itertools.cycle([_url(host, connection) for host in hosts if host])
        self._url = next(self._urls)
        self._headers = (
            {"Authorization": f"Bearer {connection.password}"} if connection.password else {}
        )
        # `extra_dejson` makes a blocking call to Airflow, which can deadlock the triggerer.
        extra = json.loads(connection.extra or "{}")
        self._tls = ssl.create_default_context(cafile=extra.get("tls_ca"))

    @classmethod
    async def connect(cls, conn_id: str) -> Self:
        try:
            return cls(await BaseHook.aget_connection(conn_id))
        except AirflowNotFoundException:
            # Under `airflow dags test`, only the blocking call reaches Airflow's database.
            return cls(await asyncio.to_thread(BaseHook.get_connection, conn_id))

    async def call(self, path: str, body: Json | None = None, seconds: float = 60) -> Json:
        """Sends a POST if there is a body. Every call is safe to repeat."""
        deadline: float | None = None
        timeout = httpx.Timeout(seconds, connect=5)
        async with httpx.AsyncClient(
            headers=self._headers, verify=self._tls, timeout=timeout
        ) as http:
            while True:
                try:
                    response = await self._send(http, path, body)
                    if response.status_code < 500:
                        return _document(response)
                    cause = response.text
                except httpx.TransportError as error:
                    cause = repr(error)
                # The time counts from the first failure, because a call may itself take longer.
                deadline = deadline or time.monotonic() + LEADER_TIMEOUT_SECONDS
                if time.monotonic() > deadline:
                    raise UnavailableError(f"no leader answered at {self._url}: {cause}")
                self._url = next(self._urls)
                await asyncio.sleep(1)

    async def _send(self, http: httpx.AsyncClient, path: str, body: Json | None) -> httpx.Response:
        """Probes the coordinator during a long call, because a frozen one would never answer."""
        method = "GET" if body is None else "POST"
        request = asyncio.create_task(http.request(method, f"{self._url}/api/v1/{path}", json=body))
        try:
            while True:
                await asyncio.wait([request], timeout=PROBE_SECONDS)
                if request.done():
                    return request.result()
                await http.get(f"{self._url}/healthz", timeout=PROBE_SECONDS)
        finally:
            request.cancel()

    async def wait(self, ids: Iterable[str]) -> list[Json]:
        """Returns the jobs once all have ended."""
        jobs = []
        for job_id in ids:
            while (job := await self.call(f"jobs/{job_id}?wait=20s"))["ended_at"] is None:
                pass
            jobs.append({key: job[key] for key in job.keys() - {"groups", "running"}})
        return jobs

    async def cancel(self, ids: list[str]) -> None:
        # The last go first, so that no queued job starts in the place of a cancelled one.
        for job_id in reversed(ids):
            await self.call(f"jobs/{job_id}/cancel", {})


def _url(host: str, connection: Any) -> str:
    url = httpx.URL(host if "://" in host else f"{connection.schema or 'http'}://{host}")
    has_port = url.port is not None or "://" in host
    return str(url if has_port else url.copy_with(port=connection.port or DEFAULT_PORT))


def _document(response: httpx.Response) -> Json:
    if response.headers.get("content-type") != "application/json":
        raise UsageError(
            f"{response.url} is not Sinter's API; check the connection's host and port"
        )
    document: Json = response.json()
    if response.is_error:
        raise ERRORS.get(response.status_code, InvalidError)(document["error"])
    return document
