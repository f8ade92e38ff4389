"""Runs the program, and turns what it prints into a result or an exception."""

import json
import logging
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from tempfile import TemporaryFile
from typing import IO, Any, TypeVar

from sinter_lake._document import Document
from sinter_lake._invocation import Invocation, invocation
from sinter_lake._progress import OnProgress, Progress, listener
from sinter_lake.errors import BY_KIND, DamageError, IncompleteError, SinterError, UsageError

EXIT_USAGE = 2
LEVELS = {"ERROR": logging.ERROR, "WARN": logging.WARNING, "INFO": logging.INFO}

Result = TypeVar("Result", bound=Document)
log = logging.getLogger("sinter_lake")


def run(
    kind: type[Result], words: Sequence[str], argument: Any, given: Mapping[str, Any]
) -> Result:
    options = dict(given)
    check = options.pop("check", True)
    with listener(options.pop("progress", None)) as on_progress, TemporaryFile("w+") as output:
        call = invocation(words, argument, options | {"progress_json": on_progress is not None})
        code, messages = _follow(call, output, on_progress)
        output.seek(0)
        printed = output.read()
    if not printed:
        message = messages.removeprefix("error: ")
        message = re.split("\n\n(?:Usage:|For more information)", message)[0].strip()
        error = UsageError if code == EXIT_USAGE else SinterError
        raise error(message or f"sinter ended with the code {code}")
    result = kind(json.loads(printed, object_hook=Document))
    if "kind" in result:
        raise BY_KIND.get(result["kind"], SinterError)(result["error"], result)
    if code != 0 and check:
        raise _shortfall(result, messages)
    return result


def _follow(call: Invocation, output: IO[str], on_progress: OnProgress | None) -> tuple[int, str]:
    """Returns the exit code, and what the program wrote that is neither a log line nor progress."""
    messages = []
    # In a session of its own the program gets one signal, from us. A second would stop it at once.
    with subprocess.Popen(
        call.command,
        env=call.environment,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            for line in process.stderr or []:
                if not line.startswith("{"):
                    messages.append(line)
                elif "progress" not in (record := json.loads(line)):
                    level = LEVELS.get(record.pop("level", ""), logging.DEBUG)
                    del record["timestamp"]
                    log.log(level, "%s %s", record.pop("message", ""), record or "")
                elif on_progress:
                    on_progress(Progress(**record["progress"]))
        except BaseException:
            process.send_signal(signal.SIGINT)
            process.communicate()
            raise
    return process.returncode, "".join(messages)


def _shortfall(result: Document, messages: str) -> SinterError:
    tables = result.get("tables", [result])
    for table in tables:
        if table.get("verdict") == "damaged":
            first = next(own for own in table.findings if not own.mended)
            count = f"{table.table} has {table.damaged_files} damaged file(s)"
            example = f"{first.path}: {first.detail}; {first.remedy}"
            return DamageError(f"{count}, such as {example}", result)
    causes = [line.removeprefix("error: ") for line in messages.splitlines()]
    causes += [f"{table.table}: {cause}" for table in tables for cause in _causes(table)]
    cause = causes[0] if causes else "see the exception's result"
    return IncompleteError(f"some work failed or remains: {cause}", result)


def _causes(report: Document) -> list[str]:
    causes = [report.get("error")]
    causes += [own.reason for own in report.get("given_up", [])]
    causes += [own.detail for own in report.get("checks", []) if own.result == "failed"]
    causes += [own.reason for own in report.get("receipt", {}).get("held_by", []) if not own.until]
    causes += [cause for stage in report.get("stages", []) for cause in _causes(stage)]
    return list(filter(None, [*causes, report.get("unfinished")]))
