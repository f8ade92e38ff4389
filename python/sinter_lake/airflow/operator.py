"""The operator."""

import asyncio
import time
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from airflow.sdk import BaseHook, BaseOperator, Context, conf

from sinter_lake._invocation import text_of
from sinter_lake.airflow.api import Api, Json
from sinter_lake.airflow.trigger import SinterTrigger
from sinter_lake.errors import IncompleteError

# A pattern's tables are listed, and a dry run reads their metadata, before the answer comes.
SUBMIT_SECONDS = 2 * 3600


class SinterOperator(BaseOperator):
    """Runs a command on a table or a pattern, and returns the result of each job.

    A retry follows the jobs of an earlier try instead of starting them again, unless those have
    failed. Clearing the task cancels its jobs, and then starts new ones.

    :param table: A table's name, path or URL, or a pattern such as `lake.db.*`.
    :param command: A stage such as `compact` or `expire`, or `maintain`.
    :param options: The command's flags, such as `{"target_size": "256MB"}`.
    :param conn_id: A connection to the coordinators.
    :param deferrable: Whether to wait in the triggerer instead of a worker.
    """

    template_fields: Sequence[str] = ("table", "command", "options", "conn_id")

    def __init__(
        self,
        *,
        table: str,
        command: str = "compact",
        options: Mapping[str, Any] | None = None,
        conn_id: str = "sinter_default",
        deferrable: bool = conf.getboolean("operators", "default_deferrable", fallback=False),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.table = table
        self.command = command
        self.options = options or {}
        self.conn_id = conn_id
        self.deferrable = deferrable
        self._running: tuple[Api, list[str]] | None = None
        self._is_killed = False

    def execute(self, context: Context) -> list[Json]:
        timeout = self.execution_timeout
        deadline = time.time() + timeout.total_seconds() if timeout else None
        api = Api(BaseHook.get_connection(self.conn_id))
        submitted = asyncio.run(self._submit(api, context["ti"]))
        ids, errors = [job["job"] for job in submitted["jobs"]], submitted["errors"]
        self.log.info("The cluster has these jobs: %s", ", ".join(ids) or "none")
        if self._is_killed:
            # The signal came before the jobs' ids were known.
            asyncio.run(api.cancel(ids))
        elif self.deferrable and any(job["ended_at"] is None for job in submitted["jobs"]):
            trigger = SinterTrigger(self.conn_id, ids, errors, deadline)
            self.defer(trigger=trigger, method_name="conclude")
        self._running = api, ids
        jobs = asyncio.run(api.wait(ids))
        return [*submitted["plans"], *self.conclude(context, {"jobs": jobs, "errors": errors})]

    async def _submit(self, api: Api, task: Any) -> Json:
        """An id starts its jobs once, so each try takes the first id whose jobs have not failed."""
        body = {
            key.replace("_", "-"): text_of(own)
            for key, own in self.options.items()
            if own is not None
        }
        body |= {"table": self.table, "stage": self.command.replace("_", "-")}
        # Airflow raises `max_tries` when a task is cleared, and leaves it alone for a retry.
        run = (task.dag_id, task.run_id, task.task_id, task.map_index, task.max_tries, body)
        for attempt in range(max(task.try_number, 1)):
            job_id = uuid.uuid5(uuid.NAMESPACE_URL, repr((*run, attempt)))
            submitted = await api.call("bulk-jobs", body | {"job-id": str(job_id)}, SUBMIT_SECONDS)
            if not any(job["exit_code"] or job["cancelled_by"] for job in submitted["jobs"]):
                break
        return submitted

    def conclude(self, context: Context, event: Json) -> list[Json]:
        faults = [*event["errors"], *(_fault(job) for job in event["jobs"] if job["exit_code"])]
        if faults:
            raise IncompleteError("; ".join(faults))
        return [job["result"] for job in event["jobs"]]

    def on_kill(self) -> None:
        self._is_killed = True
        if self._running:
            api, ids = self._running
            # Airflow calls this from a signal handler, while this thread's event loop is running.
            with ThreadPoolExecutor() as other_thread:
                other_thread.submit(asyncio.run, api.cancel(ids)).result()


def _fault(job: Json) -> str:
    given_up = [group["reason"] for group in job["given_up"]]
    cause = job["error"] or (given_up[0] if given_up else f"see `sinter jobs show {job['job']}`")
    ending = f"{job['state']}, with the exit code {job['exit_code']}"
    return f"{job['stage']} on {job['table']} is {ending}: {cause}"
