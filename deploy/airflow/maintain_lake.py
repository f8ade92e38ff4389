"""An example DAG, which keeps a namespace's tables in order every night.

It needs `sinter-lake[airflow]`, and a connection `sinter_default` whose host lists the
coordinators and whose password is an operator's token.
"""

from datetime import timedelta

from airflow.sdk import DAG

from sinter_lake.airflow import SinterOperator

with DAG(
    "maintain_lake",
    schedule="@daily",
    params={"tables": "lake.db.*"},
    default_args={"retries": 3, "retry_delay": timedelta(seconds=10)},
):
    compact = SinterOperator(
        task_id="compact",
        table="{{ params.tables }}",
        options={"target_size": "256MB", "min_input_files": 2},
        deferrable=True,
    )
    expire = SinterOperator(
        task_id="expire",
        table="{{ params.tables }}",
        command="expire",
        options={"older_than": "7d"},
    )
    compact >> expire
