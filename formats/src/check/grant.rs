//! How each right is granted on each store.

use sinter_common::storage::Storage;

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Right {
    Read,
    List,
    Write,
    Delete,
}

impl Right {
    pub(super) async fn how_to_grant(self, storage: &Storage, folder: &str) -> String {
        let (on_s3, on_gcs) = match self {
            Self::Read => ("`s3:GetObject`", "get"),
            Self::List => ("`s3:ListBucket`", "list"),
            Self::Write => ("`s3:PutObject` and `s3:AbortMultipartUpload`", "create"),
            Self::Delete => ("`s3:DeleteObject`", "delete"),
        };
        let changes = matches!(self, Self::Write | Self::Delete);
        let place = storage
            .locate(folder)
            .ok()
            .filter(|_| !folder.is_empty())
            .map(|place| place.to_string())
            .unwrap_or_default();
        let grant = match place.split_once("://") {
            Some(("s3", path)) if self == Self::List => {
                let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
                format!("allow {on_s3} on arn:aws:s3:::{bucket}, for the prefix {key}/*")
            }
            Some(("s3", path)) => {
                let on_key = match self {
                    Self::Read => ", and `kms:Decrypt` on any KMS key of its files",
                    Self::Write => {
                        ", and `kms:GenerateDataKey` and `kms:Decrypt` on any KMS key for its files"
                    }
                    _ => "",
                };
                format!("allow {on_s3} on arn:aws:s3:::{}/*{on_key}", path.trim_end_matches('/'))
            }
            Some(("gs", _)) => format!("grant `storage.objects.{on_gcs}` on {place}"),
            Some(_) => format!(
                "assign the role Storage Blob Data {} on {place}",
                if changes { "Contributor" } else { "Reader" }
            ),
            None if place.is_empty() => "grant it on the table's folder".to_owned(),
            None => format!(
                "let this user {} {place} and the folders in it",
                if changes { "write to" } else { "read" }
            ),
        };
        match storage.is_vended(folder).await {
            Ok(true) => format!("the catalog vends these credentials, so have it {grant}"),
            _ => grant,
        }
    }
}
