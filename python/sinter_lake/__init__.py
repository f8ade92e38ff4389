"""Sinter keeps Iceberg, Delta, Hudi and plain Parquet tables cheap to query.

Each command is a function, each flag a keyword argument, and each key of its JSON an attribute of
the result:

    import sinter_lake

    result = sinter_lake.compact("lake.db.events", target_size="256MB")
    print(result.before.data_files, result.after.data_files)
"""

from sinter_lake import results as results
from sinter_lake._commands import *  # noqa: F403
from sinter_lake._commands import Settings as Settings
from sinter_lake._progress import Progress as Progress
from sinter_lake.errors import *  # noqa: F403
