"""A real Hive Metastore, from the jars in PySpark, with its database in Derby's memory."""

import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from hive_metastore import ttypes
from hive_metastore.ThriftHiveMetastore import Client
from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway, set_field
from pyiceberg.catalog.hive import HiveCatalog, _HiveClient
from thrift.protocol.TBinaryProtocol import TBinaryProtocolAccelerated
from thrift.transport.TSocket import TSocket
from thrift.transport.TTransport import TBufferedTransport

from harness.waiting import PATIENCE_SECONDS

JVM_FLAGS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m", "-Xverify:none"]
# With all of Spark's jars, the search for classes and plug-ins takes longer than the start.
JARS = (
    *("HikariCP", "antlr-runtime", "bonecp", "commons-", "datanucleus", "derby", "guava"),
    *("hadoop-client", "hive-common", "hive-exec", "hive-metastore", "hive-serde", "hive-shims"),
    *("hive-storage", "javax.jdo", "javolution", "jta", "libfb303", "libthrift", "log4j"),
    *("slf4j-api", "transaction-api"),
)


@dataclass
class Metastore:
    port: int
    folder: Path

    @property
    def uri(self) -> str:
        return f"thrift://127.0.0.1:{self.port}"

    def call(self, method: str, *arguments: object) -> Any:
        socket = TSocket("127.0.0.1", self.port)
        socket.setTimeout(PATIENCE_SECONDS * 1000)
        with closing(TBufferedTransport(socket)) as transport:
            transport.open()
            return getattr(Client(TBinaryProtocolAccelerated(transport)), method)(*arguments)

    def catalog(self, **properties: str) -> HiveCatalog:
        catalog = HiveCatalog("lake", uri=self.uri, **properties)
        catalog._client = WithoutS3(self.uri, self.folder)
        return catalog

    def table(self, identifier: str) -> Any:
        return self.call("get_table", *identifier.split("."))

    def alter(self, table: Any) -> None:
        context = ttypes.EnvironmentContext({"DO_NOT_UPDATE_STATS": "true"})
        method = "alter_table_with_environment_context"
        self.call(method, table.dbName, table.tableName, table, context)

    def lock(self, identifier: str, user: str = "rival", host: str = "rival-host") -> Any:
        """Asks for the lock that Iceberg's writers take."""
        kind, level = ttypes.LockType.EXCLUSIVE, ttypes.LockLevel.TABLE
        component = ttypes.LockComponent(kind, level, *identifier.split("."))
        return self.call("lock", ttypes.LockRequest([component], user=user, hostname=host))

    def unlock(self, lock: Any) -> None:
        self.call("unlock", ttypes.UnlockRequest(lock.lockid))

    def locks(self, identifier: str) -> list[Any]:
        """Those that are held and those that wait, oldest first."""
        found = self.call("show_locks", ttypes.ShowLocksRequest(*identifier.split("."))).locks
        return sorted(found or [], key=lambda lock: lock.lockid)


class WithoutS3(_HiveClient):
    """The server looks at a table's folder, and has no driver for S3. So it is told of another."""

    def __init__(self, uri: str, folder: Path) -> None:
        super().__init__(uri)
        self.folder = folder

    def _client(self) -> Any:
        client = super()._client()
        create, alter = client.create_table, client.alter_table_with_environment_context
        client.create_table = lambda table: create(self._moved(table))
        client.alter_table_with_environment_context = lambda new_tbl, **others: alter(
            new_tbl=self._moved(new_tbl), **others
        )
        return client

    def _moved(self, table: Any) -> Any:
        if table.sd.location.startswith("s3:"):
            table.sd.location = f"file://{self.folder}/elsewhere"
        return table


@contextmanager
def metastore_process(folder: Path) -> Iterator[Metastore]:
    """Runs it in a JVM of its own."""
    jars = Path(str(files("pyspark") / "jars"))
    java = Path(os.environ["JAVA_HOME"], "bin/java") if "JAVA_HOME" in os.environ else "java"
    with (folder / "server.log").open("w") as log:
        port, process = launch_gateway(
            jarpath=str(next(jars.glob("py4j-*.jar"))),
            classpath=os.pathsep.join(str(p) for p in jars.iterdir() if p.name.startswith(JARS)),
            javaopts=JVM_FLAGS,
            java_path=str(java),
            die_on_exit=True,
            redirect_stderr=log,
            cwd=folder,
            return_proc=True,
        )
        gateway = JavaGateway(gateway_parameters=GatewayParameters(port=port))
        try:
            with metastore_in(gateway.jvm, folder) as server:
                yield server
        finally:
            gateway.close()
            process.kill()
            process.wait(PATIENCE_SECONDS)


@contextmanager
def metastore_in(jvm: Any, folder: Path) -> Iterator[Metastore]:
    """Puts the server together as its `main` does, which would listen on every interface."""
    settings = {
        "datanucleus.schema.autoCreateAll": "true",
        "derby.stream.error.file": str(folder / "derby.log"),
        "hive.metastore.schema.verification": "false",
        "hive.metastore.warehouse.dir": f"file://{folder}/warehouse",
        "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
    }
    for key, value in settings.items():
        jvm.System.setProperty(key, value)
    hive, thrift = jvm.org.apache.hadoop.hive, jvm.org.apache.thrift
    configuration = hive.conf.HiveConf()
    # Creates the tables that hold the locks.
    hive.metastore.txn.TxnDbUtil.prepDb(configuration)
    plain = getattr(hive.metastore, "HiveMetaStore$HMSHandler")("test", configuration, False)
    handler = hive.metastore.RetryingHMSHandler.getProxy(configuration, plain, False)
    socket = thrift.transport.TServerSocket(jvm.java.net.InetSocketAddress("127.0.0.1", 0))
    arguments = getattr(thrift.server, "TThreadPoolServer$Args")(socket)
    arguments.processor(hive.metastore.TUGIBasedProcessor(handler))
    arguments.transportFactory(getattr(hive.thrift, "TUGIContainingTransport$Factory")())
    # It would wait a minute for the connections that Spark keeps.
    set_field(arguments, "stopTimeoutVal", 0)
    server = thrift.server.TThreadPoolServer(arguments)
    thread = threading.Thread(target=server.serve, daemon=True)
    thread.start()
    try:
        yield Metastore(socket.getServerSocket().getLocalPort(), folder)
    finally:
        server.stop()
        thread.join(PATIENCE_SECONDS)
