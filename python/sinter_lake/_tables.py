"""Takes the name and the settings from a table of PyIceberg or delta-rs, without importing them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike, fspath
from typing import Any, Protocol
from urllib.parse import unquote

from sinter_lake._keys import CATALOG_KEYS
from sinter_lake.errors import UsageError


class IcebergTable(Protocol):
    def name(self) -> tuple[str, ...]: ...

    def location(self) -> str: ...


class DeltaTable(Protocol):
    @property
    def table_uri(self) -> str: ...


TableLike = str | PathLike[str] | IcebergTable | DeltaTable

CATALOG_TYPES = {
    "GlueCatalog": "glue",
    "HiveCatalog": "hive",
    "RestCatalog": "rest",
    "SqlCatalog": "sql",
}
# Each of Sinter's keys, with the storage options of delta-rs that mean the same.
DELTA_OPTIONS = {
    "s3.endpoint": ("aws_endpoint_url", "aws_endpoint", "endpoint_url", "endpoint"),
    "s3.region": ("aws_region", "region", "aws_default_region"),
    "s3.access-key-id": ("aws_access_key_id", "access_key_id"),
    "s3.secret-access-key": ("aws_secret_access_key", "secret_access_key"),
    "s3.session-token": ("aws_session_token", "aws_token", "session_token"),
    "s3.profile-name": ("aws_profile",),
    "s3.role-arn": ("aws_iam_role_arn", "aws_s3_assume_role_arn"),
    "s3.force-virtual-addressing": (
        "aws_virtual_hosted_style_request",
        "virtual_hosted_style_request",
    ),
    "s3.sse.type": ("aws_server_side_encryption",),
    "s3.sse.key": ("aws_sse_kms_key_id",),
    "gcs.service-account-path": (
        "google_service_account",
        "google_service_account_path",
        "service_account",
        "service_account_path",
        "google_application_credentials",
    ),
    "adls.account-name": ("azure_storage_account_name", "account_name"),
    "adls.account-key": (
        "azure_storage_account_key",
        "azure_storage_access_key",
        "account_key",
        "access_key",
    ),
    "adls.sas-token": ("azure_storage_sas_token", "azure_storage_sas_key", "sas_token", "sas_key"),
    "adls.tenant-id": ("azure_tenant_id", "azure_storage_tenant_id", "tenant_id"),
    "adls.client-id": ("azure_client_id", "azure_storage_client_id", "client_id"),
    "adls.client-secret": ("azure_client_secret", "azure_storage_client_secret", "client_secret"),
    "adls.endpoint": ("azure_storage_endpoint", "azure_endpoint"),
}
ENCRYPTIONS = {"AES256": "s3", "aws:kms": "kms", "aws:kms:dsse": "dsse-kms"}
# Without these options, Sinter would write under another identity or without the table's key.
UNSUPPORTED_OPTIONS = (
    *("aws_sse_customer_key_base64", "google_service_account_key", "service_account_key"),
    *("azure_storage_token", "bearer_token"),
)


@dataclass
class Address:
    argument: str
    catalog_properties: dict[str, object] = field(default_factory=dict)
    storage_properties: dict[str, object] = field(default_factory=dict)


def address_of(table: Any) -> Address:
    if isinstance(table, str | PathLike):
        return Address(fspath(table))
    if hasattr(table, "table_uri"):
        storage = _delta_storage(table._storage_options or {})
        address = Address(unquote(table.table_uri), {}, storage)
    elif hasattr(table, "catalog"):
        address = _iceberg_address(table)
    else:
        raise UsageError(
            f"a {type(table).__name__} is not a table; give its name or path, a PyIceberg Table or "
            "a DeltaTable"
        )
    if "*" in address.argument:
        raise UsageError(f"{address.argument} would be read as a pattern; rename the table")
    return address


def _delta_storage(options: Mapping[str, str]) -> dict[str, object]:
    given = {key.lower(): value for key, value in options.items()}
    for key in given.keys() & UNSUPPORTED_OPTIONS:
        raise UsageError(
            f"Sinter has no setting for the table's storage option {key}; give the table's URL, "
            "and storage_properties that Sinter supports"
        )
    storage = {
        own: given[key] for own, keys in DELTA_OPTIONS.items() for key in keys[::-1] if key in given
    }
    # Sinter itself refuses a kind of encryption that it does not know.
    if kind := storage.get("s3.sse.type", "aws:kms" if "s3.sse.key" in storage else ""):
        storage["s3.sse.type"] = ENCRYPTIONS.get(kind, kind)
    return dict(storage)


def _iceberg_address(table: Any) -> Address:
    catalog = table.catalog
    kinds = [CATALOG_TYPES.get(own.__name__) for own in type(catalog).__mro__]
    if not (kind := next(filter(None, kinds), None)):
        raise UsageError(
            f"Sinter cannot reach a table through a {type(catalog).__name__}; load it from a REST, "
            "SQL, Hive or Glue catalog, or give its folder"
        )
    given = dict(_flattened(catalog.properties))
    if ":memory:" in str(given.get("uri")):
        raise UsageError(
            "Sinter runs in a process of its own, so it cannot reach a catalog in memory; give the "
            "catalog a SQLite file"
        )
    if "auth.oauth2.client_secret" in given:
        secret = given["auth.oauth2.client_secret"]
        given["credential"] = f"{given.get('auth.oauth2.client_id')}:{secret}"
        given["oauth2-server-uri"] = given.get("auth.oauth2.token_url")
        given["scope"] = given.get("auth.oauth2.scope")
    properties = {
        key: value
        for key, value in given.items()
        if value is not None and (key in CATALOG_KEYS or key.startswith("header."))
    }
    parts = (f"`{part}`" for part in (catalog.name, *table.name()))
    return Address(".".join(parts), properties | {"type": kind})


def _flattened(properties: Mapping[str, object], prefix: str = "") -> list[tuple[str, object]]:
    pairs = []
    for key, value in properties.items():
        nested = _flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else None
        pairs += [(prefix + key, value)] if nested is None else nested
    return pairs
