//! Runs the tasks of `expire-data`, which count the rows that are too old, or write them to files of their own.

use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;
use roaring::RoaringTreemap;
use sinter_common::age::AgeTest;
use sinter_common::{Error, Result, RowMapping, deletes};
use sinter_proto::{AgeLimit, Examined, InputRows, Output, Report, Task};

use super::attempt::Attempt;
use super::deletes::{Deletes, each_age};
use super::read::{FileOpener, ListedFile, Prefetch, Slice};
use super::rewrite;

/// Reads only the column of times, and any keys of equality deletes.
pub(super) fn count(attempt: &Attempt<'_>, limit: &AgeLimit) -> Result<Report> {
    let task = &Task { fields: Vec::new(), age_limit: None, ..attempt.task.clone() };
    let attempt = &Attempt { task, ..*attempt };
    let (deletes, test) = (Deletes::load(attempt)?, AgeTest::new(limit)?);
    let fields = task.key_fields.iter().chain(&limit.field).cloned().collect();
    let files = ListedFile::inputs(task).collect();
    let mut prefetch = Prefetch::start(attempt, FileOpener::narrow(attempt, fields), files);
    let counts = Vec::from_iter(task.inputs.iter().map(|_| [0, 0].map(AtomicU64::new)));
    let count = |slice: &mut Slice| {
        deletes.mark(attempt, slice)?;
        let mut expired = 0;
        each_age(slice, (task.key_fields.len(), limit), &test, |row, is_expired| {
            expired += u64::from(is_expired && slice.keep.as_ref().is_none_or(|keep| keep.value(row)));
        })?;
        let [all, too_old] = &counts[slice.file.index];
        all.fetch_add(slice.live_rows() as u64, Ordering::Relaxed);
        too_old.fetch_add(expired, Ordering::Relaxed);
        Ok::<_, Error>(())
    };
    let mut bytes = 0;
    while let Some(mut fetched) = prefetch.next()? {
        attempt.progress.check()?;
        attempt.pool.install(|| fetched.slices.par_iter_mut().try_for_each(count))?;
        bytes += fetched.bytes;
        attempt.progress.set_bytes_done(bytes);
    }
    let examined = task.inputs.iter().zip(counts).map(|(input, counts)| {
        let [rows, expired_rows] = counts.map(AtomicU64::into_inner);
        let file = Output { path: input.path.clone(), size: input.size, rows, ..Output::default() };
        Examined { file: Some(file), expired_rows, ..Examined::default() }
    });
    Ok(Report { examined: examined.collect(), ..Report::default() })
}

/// Rewrites the inputs twice, once for the rows on each side of the limit. Each output is proved as usual, and every
/// live row must have gone to exactly one side.
pub(super) fn run(attempt: &Attempt<'_>, limit: &AgeLimit) -> Result<Report> {
    let side = |keeps_old: bool, name_start: &str| {
        let task = Task { age_limit: Some(AgeLimit { keeps_old, ..limit.clone() }), ..attempt.task.clone() };
        let prefix = attempt.output_prefix.to_owned() + name_start;
        rewrite::run(&Attempt { task: &task, output_prefix: &prefix, ..*attempt })
    };
    let (mut report, old) = (side(false, "")?, side(true, "expired-")?);
    for (rows, of_old) in report.inputs.iter_mut().zip(&old.inputs) {
        let both = RowMapping::dropped(rows).zip(RowMapping::dropped(of_old));
        let (not_young, not_old) = both
            .filter(|(a, b)| a.union_len(b) == rows.read)
            .ok_or_else(|| Error::proof("a row was written on both sides of the cutoff"))?;
        let encode = |own: &RoaringTreemap| if own.is_empty() { Vec::new() } else { deletes::to_bytes(own) };
        let (deleted, expired) = (&not_young & &not_old, not_young - not_old);
        *rows = InputRows {
            deleted: deleted.len(),
            dropped: encode(&deleted),
            expired: encode(&expired),
            ..*rows
        };
    }
    report.outputs.extend(old.outputs);
    *report.bytes_by_way.get_or_insert_default() += old.bytes_by_way.unwrap_or_default();
    Ok(report)
}
