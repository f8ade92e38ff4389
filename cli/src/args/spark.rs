//! Points from the names of Spark's procedures and options to Sinter's.

use clap::error::{ContextKind, ContextValue, ErrorKind};

/// Each name is written with hyphens and in lower case.
const COMMANDS: [(&str, &str); 17] = [
    ("rewrite-data-files", "`sinter compact`"),
    ("optimize", "`sinter compact`"),
    ("run-clustering", "`sinter compact`"),
    ("run-compaction", "`sinter compact`"),
    ("rewrite-position-delete-files", "`sinter compact-deletes`"),
    ("rewrite-manifests", "`sinter rewrite-manifests`"),
    ("expire-snapshots", "`sinter expire`"),
    ("remove-orphan-files", "`sinter remove-orphans`"),
    ("vacuum", "`sinter expire` and `sinter remove-orphans`"),
    ("compute-table-stats", "`sinter analyze`"),
    ("compute-partition-stats", "`sinter analyze`"),
    ("rollback-to-snapshot", "`sinter rollback`, which undoes one of its jobs and keeps later writes"),
    ("restore", "`sinter rollback`, which undoes one of its jobs and keeps later writes"),
    ("fsck", "`sinter verify` and `sinter repair`"),
    ("reorg", "`sinter purge`"),
    ("describe", "`sinter inspect`"),
    ("delete", "`sinter expire-data`, which drops rows by their age"),
];

const OPTIONS: [(&str, &str); 17] = [
    ("target-file-size-bytes", "--target-size"),
    ("min-file-size-bytes", "--min-file-size"),
    ("max-file-size-bytes", "--max-file-size"),
    ("max-file-group-size-bytes", "--max-group-size"),
    ("max-concurrent-file-group-rewrites", "a worker's --slots, and by default uses every core"),
    ("partial-progress.enabled", "--commit-every and --keep-going"),
    ("partial-progress.max-commits", "--commit-every"),
    ("use-starting-sequence-number", "no such flag, and always does that"),
    ("remove-dangling-deletes", "no such flag, and always does that"),
    ("output-spec-id", "--repartition"),
    ("sort-order", "--sort-by"),
    ("zorder", "--zorder-by"),
    ("predicate", "--where"),
    ("retain", "--older-than"),
    ("retention-hours", "--older-than"),
    ("options", "a flag for each option; see --help"),
    ("table", "no such flag; put the table right after the command"),
];

/// Replaces the parser's own suggestion if the unknown word is one of Spark's, or an unquoted pattern's second table.
pub fn with_hint(mut error: clap::Error) -> clap::Error {
    let (context, known) = match error.kind() {
        ErrorKind::InvalidSubcommand => (ContextKind::InvalidSubcommand, &COMMANDS),
        ErrorKind::UnknownArgument => (ContextKind::InvalidArg, &OPTIONS),
        _ => return error,
    };
    let word = error.get(context).map(ToString::to_string).unwrap_or_default();
    let name =
        word.trim_start_matches('-').trim_start_matches("system.").split('=').next().unwrap_or_default();
    let name = name.trim().to_lowercase().replace('_', "-");
    let hint = match known.iter().find(|(theirs, _)| *theirs == name) {
        Some((_, own)) => format!("for that, Sinter has {own}"),
        None if context == ContextKind::InvalidArg && !word.starts_with('-') && word.contains('/') => {
            "a command takes one table or one pattern; put a pattern in quotes, so that the shell leaves it alone".to_owned()
        }
        None => return error,
    };
    error.remove(ContextKind::SuggestedSubcommand);
    error.remove(ContextKind::SuggestedArg);
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![hint.into()]));
    error
}
