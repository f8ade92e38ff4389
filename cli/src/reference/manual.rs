//! Writes the manual's lists of flags and of keys.

use sinter_common::options::{Options, Place, PolicyKey};

use super::{all_commands, help, name, value_name};

const NOTICE: &str = "<!-- scripts/generate writes this page from the code. -->";

fn cell(text: &str) -> String {
    text.replace('|', "\\|").replace('*', "\\*")
}

/// Lists each flag once, under the commands that take it.
pub(super) fn flags() -> String {
    let (commands, mut rows) = (all_commands(), Vec::<(String, Vec<String>)>::new());
    let mut text = format!("# Commands and flags\n\n{NOTICE}\n\n| Command | What it does |\n|---|---|\n");
    for (words, command) in &commands {
        let arguments =
            command.get_positionals().map(|own| format!(" {}", own.get_id().as_str().to_uppercase()));
        text += &format!(
            "| `{}{}` | {} |\n",
            words.join(" "),
            String::from_iter(arguments),
            command.get_about().unwrap()
        );
        for flag in super::flags(command) {
            let usage = format!("--{} {}", name(flag), value_name(flag));
            let variable = if flag.get_env().is_some() { "" } else { ". It has no variable" };
            let row = format!("| `{}` | {}{variable} |\n", cell(usage.trim_end()), cell(&help(flag)));
            if rows.iter().all(|(own, _)| *own != row) {
                rows.push((row.clone(), Vec::new()));
            }
            rows.iter_mut().find(|(own, _)| *own == row).unwrap().1.push(format!("`{}`", words.join(" ")));
        }
    }
    text += "\nA flag's variable is its name in capitals after `SINTER_`, so `--target-size` is `SINTER_TARGET_SIZE`.\n";
    rows.sort_by_key(|(_, takers)| takers.len() < commands.len());
    while let Some((_, takers)) = rows.first().cloned() {
        let heading =
            if takers.len() == commands.len() { "every command".to_owned() } else { takers.join(", ") };
        text += &format!("\n**For {heading}**\n\n| Flag | Meaning |\n|---|---|\n");
        text.extend(rows.extract_if(.., |(_, own)| *own == takers).map(|(row, _)| row));
    }
    text
}

pub(super) fn keys() -> String {
    let mut text = format!(
        "# Keys of `sinter.toml`\n\n{NOTICE}\n\nThese keys go under `[policy]` or `[tables.\"PATTERN\"]`, as [Policies](policies.md) explains. A table can set one for itself as the property `sinter.KEY`, unless it is marked with †.\n"
    );
    for keys in Vec::from_iter(PolicyKey::all()).chunk_by(|a, b| a.topic == b.topic) {
        text += &format!("\n## {}\n\n| Key | Default | Meaning |\n|---|---|---|\n", keys[0].topic);
        for PolicyKey { name, default, help, is_property, .. } in keys {
            let default = if default.is_empty() { String::new() } else { format!("`{default}`") };
            text += &format!("| `{name}`{} | {default} | {help} |\n", if *is_property { "" } else { " †" });
        }
    }
    let list = |keys: Vec<&str>| Vec::from_iter(keys.iter().map(|key| format!("`{key}`"))).join(", ");
    text + &format!(
        "\n## Other sections\n\n`[compact]` sets defaults for these [flags](flags.md): {}.\n\n[Configuration](configuration.md) has the keys of storage and of the other sections, and [Catalogs](catalogs.md) has those of catalogs.\n",
        list(Options::keys(Place::CompactSection).collect())
    )
}
