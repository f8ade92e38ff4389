//! Generates the messages and services. `protox` parses the contract, so no `protoc` is needed.

use prost::Message;

/// Messages that the commands print as JSON just as they are.
const PRINTED: &[&str] = &[
    "AccessCheck",
    "AccessReport",
    "Advice",
    "Amount",
    "Analysis",
    "Breaker",
    "BytesByWay",
    "Cause",
    "DeadFile",
    "FileList",
    "FileRange",
    "FileRows",
    "GivenUp",
    "GroupFacts",
    "GroupStatus",
    "HistoryFacts",
    "Inspection",
    "KeyOverlap",
    "LogFacts",
    "OrderEstimate",
    "OverlapPicture",
    "PartitionFacts",
    "PartitionSpread",
    "PartitionStatus",
    "QueryAdvice",
    "Rows",
    "Savings",
    "SettingFacts",
    "SizeBand",
    "Skipped",
    "StageStatus",
    "TableList",
    "TableStatus",
    "Totals",
    "TrendPoint",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=sinter");
    let descriptors = protox::compile(["sinter/v1/control.proto", "sinter/v1/state.proto"], ["."])?;
    let folder = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(folder.join("descriptors.bin"), descriptors.encode_to_vec())?;
    let printed = |builder: tonic_prost_build::Builder, name| {
        builder
            .type_attribute(format!(".sinter.v1.{name}"), "#[derive(serde::Serialize, schemars::JsonSchema)]")
    };
    let builder = tonic_prost_build::configure().build_transport(false).btree_map(".");
    // A plan holds an input for every file, and few of them have a vector.
    let builder = builder.boxed(".sinter.v1.Input.deletion_vector");
    let builder = builder.type_attribute(".sinter.v1.DeadFile", "#[derive(serde::Deserialize)]");
    let builder = builder.boxed(".sinter.v1.Input.stand_in").boxed(".sinter.v1.Finding.measured");
    // It holds secrets.
    let builder = builder.skip_debug([".sinter.v1.StorageGrant"]);
    PRINTED.iter().fold(builder, printed).compile_fds(descriptors)?;
    Ok(())
}
