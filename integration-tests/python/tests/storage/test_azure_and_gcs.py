"""Logins, deletes and encryption on Azure and GCS. Proxies add what the emulators lack."""

import uuid

import pyarrow.dataset as ds
import pytest

from harness.plain.folder import numbered, parquet_bytes
from harness.proxies.gcs import GcsProxy
from harness.proxies.http import Answer
from harness.proxies.inspecting import InspectingProxy
from harness.servers.certificates import Authority
from harness.storage import clouds
from harness.storage.clouds import ACCOUNT, AZURE_ROOT, GCS_ROOT, Cloud
from harness.storage.token_issuer import POD_TOKEN, TokenIssuer

GCS_KEY = "x-goog-encryption-kms-key-name"
FILES = {f"t/{number}.parquet": parquet_bytes(numbered([number])) for number in range(3)}


class OddAzure(InspectingProxy):
    """Refuses what a test tells it to, repeating the request as Azure's servers do."""

    def __init__(self, server):
        super().__init__(server)
        # As OneLake does.
        self.refused = ["comp=batch"]
        # The encryption scope of the inputs.
        self.scope = None

    def answer(self, request, forward):
        if any(part in f"{request.method} {request.path}" for part in self.refused):
            return Answer(400, [], f"cannot serve {request.path}".encode())
        answer = forward()
        if self.scope and "/t/" in request.path:
            answer.headers.append(("x-ms-encryption-scope", self.scope))
        return answer


class GcsWithKms(GcsProxy):
    """The inputs have the key `key`, and an output has the one that its upload names."""

    def __init__(self, server, key):
        super().__init__(server)
        self.key, self.keys, self.authorizations = key, {}, set()

    def answer(self, request, forward):
        self.authorizations.add(request.headers["Authorization"])
        if request.method == "PUT":
            self.keys[request.path] = request.headers[GCS_KEY]
        answer = super().answer(request, forward)
        if key := self.keys.get(request.path, self.key):
            answer.headers.append((GCS_KEY, f"{key}/cryptoKeyVersions/2"))
        return answer


def filled(root, server, settings):
    cloud = Cloud(f"{root}/{uuid.uuid4().hex}", server.properties, settings)
    for name, content in FILES.items():
        with cloud.files.open_output_stream(name) as file:
            file.write(content)
    return cloud


@pytest.fixture
def azure(azurite, sinter):
    sinter.variables = {"AZURE_STORAGE_SAS_TOKEN": f"?{azurite.sas_token()}"}
    sinter.variables["AZURE_STORAGE_ACCOUNT_NAME"] = ACCOUNT
    with OddAzure(azurite.endpoint) as proxy:
        cloud = filled(AZURE_ROOT, azurite, {"adls.endpoint": f"{proxy.endpoint}/{ACCOUNT}"})
        cloud.proxy = proxy
        yield cloud


def check_expiry(sinter, cloud, *flags):
    return sinter.run("check", f"{cloud.url}/t", *cloud.flags, "--stage=expire", "--json", *flags)


def test_azure_deletes_one_by_one_where_batches_are_refused(sinter, azure):
    assert check_expiry(sinter, azure).report()["ok"]

    assert azure.names() == FILES.keys()
    assert azure.proxy.seen("^DELETE .*sig=")


def test_a_failed_azure_delete_shows_no_query(sinter, azure):
    azure.proxy.refused.append("DELETE ")
    signature = sinter.variables["AZURE_STORAGE_SAS_TOKEN"].partition("sig=")[2][:8]

    finished = check_expiry(sinter, azure, "-vv")

    [delete] = [check for check in finished.report(code=1)["checks"] if check["name"] == "delete"]
    assert f"the store at {azure.proxy.endpoint} answered" in delete["detail"]
    assert signature
    assert signature not in finished.stdout + finished.stderr


def test_outputs_that_would_leave_an_azure_encryption_scope_are_refused(sinter, azure):
    azure.proxy.scope = "payments"

    assert "payments" in sinter.compact(f"{azure.url}/t", *azure.flags).error()
    assert {name for name in azure.names() if name.endswith(".parquet")} == FILES.keys()


@pytest.mark.azurite
@pytest.mark.openssl
def test_azure_workload_identity(sinter, tmp_path):
    authority = Authority(tmp_path)
    with clouds.azurite(tmp_path, authority) as server, TokenIssuer(authority) as issuer:
        for name, content in FILES.items():
            server.container().upload_blob(name, content)
        sinter.variables = issuer.workload_identity(tmp_path)
        sinter.variables["SSL_CERT_FILE"] = str(authority.certificate)
        at = f"--storage-property=adls.endpoint={server.endpoint}/{ACCOUNT}"

        report = sinter.compact(f"{AZURE_ROOT}@{ACCOUNT}.dfs.core.windows.net/t", at).report()

    assert report["rows"]["written"] == 3
    assert {login["client_assertion"] for login in issuer.logins} == {POD_TOKEN}


def test_gcs_workload_identity_federation_and_the_inputs_key(sinter, gcs, tmp_path):
    key = "projects/p/locations/eu/keyRings/r/cryptoKeys/payments"
    with GcsWithKms(gcs.endpoint, key) as proxy, TokenIssuer() as issuer:
        cloud = filled(GCS_ROOT, gcs, {"gcs.service.host": proxy.endpoint})
        path = issuer.external_account(tmp_path, {"executable": {}})
        sinter.variables = {"GOOGLE_APPLICATION_CREDENTIALS": str(path)}
        assert "--credential-source-file" in sinter.compact(f"{cloud.url}/t", *cloud.flags).error()

        issuer.external_account(tmp_path)
        sinter.compact(f"{cloud.url}/t", *cloud.flags).report()

    merged = ds.dataset(cloud.download(tmp_path / "after") / "t_sinter/data").to_table()
    assert sorted(merged["id"].to_pylist()) == [0, 1, 2]
    assert [own for path, own in proxy.keys.items() if path.endswith("parquet")] == [key]
    assert {login["subject_token"] for login in issuer.logins} == {POD_TOKEN}
    assert proxy.authorizations == {f"Bearer {issuer.token}"}
