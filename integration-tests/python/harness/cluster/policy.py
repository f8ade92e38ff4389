"""Coordinators with local workers that watch tables, as their operator sees and steers them."""

import json
import uuid
from contextlib import AbstractContextManager
from datetime import datetime
from functools import partial
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import NoSuchNamespaceError

from harness.cluster.cluster import Cluster
from harness.cluster.node import Node
from harness.iceberg import rest_adapter
from harness.iceberg.policy_table import PolicyTable
from harness.iceberg.rest_catalog import Reply, error
from harness.proxies.http import Hold, Proxy
from harness.servers.s3 import BUCKET, S3
from harness.sinter import Report
from harness.waiting import wait_for

# Unless a test says otherwise, changes are seen at once, every partition is cold, and no table is
# verified. A key whose value is None is left out.
EAGER = {"check_every": "200ms", "cold_for": "0s", "verify": False}
EVERY_TABLE = '[tables."lake.db.*"]\n[tables."rest.db.*"]\n'
UNIT_SEPARATOR = "\x1f"


class PolicyDeployment:
    """A cluster with two catalogs: `lake` is SQLite, and `rest` is reached through the proxy
    `rest`.
    """

    def __init__(self, cluster: Cluster, s3: S3, folder: Path) -> None:
        self.cluster = cluster
        self.s3 = s3
        self.folder = folder
        self.url = f"s3://{BUCKET}/{uuid.uuid4().hex[:8]}"
        self.store = cluster.coordinator_store
        self.catalogs = {name: self._catalog(name) for name in ("lake", "rest")}
        # No worker dies here, and a starved one must not look dead.
        cluster.settings["SINTER_LEASE_TTL"] = "30s"
        enter = cluster.stack.enter_context
        self.rest = enter(Proxy(enter(serve_catalog_with_listings(self.catalogs["rest"]))))

    def table(self, name: str, on_s3: bool = False, **options: Any) -> PolicyTable:
        catalog, _, identifier = name.partition(".")
        options |= {"location": f"{self.url}/{name}"} if on_s3 else {}
        return PolicyTable(self.catalogs[catalog], identifier, **options)

    def filled(self, name: str, partitions: str = "a", **options: Any) -> PolicyTable:
        """Creates a table with three small files in each partition."""
        table = self.table(name, **options)
        table.append(partitions)
        return table

    def configure(self, sections: str = EVERY_TABLE, **policy: object) -> str:
        """Replaces `sinter.toml`, and returns its text. Keywords are the keys of `[policy]`."""
        lines = [f'[catalog.lake]\nuri = "{self.catalogs["lake"].properties["uri"]}"']
        lines += [f'[catalog.rest]\nuri = "{self.rest.endpoint}"', "[policy]"]
        given = {key: value for key, value in (EAGER | policy).items() if value is not None}
        lines += [f"{key.replace('_', '-')} = {json.dumps(value)}" for key, value in given.items()]
        self.cluster.config = "\n".join([*lines, sections])
        for node in self.cluster.coordinators:
            draft = node.log.with_name("draft.toml")
            draft.write_text(self.cluster.config)
            draft.replace(draft.with_name("sinter.toml"))
        return self.cluster.config

    def start(self, sections: str = EVERY_TABLE, **policy: object) -> Node:
        self.configure(sections, **policy)
        self.add_coordinator()
        return self.cluster.leader()

    def add_coordinator(self) -> Node:
        node = self.cluster.add_coordinator("--local-workers", 2)
        node.wait_for_line("listening")
        return node

    def reload(self, sections: str = EVERY_TABLE, **policy: object) -> None:
        """Changes the config, and waits until the leader has taken it."""
        leader = self.cluster.leader()
        before = len(leader.logged("config reloaded"))
        self.configure(sections, **policy)
        wait_for("the config to be read", lambda: len(leader.logged("config reloaded")) > before)

    def ask(self, *arguments: object) -> Report:
        return self.cluster.run(*arguments, "--json").report()

    def tables(self) -> dict[str, Report]:
        return {table["table"]: table for table in self.ask("tables", "list")["tables"]}

    def wait_for(self, table: object, state: str, **facts: object) -> Report:
        """Waits for a state with these keys or totals, and returns what `tables show` has then."""
        name, seen = name_of(table), ["nothing"]

        def look() -> Report | None:
            finished = self.cluster.run("tables", "show", name, "--json")
            seen[0] = finished.stdout or finished.stderr
            if finished.code != 0:
                return None
            shown = finished.report()
            found = shown | (shown["totals"] or {})
            is_met = all(found.get(key) == value for key, value in facts.items())
            is_settled = shown["reason"] != "it is being read"
            return shown if is_met and is_settled and shown["state"] == state else None

        try:
            return wait_for(f"{name} to be {state} {facts}", look)
        except AssertionError as failure:
            failure.add_note(f"last seen: {seen[0]}")
            raise

    def jobs(self, table: object) -> list[Report]:
        """Returns the table's jobs, oldest first."""
        return [job for job in self.cluster.jobs()[::-1] if job["table"] == name_of(table)]

    def time_of(self, message: str, **fields: object) -> float:
        """Returns when a line was logged, in seconds. A job's own times have only whole seconds."""
        line = self.cluster.leader().wait_for_line(message, **fields)
        return datetime.fromisoformat(line["timestamp"]).timestamp()

    def span_of(self, job: Report) -> tuple[float, float]:
        submitted = self.time_of("job submitted", job=job["job"])
        return submitted, self.time_of("job ended", job=job["job"])

    def metric(self, name: str) -> float:
        return self.cluster.leader().metrics()[f"sinter_{name}"]

    def let_it_look(self, times: int = 3) -> None:
        """Waits for that many checks of the tables, which gives a job that must not start the time
        to start.
        """
        lists = partial(self.rest.seen, r"^GET /v1/namespaces/db/tables(\?|$)")
        self.catalogs["rest"].create_namespace_if_not_exists("db")
        wanted = len(lists()) + times
        wait_for(f"{times} listings of the REST catalog", lambda: len(lists()) >= wanted)

    def hold_commit(self, table: PolicyTable) -> Hold:
        """Holds the commit to a table, which must be in the REST catalog."""
        return self.rest.hold(rf"^POST .*/tables/{table.identifier.rpartition('.')[2]}$")

    def hold_upload(self, table: PolicyTable, partitions: str = "a-z") -> Hold:
        """Keeps workers from hearing that their outputs are stored. The table must be on S3."""
        pattern = rf"^PUT .*/{table.name}/.*part=[{partitions}]/sinter-"
        return self.store.hold(pattern, answered=True, every=True)

    def outputs(self, table: PolicyTable) -> set[str]:
        """Returns the files that workers have stored for a table on S3, whether or not they are
        committed.
        """
        return {url for url in self.s3.objects(f"{table.location}/") if "/sinter-" in url}

    def _catalog(self, name: str) -> SqlCatalog:
        uri, warehouse = f"sqlite:///{self.folder}/{name}.db", f"file://{self.folder}/{name}"
        return SqlCatalog(name, uri=uri, warehouse=warehouse, **self.s3.properties)


def name_of(table: object) -> str:
    return table.name if isinstance(table, PolicyTable) else str(table)


def partitions(shown: Report) -> dict[str, Report]:
    """Returns a table's partitions, keyed by what follows the first `=` of their names."""
    return {entry["partition"].partition("=")[2]: entry for entry in shown["partitions"]}


class DrainingServer(ThreadingHTTPServer):
    """A server that waits for its requests when it closes, so that none outlives its test."""

    daemon_threads = False
    request_queue_size = 128


def serve_catalog_with_listings(catalog: Catalog) -> AbstractContextManager[str]:
    """Serves a REST catalog that also lists namespaces and tables, and yields its address."""
    return rest_adapter.served(partial(respond, catalog), DrainingServer, quiet=True)


def respond(catalog: Catalog, method: str, target: str, headers: object, body: str) -> Reply:
    url = urlsplit(target)
    try:
        match unquote(url.path).split("/")[2:]:
            case ["namespaces"]:
                [parent] = parse_qs(url.query).get("parent", [""])
                found = catalog.list_namespaces(parent.replace(UNIT_SEPARATOR, ".") or ())
                return Reply(200, json.dumps({"namespaces": found}))
            case ["namespaces", namespace, "tables"]:
                names = catalog.list_tables(namespace.replace(UNIT_SEPARATOR, "."))
                tables = [{"namespace": name[:-1], "name": name[-1]} for name in names]
                return Reply(200, json.dumps({"identifiers": tables}))
    except NoSuchNamespaceError:
        return error(404, "Namespace does not exist", "NoSuchNamespaceException")
    dotted = unquote(url.path).replace(UNIT_SEPARATOR, ".")
    return rest_adapter.respond(catalog, method, dotted, headers, body)
