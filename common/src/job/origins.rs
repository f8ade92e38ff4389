//! Records which rows of which inputs each output holds, so that a lost output can be written again row for row.

use std::collections::HashMap;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use roaring::RoaringTreemap;
use sinter_proto::{Origin, Origins, RowRange};
use twox_hash::XxHash3_64;

use super::{Rewrite, RowMapping};

/// Readers fetch the record with the commit, so a commit with more inputs has none.
const MOST_INPUTS: u64 = 100_000;

/// Some consecutive positions of a file.
struct Span {
    path: String,
    positions: Range<u64>,
    is_whole: bool,
}

/// Hashes a file's name with that of its folder. The rest of a path can be spelled in several ways.
pub fn file_id(path: &str) -> u32 {
    let start = path.rmatch_indices('/').nth(1).map_or(0, |(at, _)| at);
    XxHash3_64::oneshot(&path.as_bytes()[start..]) as u32
}

/// Returns the spans of the inputs that hold each output's rows, and no other live row.
fn spans_of(mapping: &RowMapping) -> Option<HashMap<&str, Vec<Span>>> {
    let (mut spans, mut outputs) = (HashMap::<_, Vec<_>>::new(), mapping.outputs.iter());
    let (mut output, mut room) = ("", 0);
    let mut with_deletes = mapping.with_deletes.iter().peekable();
    for (index, input) in mapping.group.task().inputs.into_iter().enumerate() {
        let mut live = RoaringTreemap::new();
        live.insert_range(0..input.rows);
        if let Some((_, rows)) = with_deletes.next_if(|(own, _)| *own == index) {
            live -= RowMapping::dropped(rows)?;
        }
        let (mut taken, mut start) = (0, 0);
        while taken < live.len() {
            if room == 0 {
                (output, room) = outputs.next().map(|(path, rows)| (&path[..], *rows))?;
            }
            let count = room.min(live.len() - taken);
            (taken, room) = (taken + count, room - count);
            let end = live.select(taken).unwrap_or(input.rows);
            let is_whole = start == 0 && end == input.rows;
            spans.entry(output).or_default().push(Span {
                path: input.path.clone(),
                positions: start..end,
                is_whole,
            });
            start = end;
        }
    }
    Some(spans)
}

/// Returns the origins of a rewrite's outputs. A merge reads the outputs of the groups before it. If it cuts one of
/// them in two, its own outputs get no origin.
fn of_rewrite(rewrite: &Rewrite) -> Option<Vec<Origin>> {
    let (_, group) = rewrite.groups.first().filter(|(_, group)| group.outline.only_merges())?;
    let mut spans = HashMap::new();
    for mapping in &rewrite.row_mappings {
        spans.extend(spans_of(mapping)?);
    }
    let origin = |path: &str| {
        let mut origin = Origin { output: file_id(path), base: group.base.snapshot, ..Origin::default() };
        for span in spans.get(path)? {
            let merged = spans.get(&span.path[..]);
            if merged.is_some() && !span.is_whole {
                return None;
            }
            for Span { path, positions, is_whole } in merged.map_or(std::slice::from_ref(span), Vec::as_slice)
            {
                let part = RowRange { start: positions.start, end: positions.end };
                origin.parts.extend((!is_whole).then_some((origin.inputs.len() as u32, part)));
                origin.inputs.push(file_id(path));
            }
        }
        Some(origin)
    };
    Some(rewrite.outputs.iter().filter_map(|output| origin(&output.path)).collect())
}

/// Returns the record for a commit as text, unless it would be empty or large.
pub fn encode(rewrites: &[Rewrite]) -> Option<String> {
    let groups = rewrites.iter().flat_map(|rewrite| &rewrite.groups);
    if groups.map(|(_, group)| group.inputs.files).sum::<u64>() > MOST_INPUTS {
        return None;
    }
    let outputs: Vec<_> = rewrites.iter().filter_map(of_rewrite).flatten().collect();
    (!outputs.is_empty()).then(|| BASE64_STANDARD.encode(Origins { outputs }.encode_to_vec()))
}

/// Returns no origins for text that is not a record.
pub fn decode(text: &[u8]) -> Vec<Origin> {
    let bytes = BASE64_STANDARD.decode(text).unwrap_or_default();
    Origins::decode(&bytes[..]).unwrap_or_default().outputs
}
