"""The Helm chart, and the shapes of cluster that the tests make with it."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# PyIceberg brings this YAML parser along.
from strictyaml.ruamel import YAML

from harness.servers.process import program

CHART = Path(__file__).parents[4] / "deploy/helm/sinter"
CONFIG = '[allow]\ncatalogs = ["lake"]\nlocations = ["s3://lake/tables"]\n'

LONE = {
    "image.repository": "registry.example/sinter",
    "coordinator.config": CONFIG,
    "tokens.secret": "tokens",
}
ETCD = {
    "coordinator.replicas": 3,
    "coordinator.workDir": "s3://lake/work",
    "etcd.endpoints": ["https://etcd-0:2379", "https://etcd-1:2379"],
}
TLS = {"tls.secret": "server", "tls.clientSecret": "client"}
HTTPS = {"tls.secret": "server", "tls.https": True}
HPA = {"autoscaling.kind": "hpa", "autoscaling.hpa.matchLabels": {"release": "lake"}}
KEDA = {"autoscaling.kind": "keda", "autoscaling.keda.prometheus": "http://prometheus:9090"}
OPEN = {"tokens.secret": "", "allowUnauthenticated": True}
SHARED_VOLUME = {
    "volumes": [{"name": "lake", "persistentVolumeClaim": {"claimName": "lake"}}],
    "volumeMounts": [{"name": "lake", "mountPath": "/lake"}],
    "coordinator.workDir": "/lake/work",
}
ETCD_SECRETS = {"etcd.userSecret": "user", "etcd.caSecret": "ca", "etcd.clientSecret": "member"}
SHAPES: dict[str, Mapping[str, object]] = {
    "lone": {},
    "open": OPEN | KEDA,
    "shared-volume": ETCD | SHARED_VOLUME | HTTPS,
    "secured": ETCD | ETCD_SECRETS | TLS | HPA,
}


def helm(
    *arguments: str,
    values: Mapping[str, object],
    namespace: str = "data",
    config: Path | None = None,
) -> subprocess.CompletedProcess[str]:
    """Runs Helm on the chart. Without a `config`, Helm reaches no cluster."""
    flags = [f"--set-json={key}={json.dumps(value)}" for key, value in {**LONE, **values}.items()]
    command = [program("helm"), *arguments, str(CHART), f"--namespace={namespace}", *flags]
    env = {"KUBECONFIG": str(config or "/dev/null")}
    if config:
        env["HOME"] = str(config.parent)
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


def parsed(text: str) -> list[Any]:
    """Returns the documents in a stream of YAML."""
    return [each for each in YAML(typ="safe", pure=True).load_all(text) if each]
