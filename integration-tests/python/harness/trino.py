"""A Trino server on loopback, with only its Iceberg connector."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from harness.ports import free_ports
from harness.servers import serving
from harness.table import Table


@dataclass
class Trino:
    endpoint: str

    def sql(self, query: str) -> list[list[Any]]:
        rows, url, body = [], f"{self.endpoint}/v1/statement", query.encode()
        while url:
            request = Request(url, body or None, {"X-Trino-User": "test"})
            with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
                page = json.load(response)
            if "error" in page:
                raise RuntimeError(f"{query}: {page['error']['message']}")
            rows += page.get("data", [])
            url, body = page.get("nextUri"), b""
        return rows

    def register(self, table: Table) -> str:
        """Returns its name in Trino."""
        self.sql("CREATE SCHEMA IF NOT EXISTS iceberg.db")
        file = Path(table.java().operations().current().metadataFileLocation()).name
        arguments = f"'db', '{table.name}', '{table.folder}', '{file}'"
        self.sql(f"CALL iceberg.system.register_table({arguments})")
        return f"iceberg.db.{table.name}"


@contextmanager
def trino(folder: Path) -> Iterator[Trino]:
    """TRINO_HOME names the server's folder."""
    home, [port] = Path(os.environ["TRINO_HOME"]), free_ports(1)
    server = Trino(f"http://127.0.0.1:{port}")
    (folder / "etc/catalog").mkdir(parents=True)
    (folder / "plugin").mkdir()
    (folder / "plugin/iceberg").symlink_to(home / "plugin/iceberg")
    (folder / "etc/config.properties").write_text(
        f"node.environment=test\nnode.bind-ip=127.0.0.1\nnode.internal-address=127.0.0.1\n"
        f"http-server.http.port={port}\ndiscovery.uri={server.endpoint}\n"
    )
    (folder / "etc/catalog/iceberg.properties").write_text(
        f"connector.name=iceberg\niceberg.catalog.type=TESTING_FILE_METASTORE\n"
        f"hive.metastore.catalog.dir=file://{folder}/metastore\n"
        f"iceberg.register-table-procedure.enabled=true\n"
    )
    java = Path(os.environ["JAVA_HOME"], "bin/java") if "JAVA_HOME" in os.environ else "java"
    command = [str(java), "-Xmx2g", "-XX:TieredStopAtLevel=1", "-Djdk.attach.allowAttachSelf=true"]
    command += ["-Dconfig=etc/config.properties", "-cp", f"{home}/lib/*"]
    with serving(
        [*command, "io.trino.server.TrinoServer"],
        folder,
        lambda: server.sql("SELECT count(*) FROM system.runtime.nodes"),
    ):
        yield server
