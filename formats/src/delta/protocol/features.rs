//! The table features that a compaction keeps intact. Any other is refused.

use sinter_common::{Error, Result, flag};

use super::actions::Protocol;
use super::state::TableState;
use crate::detect::Format;
use crate::maintenance::ownership;
use crate::shared::settings;

pub(crate) const ROW_TRACKING: &str = "rowTracking";
pub(crate) const DELETION_VECTORS: &str = "deletionVectors";
pub(crate) const CLUSTERING: &str = "clustering";
pub(crate) const MATERIALIZED_PARTITIONS: &str = "materializePartitionColumns";

const SUPPORTED: &[&str] = &[
    // These restrict or derive the values that are written, and a compaction only moves values.
    "allowColumnDefaults",
    "appendOnly",
    "checkConstraints",
    "generatedColumns",
    "identityColumns",
    "invariants",
    // These only restrict the schema and the other features.
    "icebergWriterCompatV1",
    "icebergWriterCompatV3",
    // These ask nothing of a commit that changes no data, or of maintenance that keeps the log.
    "changeDataFeed",
    "checkpointProtection",
    "collations",
    "domainMetadata",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    // Tasks and commits are built to honour these.
    CLUSTERING,
    "columnMapping",
    DELETION_VECTORS,
    "inCommitTimestamp",
    MATERIALIZED_PARTITIONS,
    ROW_TRACKING,
    "timestampNtz",
    "typeWidening",
    "variantShredding",
    "variantType",
];

/// Each of these features shapes the data files while its property is true. They are listed by version.
const ICEBERG_COMPATIBILITY: [(&str, &str); 3] = [
    ("icebergCompatV1", "delta.enableIcebergCompatV1"),
    ("icebergCompatV2", "delta.enableIcebergCompatV2"),
    ("icebergCompatV3", "delta.enableIcebergCompatV3"),
];
const UNIFORM: &str = "delta.universalFormat.enabledFormats";

fn without_preview(feature: &str) -> &str {
    feature.strip_suffix("-preview").unwrap_or(feature)
}

impl Protocol {
    fn features(&self) -> impl Iterator<Item = &str> {
        self.writer_features.iter().chain(&self.reader_features).map(String::as_str)
    }

    /// Whether the protocol lists a feature. It does not see the features that a legacy version implies.
    pub(crate) fn has(&self, feature: &str) -> bool {
        self.features().any(|listed| without_preview(listed) == feature)
    }

    pub(crate) fn has_column_mapping(&self) -> bool {
        self.min_reader_version == 2 || self.has("columnMapping")
    }
}

/// Builds the refusal of a sound table that another engine must compact.
pub(crate) fn unsupported(reason: impl std::fmt::Display) -> Error {
    Error::unsupported(reason).remedy("compact it with an engine that can")
}

pub(crate) fn unsupported_feature(feature: &str) -> Error {
    unsupported(format!("the table has the feature `{feature}`, which Sinter does not support"))
}

impl TableState {
    /// Returns the newest `icebergCompat` version that is enabled, or zero.
    pub(crate) fn iceberg_compatibility(&self) -> Result<u8> {
        for (index, (feature, property)) in ICEBERG_COMPATIBILITY.into_iter().enumerate().rev() {
            if self.protocol.has(feature) && self.is_on(property)? {
                return Ok(index as u8 + 1);
            }
        }
        Ok(0)
    }

    fn uniform_formats(&self) -> impl Iterator<Item = &str> {
        let formats =
            self.metadata.configuration.get(UNIFORM).into_iter().flat_map(|formats| formats.split(','));
        formats.map(str::trim).filter(|format| !format.is_empty())
    }

    /// Whether UniForm generates Iceberg metadata for the table.
    pub(crate) fn has_iceberg_view(&self) -> bool {
        self.uniform_formats().any(|format| format.eq_ignore_ascii_case("iceberg"))
    }

    /// Refuses a table that Sinter must not change.
    pub(crate) fn check_supported(&self) -> Result<()> {
        let (protocol, properties) = (&self.protocol, &self.metadata.configuration);
        settings::check_enabled(properties)?;
        ownership::check_properties(Format::Delta, properties)?;
        let (reader, writer) = (protocol.min_reader_version, protocol.min_writer_version);
        if reader > 3 || writer > 7 {
            return Err(unsupported(format!(
                "the table needs reader version {reader} and writer version {writer}, and Sinter knows up to 3 and 7"
            )));
        }
        let is_known = |feature: &str| {
            SUPPORTED.contains(&feature) || ICEBERG_COMPATIBILITY.iter().any(|(name, _)| *name == feature)
        };
        if let Some(feature) = protocol.features().find(|feature| !is_known(without_preview(feature))) {
            return Err(unsupported_feature(feature));
        }
        if let Some(format) = self.uniform_formats().find(|format| !format.eq_ignore_ascii_case("iceberg")) {
            return Err(unsupported(format!(
                "the table has `{format}` in `{UNIFORM}`, and Sinter cannot tell which files that format's metadata needs"
            )));
        }
        if self.has_iceberg_view() && self.iceberg_compatibility()? == 0 {
            return Err(unsupported(format!(
                "the table has `{UNIFORM}` set, but no `icebergCompat` feature is enabled"
            )));
        }
        const MANIFESTS: &str = "delta.compatibility.symlinkFormatManifest.enabled";
        if self.is_on(MANIFESTS)? {
            return Err(unsupported(format!(
                "the table has `{MANIFESTS}` set, and Sinter would leave its manifests naming files that VACUUM \
                 removes"
            )));
        }
        let provider = &self.metadata.format.provider;
        if !provider.eq_ignore_ascii_case("parquet") {
            let message = format!("the table's files are `{provider}`, and Sinter rewrites only Parquet");
            return Err(Error::unsupported(message));
        }
        Ok(())
    }

    fn is_on(&self, key: &str) -> Result<bool> {
        Ok(flag(&self.metadata.configuration, key)? == Some(true))
    }

    pub(crate) fn check_deletable(&self) -> Result<()> {
        if !self.is_on("delta.appendOnly")? {
            return Ok(());
        }
        Err(Error::invalid(
            "the table has `delta.appendOnly=true`, so no row may leave it; unset that property if rows are to be dropped",
        ))
    }

    pub(crate) fn has_deletion_vectors_enabled(&self) -> Result<bool> {
        Ok(self.protocol.has(DELETION_VECTORS) && self.is_on("delta.enableDeletionVectors")?)
    }

    pub(crate) fn has_in_commit_timestamps(&self) -> Result<bool> {
        Ok(self.protocol.has("inCommitTimestamp") && self.is_on("delta.enableInCommitTimestamps")?)
    }

    /// Whether new files get row ids.
    pub(crate) fn assigns_row_ids(&self) -> Result<bool> {
        Ok(self.protocol.has(ROW_TRACKING) && !self.is_on("delta.rowTrackingSuspended")?)
    }

    /// Whether rows keep their ids when they move.
    pub(crate) fn keeps_row_ids(&self) -> Result<bool> {
        Ok(self.assigns_row_ids()? && self.is_on("delta.enableRowTracking")?)
    }
}
