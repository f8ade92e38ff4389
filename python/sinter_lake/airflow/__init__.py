"""An operator that runs Sinter's commands on a cluster. It needs `sinter-lake[airflow]`."""

from sinter_lake.airflow.operator import SinterOperator

__all__ = ["SinterOperator"]
