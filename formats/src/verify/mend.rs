//! Chooses what `repair` does about each damaged file, and makes the groups for it.

use std::collections::{HashMap, HashSet};

use sinter_common::{Group, Result};
use sinter_proto::{Damage, FileFormat, Finding, Mend, Repair, StandIn, Task, VerifyRequest};

use super::restore::{self, Parts};
use super::twins::{self, Stated, sound_content};
use crate::api::{Head, TaskOptions};

const FROM_A_COPY: &str = "restore it from a copy or from an older version in the bucket";

fn choose(finding: &mut Finding, mend: Mend, remedy: impl Into<String>) {
    finding.set_mend(mend);
    finding.remedy = remedy.into();
}

/// Chooses the mends that need no worker, and returns whether the finding is settled.
fn choose_edit(finding: &mut Finding, stated: Option<&Stated>, request: &VerifyRequest) -> bool {
    let content = sound_content(finding).zip(stated);
    // The bounds of a delete file decide which data files it applies to, so they are never changed.
    let can_correct = content.is_some_and(|(content, stated)| match finding.holds_deletes {
        true => {
            stated.comparison.contradiction.is_none()
                && (content.size == stated.size
                    || stated.rows == Some(content.rows)
                    || finding.damage() == Damage::WrongSize)
        }
        false => !stated.comparison.is_foreign,
    });
    // A file that holds another's rows would double them.
    let is_trusted = finding.damage() != Damage::Replaced
        || (request.trust_files && finding.fits.is_none() && finding.measured.is_some());
    match finding.damage() {
        Damage::ListedTwice => choose(finding, Mend::Deduplicate, "`sinter repair` leaves one entry"),
        _ if can_correct && is_trusted => {
            choose(finding, Mend::Correct, "`sinter repair` corrects the metadata from the file")
        }
        Damage::WrongSize if finding.measured.is_none() => choose(
            finding,
            Mend::None,
            "run `sinter repair --dry-run`, which reads the file to find out whether it or the metadata is wrong",
        ),
        _ if finding.holds_deletes => choose(
            finding,
            Mend::None,
            format!("{FROM_A_COPY}; Sinter never drops a delete file, because the deleted rows would return"),
        ),
        _ => return false,
    }
    true
}

/// Chooses how to give up a file's rows. `why` says why they cannot be restored.
fn choose_loss(finding: &mut Finding, stated: &Stated, why: &str) {
    let has_size = finding.measured.as_ref().map(|own| own.size == stated.size);
    let damaged_rows: u64 = finding.damaged_rows.iter().map(|rows| rows.end - rows.start).sum();
    let has_sound_rows = stated.format == FileFormat::Parquet
        && has_size == Some(true)
        && finding.measured.as_ref().is_some_and(|own| {
            stated.rows.is_none_or(|rows| rows == own.rows) && (1..own.rows).contains(&damaged_rows)
        });
    let start = format!("it cannot be written again, because {why}; {FROM_A_COPY}");
    let can_trust =
        sound_content(finding).is_some() && !stated.comparison.is_foreign && finding.fits.is_none();
    // Where Sinter's reader may be what is at fault, or other engines can read the rows, no row is given up.
    let is_lost = match finding.damage() {
        Damage::Unreadable => stated.format == FileFormat::Parquet || has_size == Some(false),
        Damage::Replaced => has_size == Some(false) || finding.fits.is_some(),
        damage => damage == Damage::Missing,
    };
    let trust = if can_trust { "; if it is the right file, run `sinter repair --trust-files`" } else { "" };
    if has_sound_rows {
        finding.rows = Some(finding.rows.map_or(damaged_rows, |rows| rows.min(damaged_rows)));
        choose(
            finding,
            Mend::Salvage,
            format!("{start}, or keep only its sound row groups with `sinter repair --drop-missing`"),
        );
    } else if is_lost {
        choose(
            finding,
            Mend::Drop,
            format!("{start}, or give up its rows with `sinter repair --drop-missing`{trust}"),
        );
    } else {
        let last = "to give up its rows, move the file away and run `sinter repair --drop-missing`";
        choose(finding, Mend::None, format!("{start}{trust}; {last}"));
    }
}

/// Gives each finding its mend and its remedy. Returns the groups for the mends that the request allows.
pub async fn plan_mends(
    head: &dyn Head,
    request: &VerifyRequest,
    options: TaskOptions,
    findings: &mut [Finding],
) -> Result<Vec<Group>> {
    let stated = twins::identify(head.inventory(), findings).await?;
    let editor = match head.inventory().editor() {
        Ok(editor) => editor,
        Err(remedy) => {
            findings
                .iter_mut()
                .for_each(|own| choose(own, Mend::None, format!("{FROM_A_COPY}, or {remedy}")));
            return Ok(Vec::new());
        }
    };
    let damaged: HashSet<_> = stated.keys().map(String::as_str).collect();
    let mut stand_ins = HashMap::<_, Vec<_>>::new();
    for (path, content) in findings.iter().filter_map(|own| own.fits.clone().zip(sound_content(own))) {
        stand_ins.entry(path).or_default().push(StandIn { path: content.path.clone(), size: content.size });
    }
    let mut open = Vec::new();
    for own in &mut *findings {
        if !choose_edit(own, stated.get(&own.path), request) {
            open.push(own);
        }
    }
    if open.is_empty() {
        return Ok(Vec::new());
    }
    let paths: HashSet<_> = open.iter().map(|own| own.path.clone()).collect();
    let parts = Parts::with_any(head, &paths).await?;
    let has_stand_in = |path: &String| stand_ins.get(path).is_some_and(|all| all.len() == 1);
    let lost = paths.iter().filter(|path| !has_stand_in(path)).cloned().collect();
    let mut restorations = restore::plan(head, editor, &parts, lost, options).await?;

    let (mut groups, mut blocked) = (Vec::new(), HashSet::new());
    for own in open {
        let Some(mut group) = parts.group(&[&own.path], options).await? else {
            let why = parts.skip_reason.as_deref().unwrap_or("it has left the table");
            choose(
                own,
                Mend::None,
                format!("{FROM_A_COPY}, or run `sinter repair` again once this is settled: {why}"),
            );
            continue;
        };
        let bad_deletes =
            group.task.paths().find(|path| *path != own.path && damaged.contains(path)).map(str::to_owned);
        let why = restorations.refusals.get(&own.path);
        match (bad_deletes, why) {
            (Some(path), None) => {
                choose(
                    own,
                    Mend::None,
                    format!("mend its delete file {path} first, and then run `sinter repair` again"),
                );
                blocked.insert(own.path.clone());
                continue;
            }
            (None, None) if has_stand_in(&own.path) => {
                let stand_in = stand_ins[&own.path][0].clone();
                choose(
                    own,
                    Mend::Restore,
                    format!("`sinter repair` writes its rows again from {}", stand_in.path),
                );
                group.task.inputs[0].stand_in = Some(Box::new(stand_in));
            }
            (None, None) => {
                choose(
                    own,
                    Mend::Restore,
                    "`sinter repair` writes its rows again from the inputs of its compaction",
                );
                continue;
            }
            (_, Some(why)) => choose_loss(own, &stated[&own.path], why),
        }
        group.task.drops_inputs = own.mend() == Mend::Drop;
        if own.mend() == Mend::Salvage {
            group.task.inputs[0].skipped.clone_from(&own.damaged_rows);
        }
        group.task.repair = Some(Box::new(Repair { is_lossy: own.mend().loses_rows(), ..Repair::default() }));
        groups.extend(request.allows(own.mend()).then_some(group));
    }
    restorations.groups.retain(|group| group.task.inputs.iter().all(|input| !blocked.contains(&input.path)));
    groups.extend(restorations.groups);
    while let Some((path, stand_in)) = staying_stand_in(groups.iter().map(|group| &group.task)) {
        groups.retain(|group| group.task.inputs.iter().all(|input| input.path != path));
        for own in findings.iter_mut().filter(|own| own.path == path) {
            choose(
                own,
                Mend::None,
                format!("its rows are in {stand_in}; copy that file to this path, and check the table again"),
            );
        }
    }
    Ok(groups)
}

/// Finds an input whose rows are read from a file that none of the tasks takes out of the table. Those rows would then
/// be there twice. Returns the paths of the input and of that file.
pub fn staying_stand_in<'a>(tasks: impl Iterator<Item = &'a Task>) -> Option<(String, String)> {
    let inputs = Vec::from_iter(tasks.flat_map(|task| &task.inputs));
    let leaving: HashSet<_> = inputs.iter().map(|input| &input.path).collect();
    inputs.iter().find_map(|input| {
        let stand_in = input.stand_in.as_ref().filter(|own| !leaving.contains(&own.path))?;
        Some((input.path.clone(), stand_in.path.clone()))
    })
}
