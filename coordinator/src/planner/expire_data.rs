//! Plans `expire-data`, as rounds of four steps. Each step that has work is a pass of the job.
//!
//! Workers count the old rows of the files that the metadata leaves undecided, and split the files that have rows from
//! both sides of the cutoff. Their outputs are counted if need be, and then all files with only old rows are dropped.
//! So the commit that deletes rows removes whole files, which is what change feeds can show exactly. A further round is
//! needed only if another writer has moved or added old rows meanwhile.

use std::collections::{HashMap, HashSet};

use sinter_common::options::Options;
use sinter_common::units::{counted, format_count};
use sinter_common::{Error, Result};
use sinter_formats::ages::{AgeRule, FileAge};
use sinter_formats::verify::path_hash;
use sinter_formats::{FileClass, Head, StatedFile, SurveyScope};
use sinter_proto::expire_data_request::OlderThan;
use sinter_proto::{
    AgeFacts, AgeProgress, Examination, ExpireDataRequest, FileRows, Findings, Limits, PassKind, Rules,
    Skipped,
};

use super::batch::Batch;
use super::{EXAMINATION, GroupSink, Plan, pack, rules};

const DEFAULT_MAX_DELETE_SHARE: f64 = 0.5;
const ROUND: [Step; 4] = [Step::Count, Step::Split, Step::Count, Step::Drop];
const MOST_ROUNDS: u32 = 3;

#[derive(Clone, Copy, Eq, PartialEq)]
enum Step {
    Count,
    Split,
    Drop,
}

/// Some files, by the hashes of their paths.
#[derive(Default)]
struct Files {
    paths: HashSet<u64>,
    sum: FileRows,
}

/// A snapshot's data files by their age.
#[derive(Default)]
struct Census {
    undecided: Files,
    straddling: Files,
    expired: Files,
    all: FileRows,
    /// The rows that are known to be too old, and about how many bytes they take.
    old: FileRows,
    has_uncounted: bool,
}

impl Census {
    async fn take(head: &dyn Head, rule: AgeRule, progress: &AgeProgress) -> Result<Self> {
        let counted: HashMap<_, _> = progress.files.iter().map(|file| (file.path, *file)).collect();
        let add = move |census: &mut Self, file: &StatedFile<'_>| {
            let (FileClass::Data(_), Some(statistics)) = (file.class, file.statistics) else { return Ok(()) };
            let hash = path_hash(file.path);
            let known = counted.get(&hash).map(|own| (own.expired_rows + own.young_rows, own.expired_rows));
            let rows = known.map(|(rows, _)| rows).or(file.live_rows());
            let (files, old_rows) = match (statistics.age(&rule), known) {
                (FileAge::Young, _) | (FileAge::Undecided, Some((_, 0))) => (None, 0),
                (FileAge::Undecided, None) => (Some(&mut census.undecided), 0),
                (FileAge::Undecided, Some((rows, old))) if old < rows => (Some(&mut census.straddling), old),
                (FileAge::Expired | FileAge::Undecided, _) => (Some(&mut census.expired), rows.unwrap_or(1)),
            };
            if let Some(files) = files {
                files.paths.insert(hash);
                files.sum.add(file.size, rows.unwrap_or(0));
            }
            census.all.add(file.size, rows.unwrap_or(0));
            census
                .old
                .add((file.size as f64 * old_rows as f64 / rows.unwrap_or(1).max(1) as f64) as u64, old_rows);
            census.has_uncounted |= rows.is_none();
            Ok(())
        };
        head.inventory().fold(None, Self::default(), add).await
    }

    fn of(&self, step: Step) -> &Files {
        match step {
            Step::Count => &self.undecided,
            Step::Split => &self.straddling,
            Step::Drop => &self.expired,
        }
    }

    fn known_old_files(&self) -> u64 {
        self.straddling.sum.files + self.expired.sum.files
    }

    /// Returns why the job must not go on, if it would drop too large a share of the table.
    fn refusal(&self, dropped_rows: u64, most: f64) -> Option<String> {
        let (old, all) = match self.has_uncounted {
            true => (self.old.bytes, self.all.bytes),
            false => (self.old.rows + dropped_rows, self.all.rows + dropped_rows),
        };
        let what = match self.has_uncounted {
            true => format!("{:.0}% of the table's bytes", 100.0 * old as f64 / all.max(1) as f64),
            false => format!("{} of the table's {} rows", format_count(old), format_count(all)),
        };
        (self.known_old_files() > 0 && old as f64 > most * all as f64).then(|| {
            format!(
                "at least {what} would be dropped, which is more than the allowed share of {most}; check the column, the \
                 format and the age, and then raise --max-delete-share or the policy's `expire-data-max-share`"
            )
        })
    }
}

/// Takes from the policy what the request leaves open, unless the request is about another column.
fn complete(request: ExpireDataRequest, settings: &Options) -> ExpireDataRequest {
    let policy = &settings.expire_data;
    if request.column.is_some() && request.column != policy.column {
        return request;
    }
    ExpireDataRequest {
        column: policy.column.clone(),
        older_than: request.older_than.or(policy.older_than),
        format: request.format.or(policy.format.clone()),
        timezone: request.timezone.or(policy.timezone.clone()),
        max_delete_share: request.max_delete_share.or(policy.max_delete_share),
    }
}

pub(super) struct ExpiryJob<'a> {
    pub(super) request: ExpireDataRequest,
    pub(super) settings: &'a Options,
    pub(super) now_ms: i64,
    pub(super) is_dry_run: bool,
}

impl ExpiryJob<'_> {
    pub(super) async fn plan(
        self,
        head: &dyn Head,
        mut progress: AgeProgress,
        sink: GroupSink<'_>,
    ) -> Result<Plan> {
        let editor = head.inventory().editor_to_drop_rows()?;
        let request = complete(self.request, self.settings);
        let (Some(column), Some(older_than)) = (&request.column, request.older_than) else {
            return Err(Error::usage("say which rows are too old, as in --column ts --older-than 90d"));
        };
        let cutoff_ms = match (&progress.facts, older_than) {
            (Some(facts), _) => facts.cutoff_ms,
            (None, OlderThan::AgeMs(ms)) => self.now_ms.saturating_sub_unsigned(ms),
            (None, OlderThan::TimeMs(ms)) if ms <= self.now_ms => ms,
            _ => return Err(Error::usage("--older-than is in the future; give an earlier time")),
        };
        let found = editor.age_column(column)?;
        let name = found.name.clone();
        let rule = AgeRule::new(found, request.format.as_deref(), request.timezone.as_deref(), cutoff_ms)?;
        let limit = rule.limit.clone();
        let census = Census::take(head, rule, &progress).await?;
        let refusal = census
            .refusal(progress.dropped_rows, request.max_delete_share.unwrap_or(DEFAULT_MAX_DELETE_SHARE));
        if let Some(refusal) = refusal.as_ref().filter(|_| !self.is_dry_run) {
            return Err(Error::invalid(refusal));
        }
        let (expired, undecided) = (Some(census.expired.sum), Some(census.undecided.sum));
        progress.facts.get_or_insert(AgeFacts {
            column: name,
            cutoff_ms,
            table_rows: census.all.rows,
            expired,
            undecided,
            refusal,
        });

        let (rules, mut skipped) = (rules::of_table(&head.settings(), self.settings)?, Vec::new());
        let (mut groups, mut limits, mut is_done) = (0, Limits::default(), self.is_dry_run);
        // The last step of all only counts, to find out whether any old row is left.
        while groups == 0 && !is_done && progress.step <= MOST_ROUNDS * ROUND.len() as u32 {
            let place = progress.step as usize % ROUND.len();
            if place == 0 {
                progress.was_clear = census.known_old_files() == 0;
            }
            let (step, files) = (ROUND[place], census.of(ROUND[place]));
            is_done = progress.was_clear && (place > 0 || files.paths.is_empty());
            if !is_done && !files.paths.is_empty() {
                let mut finish = |mut group: sinter_common::Group| {
                    group.task.examination = (step == Step::Count).then(Examination::default);
                    group.task.age_limit = (step != Step::Drop).then(|| limit.clone());
                    group.task.drops_inputs = step == Step::Drop;
                    groups += 1;
                    sink(group)
                };
                let (taken, left_out) = make_groups(head, step, files, &rules, &mut finish).await?;
                if taken < files.sum.files {
                    (progress.was_clear, skipped) = (false, left_out);
                }
                limits = if step == Step::Count { EXAMINATION } else { Limits::default() };
            }
            progress.step += 1;
        }
        let is_unfinished = groups == 0 && !is_done && !progress.was_clear;
        let facts = progress.facts.clone();
        let mut plan =
            Plan::of_step(head, groups, Findings { verification: None, ages: Some(progress) }, limits);
        let own = plan.record.facts.get_or_insert_default();
        own.unfinished = is_unfinished.then(|| match skipped.first() {
            Some(first) => format!("old rows may be left in files that Sinter cannot take: {}", first.reason),
            None => format!(
                "other writers kept moving or adding old rows, and {} may have some; run it again",
                counted(census.known_old_files().max(1), "file")
            ),
        });
        (own.ages, own.skipped) = (facts, skipped);
        Ok(if groups > 0 { plan.followed_by(PassKind::NextStep) } else { plan })
    }
}

/// Returns how many of the files are in the groups, and why the survey has left files out.
async fn make_groups(
    head: &dyn Head,
    step: Step,
    files: &Files,
    rules: &Rules,
    sink: GroupSink<'_>,
) -> Result<(u64, Vec<Skipped>)> {
    let mut survey =
        head.survey(SurveyScope { takes_all: step != Step::Split, ..SurveyScope::default() }).await?;
    // A file that is dropped is not read, so only the number of files limits such a group.
    let rules =
        &Rules { group_bytes: if step == Step::Drop { 1 << 60 } else { rules.group_bytes }, ..*rules };
    let is_chosen = |file: &&sinter_formats::FileFacts| files.paths.contains(&path_hash(&file.path));
    let mut taken = 0;
    while let Some(batch) =
        Batch::next(&mut survey, None, rules, |own| own.files.iter().any(|file| is_chosen(&file))).await?
    {
        let chosen =
            batch.partitions.iter().map(|own| (own, own.files.iter().filter(is_chosen).collect())).collect();
        for (partition, files) in pack::pack_all(chosen, rules) {
            taken += files.len() as u64;
            sink(batch.group(partition, &files, rules).await?)?;
        }
    }
    let skipped = survey.left_out.lock().skipped.clone();
    Ok((taken, skipped))
}
