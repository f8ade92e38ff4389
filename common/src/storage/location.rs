//! Locations as table formats write them: a prefix and a key that is never URL-decoded.

use std::path::PathBuf;

use object_store::path::Path;

use crate::{Error, Result};

/// The store that holds a file.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(super) enum Root {
    Local,
    S3 { bucket: String },
    Gcs { bucket: String },
    Azure { container: String, account: Option<String> },
}

/// A parsed file or folder name. Spellings of one place, such as `s3a://` and `s3://`, are equal.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Location {
    pub(super) root: Root,
    pub(super) key: Path,
}

impl Location {
    /// Parses an absolute path, or a URL of a supported store.
    pub fn parse(text: &str) -> Result<Self> {
        let (root, key) = match text.split_once(':').filter(|_| !text.starts_with('/')) {
            None => (Root::Local, local_key(text, text)?),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("file") => {
                let path = rest
                    .strip_prefix("//localhost/")
                    .map_or(rest, |path| &rest[rest.len() - path.len() - 1..]);
                (Root::Local, local_key(text, path)?)
            }
            Some((scheme, rest)) => {
                let rest = rest.strip_prefix("//").unwrap_or_default();
                let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
                (remote_root(text, scheme, authority)?, key.to_owned())
            }
        };
        let key =
            Path::parse(key).map_err(|cause| Error::invalid(format!("cannot address {text}: {cause}")))?;
        Ok(Self { root, key })
    }

    /// The file-system path, if the location is on local disk.
    pub fn local_path(&self) -> Option<PathBuf> {
        (self.root == Root::Local).then(|| PathBuf::from(format!("/{}", self.key)))
    }

    /// Whether both name one place, following symbolic links on local disk.
    pub fn is_same_place(&self, other: &Self) -> bool {
        let real = |location: &Self| location.local_path().and_then(|path| path.canonicalize().ok());
        self == other || real(self).is_some_and(|path| Some(path) == real(other))
    }
}

fn local_key(text: &str, path: &str) -> Result<String> {
    if !path.starts_with('/') {
        return Err(Error::invalid(format!(
            "{text} is a relative path; a table must name its files in full"
        )));
    }
    Ok(path.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/"))
}

fn remote_root(text: &str, scheme: &str, authority: &str) -> Result<Root> {
    let bucket = authority.to_owned();
    match scheme.to_ascii_lowercase().as_str() {
        _ if authority.is_empty() => {
            Err(Error::invalid(format!("{text} names no bucket; write scheme://bucket/path")))
        }
        "s3" | "s3a" | "s3n" => Ok(Root::S3 { bucket }),
        "gs" | "gcs" => Ok(Root::Gcs { bucket }),
        "abfs" | "abfss" | "wasb" | "wasbs" | "az" => Ok(match authority.split_once('@') {
            Some((container, host)) => Root::Azure {
                container: container.to_owned(),
                account: host.split('.').next().map(str::to_owned),
            },
            None => Root::Azure { container: bucket, account: None },
        }),
        _ => Err(Error::invalid(format!(
            "{text} is on `{scheme}` storage, which Sinter cannot reach; it supports local disk, S3, GCS and Azure"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_place_are_equal() {
        for spellings in [
            &["/t/a", "file:/t/a", "file:///t/a", "file://localhost/t/a", "/t//a/"][..],
            &["s3://b/k", "s3a://b/k", "S3N://b/k/"],
            &["abfss://c@acct.dfs.core.windows.net/k", "wasbs://c@acct.blob.core.windows.net/k"],
        ] {
            for spelling in spellings {
                assert_eq!(Location::parse(spelling), Location::parse(spellings[0]), "{spelling}");
            }
        }
    }

    #[test]
    fn keys_are_neither_decoded_nor_cut() {
        let key = "p=a%2Fb/q=a+b/r=a b#1?x:y/f.parquet";
        assert_eq!(Location::parse(&format!("s3://b/{key}")).unwrap().key.as_ref(), key);
        assert_eq!(Location::parse(&format!("/{key}")).unwrap().key.as_ref(), key);
    }

    #[test]
    fn other_stores_are_refused_by_name() {
        assert!(Location::parse("hdfs://node/t").unwrap_err().to_string().contains("`hdfs` storage"));
        assert!(Location::parse("t/a").unwrap_err().to_string().contains("relative"));
    }
}
