//! Decides which snapshots, branches and tags expire. Ages and counts mean what they do in Java.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value as Json;
use sinter_common::{Error, Result};
use sinter_proto::Hold;

use super::writers::{deleting_writer, is_released, markers};
use crate::iceberg::model::{MAIN, Metadata, Snapshot};
use crate::maintenance::{Cutoff, DAY_MS, MaintenanceRun, Markers, unknown_pin};
use crate::shared::settings::number;

pub(super) const WINDOW: &str = "the rollback window";

pub(super) struct ExpiryPlan {
    pub(super) cutoff: Cutoff,
    pub(super) snapshots: BTreeSet<i64>,
    pub(super) refs: Vec<String>,
    pub(super) holds: Vec<Hold>,
}

/// A branch with its snapshots, newest first.
struct Branch<'a> {
    name: &'a str,
    snapshots: Vec<&'a Snapshot>,
    keep_since_ms: Option<i64>,
}

pub(super) fn cutoff(metadata: &Metadata, run: &MaintenanceRun) -> Result<Cutoff> {
    run.cutoff(number(&metadata.properties, "history.expire.max-snapshot-age-ms")?.unwrap_or(5 * DAY_MS), 0)
}

pub(super) fn decide(metadata: &Metadata, run: &MaintenanceRun, markers: &Markers) -> Result<ExpiryPlan> {
    let setting = |key: &str| number::<i64>(&metadata.properties, &format!("history.expire.{key}"));
    let cutoff = cutoff(metadata, run)?;
    let asked = run.request.retain_last.map(|count| count.min(i64::MAX as u64) as i64);
    let (usual_count, usual_life_ms) =
        (asked.or(setting("min-snapshots-to-keep")?), setting("max-ref-age-ms")?);

    let (mut refs, mut tags, mut branches, mut kept) = (Vec::new(), Vec::new(), Vec::new(), HashSet::new());
    for (name, record, _) in metadata.refs() {
        let Some(tip) = metadata.tip(name)? else { continue };
        let own = |key: &str| record[key].as_i64();
        let is_over = |life_ms: i64| run.now_ms.saturating_sub(tip.timestamp_ms) > life_ms;
        if name != MAIN && own("max-ref-age-ms").or(usual_life_ms).is_some_and(is_over) {
            refs.push(name.to_owned());
        } else if record["type"] == "tag" {
            tags.push((name, tip));
        } else {
            let cutoff = own("max-snapshot-age-ms").map_or(cutoff, |age_ms| run.cutoff_at(age_ms, 0));
            let count = own("min-snapshots-to-keep").or(usual_count).unwrap_or(1).max(1);
            let snapshots: Vec<_> = metadata.ancestry(Some(tip)).collect();
            let is_kept = |(own, place): &(&&Snapshot, i64)| *place < count || own.timestamp_ms >= cutoff.ms;
            kept.extend(snapshots.iter().zip(0..).take_while(is_kept).map(|(own, _)| own.id));
            branches.push(Branch { name, snapshots, keep_since_ms: cutoff.keep_since_ms });
        }
    }
    let on_branches: HashSet<_> =
        branches.iter().flat_map(|branch| &branch.snapshots).map(|own| own.id).collect();
    let is_due = |own: &&Snapshot| {
        !kept.contains(&own.id) && (on_branches.contains(&own.id) || own.timestamp_ms < cutoff.ms)
    };
    let due = metadata.snapshots().filter(is_due).map(|own| own.id).collect();

    let mut holds = Holds { due, held: HashSet::new(), list: Vec::new() };
    tags.into_iter().for_each(|(name, tip)| holds.add(format!("the tag `{name}`"), None, &[tip]));
    branches.iter().for_each(|branch| holds.for_branch(branch, run));
    if metadata.version >= 3 {
        branches.iter().for_each(|branch| holds.for_vectors(branch, run));
    }
    holds.add(WINDOW.to_owned(), None, &recent_off_branches(metadata, cutoff, &on_branches));
    if let Some(pin) = run.request.pins.iter().find(|pin| metadata.snapshot(**pin).is_none()) {
        return Err(unknown_pin(*pin));
    }
    let pins = run.request.pins.iter().map(|pin| (*pin, "a pin".to_owned()));
    for (id, reason) in pins.chain(markers.bases()) {
        let since = |branch: &Branch<'_>| {
            branch.snapshots.iter().position(|own| own.id == id).map_or(0, |place| place + 1)
        };
        let later = branches.iter().flat_map(|branch| &branch.snapshots[..since(branch)]).copied();
        holds.add(reason, None, &later.chain(metadata.snapshot(id)).collect::<Vec<_>>());
    }
    if metadata.refs().count() < metadata.json["refs"].as_object().map_or(0, |refs| refs.len()) {
        return Err(Error::invalid(
            "a branch or tag of the table names no snapshot, so nothing was deleted; repair it",
        ));
    }
    holds.due.retain(|id| !holds.held.contains(id));
    Ok(ExpiryPlan { cutoff, snapshots: holds.due, refs, holds: holds.list })
}

/// Returns the snapshots that are young and on no branch, and those that `main` was at recently.
fn recent_off_branches<'a>(
    metadata: &'a Metadata,
    cutoff: Cutoff,
    on_branches: &HashSet<i64>,
) -> Vec<&'a Snapshot> {
    let Some(keep_since_ms) = cutoff.keep_since_ms else { return Vec::new() };
    let log = metadata.list("snapshot-log");
    let is_old = |entry: &Json| entry["timestamp-ms"].as_i64().is_some_and(|ms| ms < keep_since_ms);
    let lately = log[log.iter().rposition(is_old).unwrap_or(0)..].iter();
    let lately: HashSet<_> = lately.filter_map(|entry| entry["snapshot-id"].as_i64()).collect();
    let is_recent = |own: &&Snapshot| {
        lately.contains(&own.id) || (own.timestamp_ms >= keep_since_ms && !on_branches.contains(&own.id))
    };
    let mut recent: Vec<_> = metadata.snapshots().filter(is_recent).collect();
    recent.sort_by_key(|own| std::cmp::Reverse((own.timestamp_ms, own.id)));
    recent
}

struct Holds {
    /// The snapshots that age and count alone would expire.
    due: BTreeSet<i64>,
    held: HashSet<i64>,
    list: Vec<Hold>,
}

impl Holds {
    /// The snapshots come newest first. A writer is listed even if it holds none that is due.
    fn add(&mut self, reason: String, writer: Option<String>, snapshots: &[&Snapshot]) {
        let due: HashSet<_> = snapshots.iter().map(|own| own.id).filter(|id| self.due.contains(id)).collect();
        let is_news = |id| {
            reason != WINDOW || !self.list.iter().any(|hold| hold.reason == WINDOW) || !self.held.contains(id)
        };
        let is_reported = writer.is_some() || due.iter().any(is_news);
        if is_reported && let Some(oldest) = snapshots.last() {
            self.list.push(Hold { reason, snapshot: oldest.id, snapshots: due.len() as u64, writer });
        }
        self.held.extend(due);
    }

    /// Flink's sinks check each commit that has a deletion vector against the branch's whole history, and
    /// fail for good once its start has expired. A history that is cut already is not worth holding.
    fn for_vectors(&mut self, Branch { name, snapshots, .. }: &Branch<'_>, run: &MaintenanceRun) {
        let is_whole = snapshots.last().is_some_and(|first| first.parent.is_none());
        if is_whole && let Some(writer) = deleting_writer(run, snapshots) {
            let reason = format!(
                "{writer}, which cannot commit a deletion vector unless `{name}` has all its snapshots"
            );
            self.add(reason, Some(writer), snapshots);
        }
    }

    fn for_branch(&mut self, Branch { name, snapshots, keep_since_ms }: &Branch<'_>, run: &MaintenanceRun) {
        if let Some(keep_since_ms) = keep_since_ms {
            // The newest snapshot outside the window is held too, since it was current until a young one followed.
            let young = snapshots.iter().rposition(|own| own.timestamp_ms >= *keep_since_ms);
            let count = young.map_or(0, |last| snapshots.len().min(last + 2));
            self.add(WINDOW.to_owned(), None, &snapshots[..count]);
        }
        let mut seen = HashSet::new();
        for (place, snapshot) in snapshots.iter().enumerate() {
            for marker in markers(snapshot).filter(|marker| !is_released(run, &marker.writer)) {
                let writer = marker.writer.clone();
                if seen.insert(marker) {
                    let reason = format!("the newest marker of {writer} on `{name}`");
                    self.add(reason, Some(writer), &snapshots[..=place]);
                }
            }
        }
    }
}
