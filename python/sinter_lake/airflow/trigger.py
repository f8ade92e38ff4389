"""Waits for jobs in Airflow's triggerer, so that no worker slot is held."""

from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from sinter_lake.airflow.api import Api


class SinterTrigger(BaseTrigger):
    def __init__(self, conn_id: str, job_ids: list[str], errors: list[str]) -> None:
        super().__init__()
        self.conn_id = conn_id
        self.job_ids = job_ids
        # These travel in the event, because `airflow dags test` drops the arguments of `defer`.
        self.errors = errors

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"conn_id": self.conn_id, "job_ids": self.job_ids, "errors": self.errors}
        return f"{__name__}.SinterTrigger", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        api = await Api.connect(self.conn_id)
        yield TriggerEvent({"jobs": await api.wait(self.job_ids), "errors": self.errors})

    async def on_kill(self) -> None:
        """Airflow calls this when the task is cleared or marked, not when it moves the trigger."""
        await (await Api.connect(self.conn_id)).cancel(self.job_ids)
