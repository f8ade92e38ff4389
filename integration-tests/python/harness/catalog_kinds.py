"""Every kind of catalog behind one interface, for the tests that all of them must pass."""

import json
import shlex
import sqlite3
import sys
import uuid
from contextlib import closing
from email.message import Message
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import boto3
from botocore.config import Config
from pyiceberg.catalog import Catalog

from harness.catalog_table import flags
from harness.gate import Gate, Hold
from harness.glue import ROLE, GlueGate
from harness.rest_catalog import Reply, error
from harness.rest_front import respond
from harness.rule_gate import ExpiringStore
from harness.servers import ACCESS_KEY, REGION, S3, SECRET_KEY
from harness.sinter import Sinter
from harness.small_table import SmallTable
from harness.thrift_gate import ALTER, ThriftGate
from harness.wire_gate import PostgresGate

PAGE = 100
STAGING = r"^PUT .*\.metadata\.json"
# Prints the first of the sessions that are left in a file.
CREDENTIAL_PROCESS = """
import json, pathlib, sys
path = pathlib.Path(sys.argv[1])
first, *rest = json.loads(path.read_text())
path.write_text(json.dumps(rest or [first]))
print(json.dumps(first))
"""


class Kind:
    """PyIceberg reaches the catalog and the store directly, and Sinter through gates."""

    def __init__(self, catalog: Catalog, store: ExpiringStore, properties: dict[str, str]) -> None:
        self.catalog = catalog
        self.store = store
        self.properties = properties
        self.storage = S3(store.endpoint).properties

    @property
    def flags(self) -> list[str]:
        return flags("catalog", self.properties) + flags("storage", self.storage)

    def hold_commit(self, answered: bool = False) -> Hold:
        """The request that changes the catalog."""
        raise NotImplementedError

    def hold_last_chance(self) -> Hold:
        """The last request before which another writer can commit."""
        return self.hold_commit()

    def hold_before_swap(self) -> Hold:
        """The last request before which the catalog can tell a table from its namesake."""
        return self.hold_last_chance()

    def lose_answer(self, commit: Hold, table: SmallTable) -> None:
        commit.drop()

    def use_temporary_credentials(self, sinter: Sinter, minio: S3) -> None:
        """For a catalog with none of its own, the store's come from a `credential_process`."""
        sts = boto3.client(
            "sts",
            endpoint_url=minio.endpoint,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            region_name=REGION,
            config=Config(proxies={}),
        )
        sessions = [
            sts.assume_role(RoleArn=ROLE, RoleSessionName="test")["Credentials"] for _ in range(2)
        ]
        printed = [s | {"Version": 1, "Expiration": s["Expiration"].isoformat()} for s in sessions]
        (folder := sinter.home / ".aws").mkdir()
        (folder / "sessions.json").write_text(json.dumps(printed))
        (folder / "next.py").write_text(CREDENTIAL_PROCESS)
        command = [sys.executable, "-S", str(folder / "next.py"), str(folder / "sessions.json")]
        (folder / "config").write_text(f"[default]\ncredential_process = {shlex.join(command)}\n")
        del self.storage["s3.access-key-id"], self.storage["s3.secret-access-key"]

    def expire_credentials(self) -> None:
        self.store.expire()

    def refusals(self) -> int:
        """How many requests came with expired credentials."""
        return self.store.refused

    def add_namesakes(self, table: SmallTable, identifiers: list[str]) -> None:
        """Enters the table under more names."""
        for identifier in identifiers:
            self.catalog.register_table(identifier, table.metadata_location)

    def pages(self) -> int | None:
        """In how many answers Sinter was given the tables, if this catalog divides them."""
        return None

    def check_released(self, table: SmallTable) -> None:
        """Nothing of Sinter's is left in the catalog to stop another writer."""


class Sqlite(Kind):
    """There is no wire, so what is held or lost is the store's answer to the metadata file."""

    def hold_commit(self, answered: bool = False) -> Hold:
        return self.store.hold(STAGING, answered=True)

    def connect(self) -> closing[sqlite3.Connection]:
        path = Path(self.properties["uri"].removeprefix("sqlite:///"))
        return closing(sqlite3.connect(path, isolation_level=None))

    def lose_answer(self, commit: Hold, table: SmallTable) -> None:
        """Makes Sinter's swap for it, so that its own is like a repeat of one that had landed."""
        staged = self.store.seen(STAGING)[-1].replace("PUT /", "s3://")
        with self.connect() as database:
            database.execute("UPDATE iceberg_tables SET metadata_location = ?", [staged])
        commit.release()


class Postgres(Kind):
    def __init__(self, catalog: Catalog, store: ExpiringStore, gate: PostgresGate) -> None:
        uri = urlsplit(catalog.properties["uri"])
        through_gate = uri.geturl().replace(f":{uri.port}/", f":{gate.port}/")
        super().__init__(catalog, store, {"uri": f"{through_gate}?sslmode=disable"})
        self.gate = gate

    def hold_commit(self, answered: bool = False) -> Hold:
        # Only the swap has such a parameter.
        return self.gate.hold(r"\.metadata\.json", answered)


class RestServer:
    """Adds OAuth and listings in pages to a PyIceberg catalog that is served over REST."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.tokens: set[str] = set()
        self.refused = 0

    def respond(self, method: str, target: str, headers: Message, body: str) -> Reply:
        path, query = urlsplit(target).path, dict(parse_qsl(urlsplit(target).query))
        if path == "/v1/oauth/tokens":
            self.tokens.add(token := uuid.uuid4().hex)
            grant = {"access_token": token, "token_type": "bearer", "expires_in": 3600}
            return Reply(200, json.dumps(grant))
        if headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
            self.refused += 1
            return error(419, "the token has expired", "AuthenticationTimeoutException")
        if path == "/v1/namespaces":
            return page("namespaces", self.catalog.list_namespaces(query.get("parent", ())), query)
        if path.endswith("/tables"):
            tables = sorted(self.catalog.list_tables(path.split("/")[-2]))
            return page(
                "identifiers", [{"namespace": t[:-1], "name": t[-1]} for t in tables], query
            )
        return respond(self.catalog, method, target, headers, body)


def page(key: str, items: list[Any], query: dict[str, str]) -> Reply:
    end = int(query.get("pageToken") or 0) + PAGE
    token = str(end) if end < len(items) else None
    return Reply(200, json.dumps({key: items[end - PAGE : end], "next-page-token": token}))


class Rest(Kind):
    def __init__(self, server: RestServer, store: ExpiringStore, gate: Gate) -> None:
        super().__init__(server.catalog, store, {"uri": gate.endpoint, "credential": "id:secret"})
        self.server = server
        self.gate = gate

    def hold_commit(self, answered: bool = False) -> Hold:
        return self.gate.hold("^POST .*/tables/", answered)

    def use_temporary_credentials(self, sinter: Sinter, minio: S3) -> None:
        """Its tokens are."""

    def expire_credentials(self) -> None:
        self.server.tokens.clear()

    def refusals(self) -> int:
        return self.server.refused

    def pages(self) -> int:
        return len(self.gate.seen(r"^GET .*/tables(\?|$)"))


class Hive(Kind):
    """With locks the server is as it is. Without, the gate enforces the alter's condition."""

    def __init__(
        self, catalog: Catalog, store: ExpiringStore, gate: ThriftGate, locks: bool
    ) -> None:
        super().__init__(catalog, store, {"uri": gate.uri, "hive.lock-enabled": str(locks).lower()})
        self.gate = gate
        self.locks = locks
        gate.is_conditional = not locks

    def hold_commit(self, answered: bool = False) -> Hold:
        return self.gate.hold(ALTER, answered)

    def hold_last_chance(self) -> Hold:
        return self.gate.hold("^lock$") if self.locks else self.hold_commit()

    def add_namesakes(self, table: SmallTable, identifiers: list[str]) -> None:
        record = self.gate.metastore.table(table.identifier)
        for identifier in identifiers:
            record.dbName, record.tableName = identifier.split(".")
            self.gate.metastore.call("create_table", record)

    def pages(self) -> int:
        calls = self.gate.calls("get_table_objects_by_name_req")
        assert all(len(call.req.tblNames) <= PAGE for call in calls)
        return len(calls)

    def check_released(self, table: SmallTable) -> None:
        assert self.gate.metastore.locks(table.identifier) == []
        assert bool(self.gate.calls("lock")) == self.locks


class Glue(Kind):
    def __init__(self, catalog: Catalog, store: ExpiringStore, gate: GlueGate) -> None:
        super().__init__(catalog, store, gate.properties)
        self.gate = gate

    def hold_commit(self, answered: bool = False) -> Hold:
        return self.gate.hold("UpdateTable", answered)

    def hold_before_swap(self) -> Hold:
        # A new table counts its versions from the start again, so UpdateTable cannot tell.
        return self.store.hold(STAGING)

    def use_temporary_credentials(self, sinter: Sinter, minio: S3) -> None:
        self.properties["glue.role-arn"] = ROLE
        sinter.variables["AWS_ENDPOINT_URL_STS"] = self.gate.endpoint

    def expire_credentials(self) -> None:
        self.gate.expire()

    def refusals(self) -> int:
        return self.gate.refused

    def add_namesakes(self, table: SmallTable, identifiers: list[str]) -> None:
        parameters = self.gate.glue.table(table.identifier)["Parameters"]
        for database, name in (identifier.split(".") for identifier in identifiers):
            record = {"Name": name, "Parameters": parameters}
            self.gate.glue.client.create_table(DatabaseName=database, TableInput=record)

    def pages(self) -> int:
        return len(self.gate.calls("GetTables"))
