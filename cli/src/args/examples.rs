//! The examples at the end of each command's help.

use clap::Command;

const EXIT_CODES: &str = "Exit codes: 0 done or nothing to do, 1 failed, 2 bad usage, 3 some work remains.";

/// The examples in the help of `sinter` itself.
const OVERVIEW: &[&str] = &["demo", "inspect /data/warehouse/db/events", "compact lake.db.events --dry-run"];

/// Each example appears in the help of the command that is its first word.
const EXAMPLES: &[&str] = &[
    "demo",
    "demo ./events",
    "inspect /data/warehouse/db/events",
    "inspect lake.db.events --target-size 256MB",
    "inspect lake.db.events --queries dashboards.sql",
    "inspect lake.db",
    "inspect 's3://lake/delta/*'",
    "init lake --catalog-uri http://localhost:8181",
    "init 's3://lake/delta/*' --conditional-puts",
    "compact /data/warehouse/db/events --dry-run",
    "compact lake.db.events --cold-for 1h --target-size 256MB",
    "compact lake.db.events --zorder-by user_id,ts --coordinator 127.0.0.1:7450",
    "compact 'lake.db.*'",
    "check lake.db.events",
    "check lake.db.events --stage expire",
    "compact-deletes lake.db.orders",
    "rewrite-manifests lake.db.events",
    "analyze lake.db.events",
    "expire lake.db.events --dry-run",
    "expire lake.db.events --older-than 7d --retain-last 10",
    "remove-orphans lake.db.events --dry-run",
    "verify lake.db.events",
    "verify lake.db.events --deep",
    "repair lake.db.events --dry-run",
    "repair lake.db.events --drop-missing",
    "expire-data lake.db.events --column ts --older-than 90d --dry-run",
    "expire-data lake.db.events --column day --format yyyy-MM-dd --older-than 2025-01-01",
    "purge lake.db.users",
    "purge lake.db.users --older-than 0s --allow-recent",
    "maintain lake.db.events --expire --remove-orphans",
    "rollback lake.db.events --dry-run",
    "rollback lake.db.events --job 4f1c2a9e",
    "files lake.db.events --branch audit",
    "coordinator --local-workers 2",
    "coordinator --etcd 127.0.0.1:2379 --work-dir s3://lake/sinter",
    "worker --coordinator 127.0.0.1:7450 --memory-limit 4GB",
    "jobs list",
    "jobs show 4f1c2a9e --json",
    "tables list",
    "tables show lake.db.events",
    "pause lake.db.events",
    "pause",
    "resume lake.db.events",
    "resume",
    "workers list",
    "workers drain worker-1",
    "probe http://127.0.0.1:7451/readyz",
    "completions bash > ~/.local/share/bash-completion/completions/sinter",
    "completions zsh > ~/.zfunc/_sinter",
    "completions fish > ~/.config/fish/completions/sinter.fish",
];

fn of(name: &str) -> Vec<&'static str> {
    if name == "sinter" {
        return OVERVIEW.to_vec();
    }
    EXAMPLES.iter().copied().filter(|line| line.split(' ').next() == Some(name)).collect()
}

pub(super) fn add(command: Command) -> Command {
    let mut text = "Examples:".to_owned();
    text.extend(of(command.get_name()).iter().map(|line| format!("\n  sinter {line}")));
    if command.get_name() == "compact" {
        text = format!("{text}\n\n{EXIT_CODES}");
    }
    command.after_help(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_that_parse() {
        let program = crate::args::command();
        for command in program.get_subcommands().chain([&program]) {
            assert!(!of(command.get_name()).is_empty(), "{}", command.get_name());
            for line in of(command.get_name()) {
                let words = ["sinter"].into_iter().chain(line.split(' ').take_while(|word| *word != ">"));
                assert!(program.clone().try_get_matches_from(words).is_ok(), "{line}");
            }
        }
    }
}
