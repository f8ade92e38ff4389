"""The chart is linted and rendered, and the binary is started on what it renders."""

import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from harness.cluster.node import Node
from harness.deploy.helm import (
    CONFIG,
    ETCD,
    ETCD_SECRETS,
    HPA,
    HTTPS,
    KEDA,
    SHAPES,
    SHARED_VOLUME,
    TLS,
    helm,
    parsed,
)
from harness.servers.certificates import Authority

pytestmark = pytest.mark.helm

POD_FIELDS = {"status.podIP": "127.0.0.1", "metadata.name": "pod-0"}

every_shape = pytest.mark.parametrize("values", SHAPES.values(), ids=SHAPES)


def render(values):
    """The objects by kind and role, such as ("Deployment", "worker")."""
    done = helm("template", "lake", values=values)
    assert done.returncode == 0, done.stderr
    objects = parsed(done.stdout)
    found = {(o["kind"], o["metadata"]["name"].removeprefix("lake-sinter-")): o for o in objects}
    assert len(found) == len(objects)
    return found


def pod(objects, role):
    kind = "Deployment" if role == "worker" else "StatefulSet"
    return objects[kind, role]["spec"]["template"]


def container(objects, role):
    [only] = pod(objects, role)["spec"]["containers"]
    return only


def variables(objects, role):
    """Each one's text, or the (Secret, key) that it holds or whose file it names."""
    files = {
        f"/etc/sinter/secrets/{item['path']}": (source["secret"]["name"], item["key"])
        for volume in pod(objects, role)["spec"]["volumes"]
        for source in volume.get("projected", {}).get("sources", [])
        for item in source["secret"]["items"]
    }
    found = {}
    for entry in container(objects, role)["env"]:
        if "value" in entry:
            found[entry["name"]] = files.pop(entry["value"], entry["value"])
        elif field := entry["valueFrom"].get("fieldRef"):
            found[entry["name"]] = POD_FIELDS[field["fieldPath"]]
        else:
            source = entry["valueFrom"]["secretKeyRef"]
            found[entry["name"]] = (source["name"], source["key"])
    assert not files, "mounted, but not used"
    return found


def secrets(objects, role):
    return {k: v for k, v in variables(objects, role).items() if isinstance(v, tuple)}


@every_shape
def test_lint_passes(values):
    done = helm("lint", "--strict", values=values)

    assert (done.returncode, done.stderr) == (0, ""), done.stdout


def test_the_default_tag_is_the_binarys_version(sinter):
    version = sinter.run("--version").stdout.split()[-1]

    assert container(render({}), "worker")["image"] == f"registry.example/sinter:{version}"


@every_shape
def test_the_binary_knows_every_variable(sinter, values):
    objects = render(values)

    for role in ("coordinator", "worker"):
        assert container(objects, role)["args"] == [role]
        known = re.findall(r"\[env:\s+(SINTER_\w+)", sinter.run(role, "--help").stdout)
        assert variables(objects, role).keys() <= set(known)


@every_shape
def test_pods_are_confined_probed_and_selected(values):
    objects = render(values)

    for role in ("coordinator", "worker"):
        spec, own = pod(objects, role)["spec"], container(objects, role)
        assert spec["securityContext"]["runAsNonRoot"]
        assert own["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        }
        ports = {port["name"]: port["containerPort"] for port in own["ports"]}
        assert variables(objects, role)["SINTER_HTTP"] == f"0.0.0.0:{ports['http']}"
        scheme = {"scheme": "HTTPS"} if "SINTER_HTTPS" in variables(objects, role) else {}
        assert own["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": "http"} | scheme
        assert own["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": "http"} | scheme
        claims = objects["StatefulSet", "coordinator"]["spec"].get("volumeClaimTemplates", [])
        volumes = spec["volumes"] + [claim["metadata"] for claim in claims if role != "worker"]
        assert {m["name"] for m in own["volumeMounts"]} == {v["name"] for v in volumes}
    for (_, role), each in objects.items():
        if selector := each.get("spec", {}).get("selector"):
            assert selector.get("matchLabels", selector) == pod(objects, role)["metadata"]["labels"]


def test_a_lone_coordinator_works_on_its_volume():
    objects = render({"coordinator.volume.storageClass": "fast"})

    [claim] = objects["StatefulSet", "coordinator"]["spec"]["volumeClaimTemplates"]
    assert claim["spec"]["storageClassName"] == "fast"
    mounts = {m["name"]: m["mountPath"] for m in container(objects, "coordinator")["volumeMounts"]}
    settings = variables(objects, "coordinator")
    assert Path(settings["SINTER_WORK_DIR"]).is_relative_to(mounts[claim["metadata"]["name"]])
    assert "SINTER_ETCD" not in settings
    assert [role for kind, role in objects if kind == "PodDisruptionBudget"] == ["worker"]


def test_with_etcd_workers_know_each_coordinator():
    objects = render(ETCD)

    coordinators = objects["StatefulSet", "coordinator"]["spec"]
    service = objects["Service", "coordinator"]
    name = "lake-sinter-coordinator"
    assert (coordinators["replicas"], coordinators["serviceName"]) == (3, name)
    assert (service["spec"]["clusterIP"], service["metadata"]["name"]) == ("None", name)
    addresses = variables(objects, "worker")["SINTER_COORDINATOR"].split(",")
    assert addresses == [f"http://{name}-{n}.{name}.data.svc:7450" for n in range(3)]
    assert "volumeClaimTemplates" not in coordinators
    assert objects["PodDisruptionBudget", "coordinator"]["spec"]["maxUnavailable"] == 1
    settings = variables(objects, "coordinator")
    assert settings["SINTER_ETCD"] == "https://etcd-0:2379,https://etcd-1:2379"
    assert settings["SINTER_ETCD_PREFIX"] == "/sinter/data/lake-sinter"
    assert settings["SINTER_WORK_DIR"] == "s3://lake/work"


def test_each_role_gets_only_its_secrets():
    objects = render(SHAPES["secured"])

    assert variables(objects, "worker")["SINTER_COORDINATOR"].count("https://") == 3
    assert secrets(objects, "worker") == {
        "SINTER_TLS_CA": ("server", "ca.crt"),
        "SINTER_TLS_CERT": ("client", "tls.crt"),
        "SINTER_TLS_KEY": ("client", "tls.key"),
        "SINTER_TOKEN": ("tokens", "worker"),
    }
    assert secrets(objects, "coordinator") == {
        "SINTER_ETCD_CA": ("ca", "ca.crt"),
        "SINTER_ETCD_CERT": ("member", "tls.crt"),
        "SINTER_ETCD_KEY": ("member", "tls.key"),
        "SINTER_ETCD_PASSWORD": ("user", "password"),
        "SINTER_ETCD_USER": ("user", "username"),
        "SINTER_OPERATOR_TOKEN": ("tokens", "operator"),
        "SINTER_TLS_CERT": ("server", "tls.crt"),
        "SINTER_TLS_CLIENT_CA": ("client", "ca.crt"),
        "SINTER_TLS_KEY": ("server", "tls.key"),
        "SINTER_VIEWER_TOKEN": ("tokens", "viewer"),
        "SINTER_WORKER_TOKEN": ("tokens", "worker"),
    }


def test_with_https_a_coordinator_advertises_a_name_that_its_certificate_has():
    objects = render(ETCD | HTTPS)

    settings = variables(objects, "coordinator")
    assert (settings["SINTER_HTTPS"], settings["SINTER_TLS_CA"]) == ("true", ("server", "ca.crt"))
    assert settings["SINTER_ADVERTISE_HTTP"] == "$(SINTER_NAME).lake-sinter-coordinator.data.svc"
    # Kubernetes expands only the variables that are defined earlier in the list.
    assert list(settings).index("SINTER_NAME") < list(settings).index("SINTER_ADVERTISE_HTTP")
    assert pod(objects, "coordinator")["metadata"]["annotations"]["prometheus.io/scheme"] == "https"
    assert "SINTER_HTTPS" not in variables(objects, "worker")


def test_coordinator_values_leave_the_workers_running():
    before = render({})
    changes = {
        "coordinator.config": f"{CONFIG}# changed\n",
        "coordinator.env": [{"name": "SINTER_LEASE_TTL", "value": "20s"}],
        "coordinator.imageTag": "older",
    }

    after = render(changes)

    assert after["ConfigMap", "coordinator"]["data"] == {"sinter.toml": f"{CONFIG}# changed\n"}
    assert pod(after, "coordinator")["metadata"] != pod(before, "coordinator")["metadata"]
    assert variables(after, "coordinator")["SINTER_LEASE_TTL"] == "20s"
    assert container(after, "coordinator")["image"].endswith(":older")
    assert pod(after, "worker") == pod(before, "worker")


def test_kubernetes_outwaits_a_workers_grace():
    objects = render({"worker.graceSeconds": 600})

    assert variables(objects, "worker")["SINTER_GRACE"] == "600s"
    assert pod(objects, "worker")["spec"]["terminationGracePeriodSeconds"] == 610


def test_an_autoscaler_owns_the_count_and_aims_at_full_slots():
    fixed, hpa, keda = (render(values | {"worker.slots": 3}) for values in ({}, HPA, KEDA))

    assert fixed["Deployment", "worker"]["spec"]["replicas"] == 2
    for objects, kind in [(hpa, "HorizontalPodAutoscaler"), (keda, "ScaledObject")]:
        assert objects.keys() - fixed.keys() == {(kind, "worker")}
        assert "replicas" not in objects["Deployment", "worker"]["spec"]
        assert objects[kind, "worker"]["spec"]["scaleTargetRef"]["name"] == "lake-sinter-worker"
    [metric] = hpa["HorizontalPodAutoscaler", "worker"]["spec"]["metrics"]
    assert metric["external"] == {
        "metric": {
            "name": "sinter_backlog_tasks",
            "selector": {"matchLabels": {"release": "lake"}},
        },
        "target": {"type": "AverageValue", "averageValue": "3"},
    }
    [trigger] = keda["ScaledObject", "worker"]["spec"]["triggers"]
    assert trigger["metadata"]["threshold"] == "3"
    assert trigger["metadata"]["query"].startswith('max(sinter_backlog_tasks{namespace="data",')


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image.repository": ""}, "set image.repository"),
        ({"coordinator.config": "# [allow]"}, "needs an [allow] section"),
        ({"tokens.secret": ""}, "or else allowUnauthenticated"),
        ({"allowUnauthenticated": True}, "cannot go with tokens.secret"),
        ({"tls.clientSecret": "client"}, "needs tls.secret"),
        ({"tls.https": True}, "tls.https needs tls.secret"),
        ({"coordinator.replicas": 2}, "several coordinators need etcd.endpoints"),
        ({"coordinator.workDir": "s3://lake/work"}, "workDir needs etcd.endpoints"),
        ({"etcd.userSecret": "user"}, "need etcd.endpoints"),
        (ETCD | {"coordinator.workDir": ""}, "that all coordinators share"),
        (ETCD | SHARED_VOLUME | {"coordinator.workDir": "/lakes"}, "that all coordinators share"),
        (ETCD | ETCD_SECRETS | {"etcd.endpoints": ["http://etcd:2379"]}, "need https://"),
        ({"autoscaling.minReplicas": 21}, "is above autoscaling.maxReplicas"),
        (HPA | {"autoscaling.minReplicas": 0}, "0 only with keda"),
        ({"autoscaling.kind": "keda"}, "set autoscaling.keda.prometheus"),
        ({"worker.env": [{"name": "SINTER_SLOTS", "value": "9"}]}, "not hold SINTER_SLOTS"),
        ({"autoscaling.kind": "vertical"}, "kind"),
        ({"coordinator.replicas": 0}, "replicas"),
        ({"worker.slot": 4}, "slot"),
    ],
)
def test_impossible_values_are_refused(values, message):
    done = helm("template", "lake", values=values)

    assert done.returncode != 0
    assert message in done.stderr


@pytest.mark.parametrize("release", ["x" * 34, "1lake", "my.lake"])
def test_a_release_name_that_cannot_name_pods_is_refused(release):
    assert "the release's name" in helm("template", release, values={}).stderr


@pytest.mark.openssl
def test_a_worker_joins_a_coordinator_with_the_rendered_settings(sinter, tmp_path):
    """Only addresses and paths are changed, to loopback and this test's folder."""
    objects = render(TLS)
    stored = {
        ("tokens", role): f"the-token-of-a-{role}" for role in ("worker", "operator", "viewer")
    }
    for name in ("server", "client"):
        (tmp_path / name).mkdir()
        authority = Authority(tmp_path / name)
        identity = authority.issue("holder")
        stored[name, "ca.crt"] = str(authority.certificate)
        stored[name, "tls.crt"] = str(identity.certificate)
        stored[name, "tls.key"] = str(identity.key)

    with ExitStack() as stack:

        def start(role, **changed):
            config, log = tmp_path / f"{role}.toml", tmp_path / f"{role}.log"
            config.write_text(objects["ConfigMap", role]["data"]["sinter.toml"])
            settings = {k: stored.get(v, v) for k, v in variables(objects, role).items()}
            settings |= changed | {"SINTER_CONFIG": str(config), "SINTER_HTTP": "127.0.0.1:0"}
            started = replace(sinter, variables=settings).start(
                role, log=stack.enter_context(log.open("w"))
            )
            return Node(role, stack.enter_context(started), log)

        coordinator = start("coordinator", SINTER_LISTEN="127.0.0.1:0", SINTER_WORK_DIR="work")
        worker = start("worker", SINTER_COORDINATOR=f"https://{coordinator.address()}")

        worker.wait_for_readiness(200)
        coordinator.wait_for_metric("sinter_worker_slots", 2)
        assert coordinator.metrics()["sinter_backlog_tasks"] == 0
