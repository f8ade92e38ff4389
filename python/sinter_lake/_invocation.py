"""Turns keyword arguments into a command line. Whatever may be a secret goes into a variable."""

import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from importlib import metadata
from typing import Any

from sinter_lake._tables import address_of
from sinter_lake.errors import SinterError, UsageError

VARIABLES = {
    "catalog_uri": "SINTER_CATALOG_URI",
    "catalog_properties": "SINTER_CATALOG_PROPERTY",
    "storage_properties": "SINTER_STORAGE_PROPERTY",
    "token": "SINTER_TOKEN",
}
PROPERTIES = ("catalog_properties", "storage_properties")
LOCAL_SETTINGS = ("catalog_uri", *PROPERTIES)
# SINTER_COORDINATOR alone does not send these to a cluster.
LOCAL_COMMANDS = ("check", "demo", "files", "init")


@dataclass
class Invocation:
    command: list[str]
    environment: dict[str, str]


def binary() -> str:
    """Returns the program that was installed with this package, unless SINTER_BIN names another."""
    if path := os.environ.get("SINTER_BIN"):
        return path
    for package in metadata.distributions(name="sinter-lake"):
        for file in package.files or []:
            if file.name == "sinter":
                return str(file.locate())
    raise SinterError("the sinter program is missing; install sinter-lake again")


def text_of(value: Any) -> str:
    """Returns a value as it would be typed after a flag."""
    match value:
        case bool():
            return str(value).lower()
        case timedelta():
            return f"{value // timedelta(milliseconds=1)}ms"
        case datetime(tzinfo=None):
            # Python reads such a time as local and Sinter as UTC, which would move a cut-off.
            raise UsageError(f"the time {value} has no zone; give one, as in datetime.now(UTC)")
        case date():
            return value.isoformat()
        case Mapping():
            lines = [f"{key}={text_of(own)}" for key, own in value.items() if own is not None]
            if any("\n" in line for line in lines):
                raise UsageError("a property cannot hold a line break; check its value")
            return "\n".join(lines)
        case list() | tuple():
            return ",".join(map(text_of, value))
    return str(value)


def keywords(own: dict[str, Any], settings: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """Joins a function's own arguments with its settings, which must be keys of `kind`."""
    for key in settings.keys() - kind.__annotations__.keys():
        close = difflib.get_close_matches(key, [*own, *kind.__annotations__], n=1)
        remedy = f"did you mean `{close[0]}`?" if close else "see the function's help()"
        raise UsageError(f"there is no argument `{key}`; {remedy}")
    return {**own, **settings}


def invocation(words: Sequence[str], argument: Any, options: Mapping[str, Any]) -> Invocation:
    options = {key: value for key, value in options.items() if value is not None}
    if not options.get("coordinator"):
        options.pop("coordinator", None)
    is_in_cluster = "coordinator" in options or (
        os.environ.get("SINTER_COORDINATOR") and words[0] not in LOCAL_COMMANDS
    )
    if is_in_cluster and (unused := options.keys() & LOCAL_SETTINGS):
        raise UsageError(
            f"{unused.pop()} has no effect with coordinator, because the cluster uses its own "
            "settings; leave it out"
        )
    arguments = [] if argument is None else argument
    if argument is not None and (words[0] != "workers" or isinstance(argument, str)):
        address = address_of(argument)
        arguments = [address.argument]
        for key in PROPERTIES:
            options[key] = getattr(address, key) | dict(options.get(key, {}))
        options.setdefault("catalog_uri", options["catalog_properties"].get("uri"))

    environment, flags = dict(os.environ), []
    if "token" in options:
        environment.pop("SINTER_TOKEN_FILE", None)
    for key, value in options.items():
        flag = key.replace("_", "-")
        if key in VARIABLES:
            # The argument replaces the whole variable, so that no two credentials are mixed.
            environment |= {VARIABLES[key]: text_of(value)} if value else {}
        elif key == "verbose":
            flags += ["--verbose"] * value
        elif value is False and key == "unique_key":
            environment.pop("SINTER_UNIQUE_KEY", None)
        elif value is False:
            # A switch has no flag that turns it off, but its variable does.
            environment[f"SINTER_{key.upper()}"] = "false"
        else:
            flags.append(f"--{flag}" if value is True else f"--{flag}={text_of(value)}")
    own = ["--json", "--log-format=json"]
    return Invocation([binary(), *words, *own, *flags, "--", *arguments], environment)
