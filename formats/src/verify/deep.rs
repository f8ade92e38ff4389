//! Has workers decode files, and holds what they have measured against the metadata.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use sinter_common::units::{MIB, format_count};
use sinter_common::{Base, Error, Group, PartitionKey, Result};
use sinter_proto::examined::Fault;
use sinter_proto::{Damage, Examined, Finding, Input, Output, Skipped, Task, Verification, VerifyRequest};

use super::quick::wrong_size;
use super::{REQUESTS_IN_FLIGHT, StoredSizes, check_places_exist, finding, path_hash, stored_size, tidy};
use crate::api::{FileClass, Head, Inventory, StatedFile};
use crate::filter::Filter;
use crate::spill::Spool;

/// Small groups spread evenly over the workers, and keep their reports small.
const GROUP_BYTES: u64 = 256 * MIB;
const GROUP_FILES: usize = 2000;
const GROUP_COLUMNS: usize = 100_000;

/// Returns how far after `start` the hashes of the paths go that fit the budget. The first file always does.
async fn reach(
    inventory: &dyn Inventory,
    filter: Option<&Filter>,
    start: u64,
    max_bytes: u64,
) -> Result<u64> {
    let add = move |files: &mut Vec<(u64, u64)>, file: &StatedFile<'_>| {
        let size = file.vector.as_ref().map_or(file.size, |(_, vector)| vector.length);
        files.extend(file.matches_filter.then(|| (path_hash(file.path).wrapping_sub(start), size)));
        Ok(())
    };
    let (mut files, mut bytes) = (inventory.fold(filter, Vec::new(), add).await?, 0_u64);
    files.sort_unstable();
    let exceeds = |pair: &&[(u64, u64)]| {
        bytes = bytes.saturating_add(pair[0].1);
        bytes.saturating_add(pair[1].1) > max_bytes
    };
    Ok(files.windows(2).find(exceeds).map_or(u64::MAX, |pair| pair[0].0))
}

/// Makes the groups that examine the files which the request asks for.
pub async fn plan_examination(
    head: &dyn Head,
    request: &VerifyRequest,
    (verification, sizes): (&mut Verification, StoredSizes),
    sink: &mut (dyn FnMut(Group) -> Result<()> + Send),
) -> Result<()> {
    let (inventory, filter) = (head.inventory(), request.filter.as_deref().map(str::parse).transpose()?);
    let (start, is_deep) = (request.start, request.deep);
    let reach = match request.max_bytes {
        Some(max_bytes) if is_deep => reach(inventory, filter.as_ref(), start, max_bytes).await?,
        _ => u64::MAX,
    };
    verification.next_start = start.wrapping_add(reach).wrapping_add(1);
    let found = verification.findings.iter().filter(|_| is_deep).map(|own| &own.path);
    let suspects: HashSet<_> = request.suspects.iter().chain(found).cloned().collect();
    if !is_deep && suspects.is_empty() {
        return Ok(());
    }
    let choose = move |(chosen, skipped): &mut (Spool<FileClass>, Vec<Skipped>), file: &StatedFile<'_>| {
        let is_due = is_deep && file.matches_filter && path_hash(file.path).wrapping_sub(start) <= reach;
        let Some(size) = sizes.get(file.path).filter(|_| is_due || suspects.contains(file.path)) else {
            return Ok(());
        };
        if let Some(reason) = &file.unsupported {
            Skipped::add(skipped, reason, file.path, size);
            return Ok(());
        }
        let (path, vector) = file.vector.clone().unzip();
        let input = Input {
            path: path.unwrap_or(file.path).to_owned(),
            size,
            rows: file.rows.unwrap_or(0),
            format: file.format.into(),
            deletion_vector: vector.map(Box::new),
            ..Input::default()
        };
        chosen.push(&file.class, &input.encode_to_vec())
    };
    let (chosen, skipped) = inventory.fold(filter.as_ref(), Default::default(), choose).await?;
    verification.skipped = skipped;

    let (folder, snapshot) = (inventory.folders().swap_remove(0), head.snapshot().unwrap_or(0));
    for (class, bucket) in chosen.finish()? {
        let outline = inventory.examination(class)?;
        let leaves = outline.fields.iter().flat_map(|field| field.walk()).count();
        let most_files = (GROUP_COLUMNS / leaves.max(1)).clamp(1, GROUP_FILES);
        let mut send = |inputs: Vec<Input>| {
            sink(Group {
                partition: PartitionKey::default(),
                label: if class.holds_deletes() { "(delete files)" } else { "(data files)" }.to_owned(),
                folder: folder.clone(),
                base: Base { snapshot, sequence: 0 },
                task: Task { inputs, ..outline.clone() },
            })
        };
        let (mut inputs, mut bytes) = (Vec::new(), 0);
        for record in bucket.records::<Vec<u8>>() {
            let input = Input::decode(&record?[..]).map_err(Error::internal)?;
            if !inputs.is_empty() && (bytes + input.size > GROUP_BYTES || inputs.len() == most_files) {
                send(std::mem::take(&mut inputs))?;
                bytes = 0;
            }
            bytes += input.deletion_vector.as_ref().map_or(input.size, |vector| vector.length);
            inputs.push(input);
        }
        send(inputs)?;
    }
    Ok(())
}

/// Adds what workers have found to `verification`. Files that are no longer live in `head` are left out.
pub async fn assess(head: &dyn Head, examined: Vec<Examined>, verification: &mut Verification) -> Result<()> {
    let (inventory, mut by_path) = (head.inventory(), HashMap::<String, Examined>::new());
    for own in examined {
        let Output { path, size, .. } = own.file.clone().unwrap_or_default();
        if !by_path.contains_key(&path) {
            verification.decoded = Some(verification.decoded.unwrap_or_default().with(size));
        }
        if let Some(Fault::Unsupported(reason)) = &own.fault {
            Skipped::add(&mut verification.skipped, reason, &path, size);
        } else if by_path.get(&path).is_none_or(|known| known.fault.is_none()) {
            by_path.insert(path, own);
        }
    }
    let judge_file = move |found: &mut Vec<(Finding, Option<u64>)>, file: &StatedFile<'_>| {
        let Some(examined) = by_path.get(file.path) else { return Ok(()) };
        let size = examined
            .file
            .as_ref()
            .map(|own| own.size)
            .filter(|_| !matches!(examined.fault, Some(Fault::IsMissing(_))));
        found.extend(judge(file, examined).map(|own| (own, size)));
        Ok(())
    };
    let found = inventory.fold(None, Vec::new(), judge_file).await?;

    let confirm = |(own, seen_size): (Finding, Option<u64>)| async move {
        match (stored_size(inventory, &own.path).await?, seen_size) {
            (Some(_), None) => Err(Error::invalid(format!(
                "a worker does not find {}, although the coordinator does; give the workers the same disks and stores",
                own.path
            ))),
            // A file that has changed since it was planned is being written, and the next check will judge it.
            (now, then) => Ok((now == then).then_some(own)),
        }
    };
    let found: Vec<_> = stream::iter(found).map(confirm).buffered(REQUESTS_IN_FLIGHT).try_collect().await?;
    let found: Vec<_> = found.into_iter().flatten().collect();
    let missing = found.iter().filter(|own| own.damage() == Damage::Missing);
    check_places_exist(inventory, missing.map(|own| &own.path[..]).collect()).await?;
    verification.findings.extend(found);
    tidy(&mut verification.findings);
    Ok(())
}

/// A sound file with wrong figures can be the right file or another one. It is taken for the right one only if
/// either its size or its values fit the metadata.
fn judge(file: &StatedFile<'_>, examined: &Examined) -> Option<Finding> {
    let measured = examined.file.as_ref()?;
    let has_size = file.allows_size(measured.size);
    let with_size = |detail: &str| match has_size {
        true => detail.to_owned(),
        false => format!("{}, and {detail}", wrong_size(measured.size, file.size)),
    };
    let with_measures = |own: Finding| Finding { measured: Some(Box::new(measured.clone())), ..own };
    match &examined.fault {
        Some(Fault::IsMissing(_)) => {
            return Some(finding(file, Damage::Missing, "it does not exist".to_owned()));
        }
        Some(Fault::Unreadable(cause)) => {
            let found =
                finding(file, Damage::Unreadable, with_size(&format!("it cannot be decoded: {cause}")));
            return Some(with_measures(Finding { damaged_rows: examined.damaged_rows.clone(), ..found }));
        }
        Some(Fault::Mismatch(cause)) => return Some(finding(file, Damage::Replaced, with_size(cause))),
        Some(Fault::Unsupported(_)) | None => {}
    }
    let is_counted = !matches!(file.class, FileClass::Vectors | FileClass::Log);
    let wrong_rows = file.rows.filter(|rows| is_counted && *rows != measured.rows).map(|rows| {
        format!("it has {} rows, and the metadata says {}", format_count(measured.rows), format_count(rows))
    });
    let comparison = file.compare(measured);
    let (damage, detail) = match (comparison.contradiction, wrong_rows) {
        (None, None) if has_size => return None,
        (None, None) if !comparison.is_tight && file.class != FileClass::Vectors => {
            (Damage::Replaced, with_size("the metadata has no bounds that show it to be the same file"))
        }
        (None, None) => (Damage::WrongSize, wrong_size(measured.size, file.size)),
        (Some(fault), _) if comparison.is_foreign || !has_size => (Damage::Replaced, with_size(&fault)),
        (None, Some(fault)) if !has_size && !comparison.has_same_range => {
            (Damage::Replaced, with_size(&fault))
        }
        (_, Some(fault)) | (Some(fault), None) => (Damage::WrongMetrics, with_size(&fault)),
    };
    Some(with_measures(finding(file, damage, detail)))
}
