//! The gRPC contract and the stored records. The `.proto` files document them.

#[allow(missing_docs, clippy::all, clippy::unwrap_used, reason = "generated code")]
mod v1 {
    include!(concat!(env!("OUT_DIR"), "/sinter.v1.rs"));
}

mod job;
mod outcome;
mod report;
mod task;
mod verify;

pub use outcome::{EXIT_DONE, EXIT_FAILED, EXIT_PARTIAL, EXIT_USAGE};
pub use v1::*;
// Clients of the gRPC contract use the names on the left, so the contract keeps them.
pub use v1::{
    Chore as MaintenanceStage, UpkeepReport as MaintenanceReport, UpkeepRequest as MaintenanceRequest,
};

/// The newest [`Task::version`] that this build writes and understands.
pub const TASK_VERSION: u32 = 6;

/// The version of the calls that this build makes. It grows only when an older peer would
/// misunderstand them; a new field or call that can be done without does not count.
pub const PROTOCOL_VERSION: u32 = 1;

/// The newest [`Stored::version`] that this build writes and understands.
pub const STATE_VERSION: u32 = 1;

/// The contract, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Leaves out the settings, because they hold secrets.
impl std::fmt::Debug for StorageGrant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StorageGrant").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use prost::Message;
    use prost_types::{DescriptorProto, FileDescriptorSet};

    fn fields(message: &DescriptorProto) -> impl Iterator<Item = String> {
        message.field.iter().map(|field| {
            let kind = field.type_name.as_deref().unwrap_or(field.r#type().as_str_name());
            let many =
                if field.label() == prost_types::field_descriptor_proto::Label::Repeated { "[]" } else { "" };
            format!("{}.{} = {} {kind}{many}", message.name(), field.name(), field.number())
        })
    }

    /// Stored records and older peers depend on every number and type in `contract.txt`, and clients
    /// depend on the names that the calls use. Only the names of stored records may change.
    #[test]
    fn the_contract_only_grows() {
        let mut now = BTreeSet::new();
        for file in FileDescriptorSet::decode(super::DESCRIPTORS).unwrap().file {
            now.extend(file.message_type.iter().flat_map(fields));
            let values = file.enum_type.iter().flat_map(|names| &names.value);
            now.extend(values.map(|value| format!("{} = {}", value.name(), value.number())));
            for service in &file.service {
                let calls =
                    service.method.iter().map(|call| (call.name(), call.input_type(), call.output_type()));
                now.extend(
                    calls.map(|(name, input, output)| format!("{}/{name} {input} {output}", service.name())),
                );
            }
        }
        let listed: BTreeSet<_> = include_str!("../contract.txt").lines().map(str::to_owned).collect();
        let [broken, new] = [listed.difference(&now), now.difference(&listed)]
            .map(|lines| Vec::from_iter(lines.cloned()).join("\n"));
        assert!(broken.is_empty(), "these were changed or removed:\n{broken}");
        assert!(new.is_empty(), "add these to proto/contract.txt:\n{new}\n");
    }
}
