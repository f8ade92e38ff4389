"""TLS on the HTTP port, and tokens and certificates that change while a cluster runs."""

import json
import os
import socket
import ssl
from contextlib import closing
from http.client import HTTPException, HTTPSConnection
from threading import Thread

import pytest

from harness.servers.certificates import Identity
from harness.waiting import PATIENCE_SECONDS, wait_for


def trusting(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(authority.certificate)
    return context


def https(node, authority, route, method="GET"):
    """Returns the status and the body of the answer."""
    address, context = node.address("http"), trusting(authority)
    with closing(HTTPSConnection(address, timeout=PATIENCE_SECONDS, context=context)) as connection:
        connection.request(method, route, headers={"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read().decode()


def certificate_names(node, authority):
    """Returns the names in the certificates that the gRPC port and the HTTP port present."""
    names = []
    for kind in ("grpc", "http"):
        host, port = node.address(kind).split(":")
        with (
            socket.create_connection((host, int(port)), PATIENCE_SECONDS) as plain,
            trusting(authority).wrap_socket(plain, server_hostname=host) as secured,
        ):
            [[(_, name)]] = secured.getpeercert()["subject"]
            names.append(name)
    return names


def replace(path, text):
    """Changes a file in one step, as Kubernetes does with a secret."""
    draft = path.with_name("draft")
    draft.write_text(text)
    draft.replace(path)


def test_https_is_served_by_the_leader_and_through_a_standby(cluster, etcd, authority):
    cluster.use_etcd(etcd)
    cluster.settings["SINTER_ELECTION_TTL"] = "10s"
    flags = [*authority.issue("https").flags(), "--https"]
    leader = cluster.add_coordinator(*flags)
    leader.wait_for_line("leading")
    standby = cluster.add_coordinator(*flags, "--tls-ca", authority.certificate)
    distrustful = cluster.add_coordinator(*flags)

    for node in (leader, standby):
        wait_for("an answer", lambda node=node: https(node, authority, "/api/v1/workers")[0] == 200)
        assert (
            json.loads(https(node, authority, "/api/v1/workers")[1])["leader"]["name"]
            == leader.name
        )
        assert "<title>Sinter</title>" in https(node, authority, "/")[1]
        assert f"sinter_leader {int(node is leader)}" in https(node, authority, "/metrics")[1]
        assert https(node, authority, "/healthz")[0] == 200
        with pytest.raises((HTTPException, ConnectionError)):
            node.get("/healthz")

    assert https(standby, authority, "/api/v1/pause", "POST")[0] == 200
    assert json.loads(https(leader, authority, "/api/v1/tables")[1])["paused_by"] == "anonymous"

    def refusal():
        status, text = https(distrustful, authority, "/api/v1/workers")
        assert status == 503, text
        return text if "the leader does not answer" in text else None

    text = wait_for("a standby without the authority to try the leader", refusal)
    assert "certificate" in text
    assert "--tls-ca" in text


def test_https_needs_a_certificate(cluster):
    assert "--tls-cert" in cluster.refused_coordinator("--https").error(code=2)


def test_a_changed_certificate_is_served_and_a_damaged_one_is_not(cluster, authority, tmp_path):
    def install(issued):
        replace(served.key, issued.key.read_text())
        replace(served.certificate, issued.certificate.read_text())

    def warnings():
        assert certificate_names(leader, authority) == ["expiring"] * 2
        return leader.logged("a changed file cannot be used, so the old one stays")

    served = Identity(tmp_path / "served.pem", tmp_path / "served.key")
    install(authority.issue("expiring"))
    leader = cluster.add_coordinator(*served.flags(), "--https")
    leader.wait_for_line("leading")

    replace(served.certificate, "no certificate")
    wait_for("a warning about each port", lambda: len(warnings()) >= 2)

    install(authority.issue("renewed"))
    wait_for("the new certificate", lambda: certificate_names(leader, authority) == ["renewed"] * 2)
    assert cluster.run("jobs", "list", "--tls-ca", authority.certificate).code == 0


def test_changed_token_files_are_used_by_the_coordinator_and_a_worker(cluster, table, tmp_path):
    names = ("old-operator", "new-operator", "old-worker", "new-worker", "revoked")
    secrets = {name: f"secret-of-the-{name}" for name in names}
    cluster.secrets += secrets.values()
    # The coordinator takes both tokens of the workers until they have changed over.
    for name, role in [("old-operator", "operator"), *((own, "worker") for own in names[2:4])]:
        replace(tmp_path / name, secrets[name])
        cluster.config += f'[token.{name}]\nrole = "{role}"\nsecret-file = "{tmp_path / name}"\n'
    replace(tmp_path / "sent", secrets["old-worker"])
    leader = cluster.start(workers=0)
    worker = cluster.add_worker("--token-file", tmp_path / "sent")
    leader.wait_for_metric("sinter_workers", 1)

    def status(name):
        return leader.api("caller", token=secrets[name])[0]

    assert [status(name) for name in names[:3]] == [200, 401, 403]

    def list_jobs(token_file):
        flags = ["--coordinator", leader.address(), "--token-file", token_file]
        return cluster.sinter.run("jobs", "list", "--json", *flags)

    # A pipe gives its token only once, and an empty file gives none.
    os.mkfifo(pipe := tmp_path / "pipe")
    Thread(target=pipe.write_text, args=[secrets["old-operator"]], daemon=True).start()
    assert list_jobs(pipe).report()["jobs"] == []
    (tmp_path / "empty").touch()
    assert "is empty" in list_jobs(tmp_path / "empty").stderr

    # The coordinator's two reloads take longer than the second after which the worker looks again.
    replace(tmp_path / "sent", f"{secrets['new-worker']}\n")
    replace(tmp_path / "old-operator", f"{secrets['new-operator']}\n")
    wait_for("the new token to count", lambda: status("new-operator") == 200)
    assert status("old-operator") == 401
    replace(tmp_path / "old-worker", secrets["revoked"])
    wait_for("the old token to be refused", lambda: status("old-worker") == 401)

    cluster.sinter.variables["SINTER_TOKEN"] = secrets["new-operator"]
    table.check_committed_once(cluster.compact(table))
    assert worker.is_running
