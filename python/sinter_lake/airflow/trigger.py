"""Waits for jobs in Airflow's triggerer, so that no worker slot is held."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from sinter_lake.airflow.api import Api


class SinterTrigger(BaseTrigger):
    """Cancels the jobs at `deadline`, a Unix time, because Airflow times out no deferred task."""

    def __init__(
        self, conn_id: str, job_ids: list[str], errors: list[str], deadline: float | None = None
    ) -> None:
        super().__init__()
        self.conn_id = conn_id
        self.job_ids = job_ids
        # These travel in the event, because `airflow dags test` drops the arguments of `defer`.
        self.errors = errors
        self.deadline = deadline

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"conn_id": self.conn_id, "job_ids": self.job_ids, "errors": self.errors}
        return f"{__name__}.SinterTrigger", arguments | {"deadline": self.deadline}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        api = await Api.connect(self.conn_id)
        seconds, errors = self.deadline and self.deadline - time.time(), self.errors
        try:
            jobs = await asyncio.wait_for(api.wait(self.job_ids), seconds)
        except TimeoutError:
            await api.cancel(self.job_ids)
            jobs, errors = [], [*errors, "the jobs were cancelled at the task's execution_timeout"]
        yield TriggerEvent({"jobs": jobs, "errors": errors})

    async def on_kill(self) -> None:
        """Airflow calls this when the task is cleared or marked, not when it moves the trigger."""
        await (await Api.connect(self.conn_id)).cancel(self.job_ids)
