"""Starts real servers on loopback, from programs on PATH, and stops them again."""

import base64
import json
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import boto3
from botocore.config import Config
from sqlalchemy import create_engine, text

from harness.ports import free_ports

# Trino takes about 30 seconds on two idle cores, and the tests share them.
START_SECONDS = 300
ACCESS_KEY = "test-access-key"
SECRET_KEY = "test-secret-key"
REGION = "us-east-1"
BUCKET = "lake"
# The only key of MinIO's own KMS.
KMS_KEY = "lake-key"
POSTGRES_PASSWORD = "test-p@ss/word"


@dataclass
class S3:
    endpoint: str

    @property
    def properties(self) -> dict[str, str]:
        return {
            "s3.endpoint": self.endpoint,
            "s3.access-key-id": ACCESS_KEY,
            "s3.secret-access-key": SECRET_KEY,
            "s3.region": REGION,
        }

    @property
    def variables(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": REGION,
        }

    @property
    def keyless_variables(self) -> dict[str, str]:
        return {"AWS_ENDPOINT_URL": self.endpoint, "AWS_REGION": REGION}

    def client(self, service: str = "s3") -> Any:
        return boto3.client(
            service,
            endpoint_url=self.endpoint,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            region_name=REGION,
            config=Config(proxies={}, retries={"total_max_attempts": 1}),
        )

    def objects(self, location: str) -> dict[str, str]:
        """The ETag of each object under an `s3://` location, by its URL."""
        bucket, _, prefix = location.removeprefix("s3://").partition("/")
        pages = (
            self.client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        )
        found = (item for page in pages for item in page.get("Contents", []))
        return {f"s3://{bucket}/{item['Key']}": item["ETag"] for item in found}

    def contents(self, location: str) -> dict[str, bytes]:
        client = self.client()
        return {
            url: client.get_object(**bucket_and_key(url))["Body"].read()
            for url in self.objects(location)
        }

    def put(self, url: str, content: bytes) -> None:
        self.client().put_object(**bucket_and_key(url), Body=content)


def bucket_and_key(url: str) -> dict[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


@dataclass
class Postgres:
    port: int

    def uri(self, database: str, scheme: str = "postgresql+psycopg2") -> str:
        password = quote(POSTGRES_PASSWORD, safe="")
        return f"{scheme}://iceberg:{password}@127.0.0.1:{self.port}/{database}"

    def execute(self, statement: str) -> None:
        engine = create_engine(self.uri("postgres"), isolation_level="AUTOCOMMIT")
        with engine.connect() as connection:
            connection.execute(text(statement))
        engine.dispose()


@dataclass
class SeaweedFs:
    s3: S3
    catalog_uri: str


def program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise FileNotFoundError(f"{name} is not on PATH; `scripts/test` installs it")
    return path


@contextmanager
def serving(
    command: list[str],
    folder: Path,
    ready: Callable[[], object],
    stop: signal.Signals = signal.SIGKILL,
    **options: Any,
) -> Iterator[None]:
    """Runs a server until the block ends. The block starts once `ready` no longer raises."""
    log = folder / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while (failure := failure_of(ready)) is not None:
            if server.poll() is not None or time.monotonic() > deadline:
                message = f"{command[0]} did not start:\n{log.read_text()[-3000:]}"
                raise RuntimeError(message) from failure
            time.sleep(0.1)
        yield
    finally:
        server.send_signal(stop)
        server.wait(START_SECONDS)


def failure_of(action: Callable[[], object]) -> Exception | None:
    try:
        action()
    except Exception as failure:
        return failure
    return None


@contextmanager
def minio(folder: Path) -> Iterator[S3]:
    [port] = free_ports(1)
    s3 = S3(f"http://127.0.0.1:{port}")
    environment = {
        "HOME": str(folder),
        "MINIO_BROWSER": "off",
        "MINIO_KMS_SECRET_KEY": f"{KMS_KEY}:{base64.b64encode(bytes(32)).decode()}",
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_UPDATE": "off",
        "PATH": os.environ["PATH"],
    }
    command = [program("minio"), "server", "--address", f"127.0.0.1:{port}", str(folder / "data")]
    with serving(
        command, folder, lambda: s3.client().create_bucket(Bucket=BUCKET), env=environment
    ):
        yield s3


@contextmanager
def postgres() -> Iterator[Postgres]:
    # PostgreSQL will not run as root, and another user cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory(prefix="postgres-") as name:
        folder = Path(name)
        user: dict[str, Any] = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        (folder / "password").write_text(POSTGRES_PASSWORD)
        (folder / "password").chmod(0o644)
        initdb = [program("initdb"), "--pgdata=data", "--username=iceberg", "--pwfile=password"]
        initdb += ["--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run(initdb, cwd=folder, check=True, timeout=START_SECONDS, **user)

        server = Postgres(*free_ports(1))
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(server.port)]
        command += ["-c", "unix_socket_directories=", "-c", "fsync=off"]
        # Spark's rewrite_data_files in a loop uses up the usual 100.
        command += ["-c", "max_connections=2000"]
        with serving(command, folder, lambda: server.execute("SELECT 1"), signal.SIGINT, **user):
            yield server


@contextmanager
def seaweedfs(folder: Path) -> Iterator[SeaweedFs]:
    """S3 and an Iceberg REST catalog over the table bucket BUCKET, both behind SigV4."""
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
    names.append("s3.port.iceberg")
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    identity = {
        "name": "admin",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    # Unless the default is to deny, the catalog serves requests whose signature is wrong.
    policy = {"policy": {"defaultEffect": "Deny", "storeType": "memory"}}
    tokens = {"sts": {"issuer": "test", "signingKey": base64.b64encode(bytes(32)).decode()}}
    (folder / "iam.json").write_text(json.dumps(policy | tokens))
    command = [program("weed"), "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=."]
    command += ["-s3", "-s3.config=s3.json", "-s3.iam.config=iam.json"]
    command += ["-master.telemetry=false", "-master.peers=none"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    environment = {"HOME": str(folder), "PATH": os.environ["PATH"]}
    s3 = S3(f"http://127.0.0.1:{ports['s3.port']}")

    with ExitStack() as stack:
        # No flag moves these sockets, and the server leaves them behind.
        for part in parts:
            leftover = Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock")
            stack.callback(leftover.unlink, missing_ok=True)
        stack.enter_context(serving(command, folder, s3.client().list_buckets, env=environment))
        master = f"127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"
        subprocess.run(
            [program("weed"), "shell", f"-master={master}"],
            input=f"s3tables.bucket -create -name {BUCKET} -account 000000000000\n",
            text=True,
            cwd=folder,
            env=environment,
            check=True,
            timeout=START_SECONDS,
        )
        yield SeaweedFs(s3, f"http://127.0.0.1:{ports['s3.port.iceberg']}")
