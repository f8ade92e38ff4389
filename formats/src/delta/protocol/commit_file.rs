//! Parses the JSON file of one commit.

use serde_json::{Deserializer, Value as Json};
use sinter_common::{Error, Result};

use super::{Action, CommitInfo, stats};

/// Parses the actions of a commit, and refuses a commit that is empty or truncated.
pub(crate) fn parse_actions(path: &str, commit: &[u8]) -> Result<Vec<Action>> {
    CommitParser::default().parse(path, commit, true)
}

/// Parses a commit that may arrive in several parts.
#[derive(Default)]
pub(crate) struct CommitParser {
    /// The start of an action that the next part completes.
    unfinished: Vec<u8>,
    actions: u64,
    info: Option<CommitInfo>,
    /// delta-rs counts change data files among the files that it added, so this does too.
    added: u64,
    removed: u64,
    added_rows: u64,
    has_uncounted_add: bool,
}

impl CommitParser {
    /// Returns the actions that end in this part. With the last part, it refuses a commit that is empty or truncated.
    pub(crate) fn parse(&mut self, path: &str, part: &[u8], is_last: bool) -> Result<Vec<Action>> {
        let refusal = |what: &str| Error::invalid(format!("{path} {what}; restore it from a copy"));
        self.unfinished.extend(part);
        // A line never ends within a number or a string, so the parser can tell an unfinished action from a bad one.
        let lines_end = self.unfinished.iter().rposition(|byte| *byte == b'\n').unwrap_or(0);
        let text = if is_last { &self.unfinished[..] } else { &self.unfinished[..lines_end] };
        let (mut stream, mut actions) = (Deserializer::from_slice(text).into_iter(), Vec::new());
        for action in stream.by_ref() {
            match action {
                Ok(action) => actions.push(action),
                Err(cause) if cause.is_eof() && !is_last => break,
                Err(_) => return Err(refusal("is damaged or cut short")),
            }
        }
        let parsed = stream.byte_offset();
        self.unfinished.drain(..parsed);
        actions.iter().for_each(|action| self.count(action));
        if is_last && self.actions == 0 {
            return Err(refusal("is empty"));
        }
        if is_last && self.lacks_actions() {
            return Err(refusal("is cut short, since it has fewer actions than its own metrics count"));
        }
        Ok(actions)
    }

    fn count(&mut self, action: &Action) {
        self.actions += 1;
        self.info = self.info.take().or_else(|| action.commit_info.clone());
        self.added += u64::from(action.add.is_some() || action.cdc.is_some());
        self.removed += u64::from(action.remove.is_some());
        if let Some(rows) = action.add.as_ref().map(stats::rows) {
            self.added_rows = self.added_rows.saturating_add(rows.unwrap_or(0));
            self.has_uncounted_add |= rows.is_none();
        }
    }

    /// Detects a commit that was truncated at the end of a line, and so is still valid JSON. It compares the actions
    /// with those of the commit's metrics whose meaning is certain.
    fn lacks_actions(&self) -> bool {
        let Some(info) = &self.info else { return false };
        let (added, removed) = info.file_counts();
        let lacks_rows =
            info.appended_rows().is_some_and(|rows| !self.has_uncounted_add && self.added_rows < rows);
        added > self.added || removed > self.removed || lacks_rows
    }
}

/// Yields the actions of a commit up to the first one that cannot be parsed.
pub(crate) fn readable_actions(commit: &[u8]) -> impl Iterator<Item = Action> {
    Deserializer::from_slice(commit).into_iter().map_while(Result::ok)
}

/// Members of `commitInfo.sinter`. The first three are flags: the commit is a repair, it takes rows out of the table,
/// or it is the empty commit of a purge. The last records where the rows of its outputs came from.
pub(crate) const REPAIRED: &str = "repaired";
pub(crate) const CHANGES_ROWS: &str = "changesRows";
pub(crate) const PURGED: &str = "purged";
pub(crate) const ORIGINS: &str = "origins";

/// Returns the `sinter` member of a commit's `commitInfo`, which is null in another writer's commit.
pub(crate) fn sinter_info(commit: &[u8]) -> Json {
    let first = Deserializer::from_slice(commit).into_iter::<Json>().next();
    first.and_then(Result::ok).map_or(Json::Null, |first| first["commitInfo"]["sinter"].clone())
}

pub(crate) fn job_of(commit: &[u8]) -> Option<String> {
    sinter_info(commit)["jobId"].as_str().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMIT: &str = r#"{"commitInfo":{"operation":"OPTIMIZE","operationMetrics":{"numRemovedFiles":"2"}}}
{"remove":
  {"path":"a", "size": 123}}
{"remove":{"path":"b"}}
"#;

    #[test]
    fn a_commit_gives_the_same_actions_wherever_it_is_split() {
        let parse = |text: &str, at: usize| {
            let (mut parser, (first, second)) = (CommitParser::default(), text.as_bytes().split_at(at));
            let actions =
                parser.parse("c", first, false)?.into_iter().chain(parser.parse("c", second, true)?);
            Ok::<_, Error>(Vec::from_iter(
                actions.filter_map(|action| action.remove).map(|own| (own.path, own.size)),
            ))
        };
        let cut = COMMIT.trim_end().rsplit_once('\n').unwrap().0;
        for at in 0..=COMMIT.len() {
            assert_eq!(
                parse(COMMIT, at),
                Ok(vec![("a".to_owned(), Some(123)), ("b".to_owned(), None)]),
                "{at}"
            );
            assert!(parse(cut, at.min(cut.len())).is_err(), "{at}");
        }
    }
}
