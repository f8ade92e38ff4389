//! Generates the files that describe the commands: the manual's lists, the OpenAPI file and the Python package's
//! functions and types. These tests fail if a file is out of date, and `scripts/generate` writes them anew.

mod manual;
mod python;

use clap::{Arg, Command};
use expect_test::expect_file;

fn commands(parent: &Command) -> Vec<(Vec<String>, Command)> {
    let with_children = |command: &Command| {
        let name = command.get_name().to_owned();
        let children =
            commands(command).into_iter().map(|(words, own)| ([vec![name.clone()], words].concat(), own));
        if command.has_subcommands() {
            children.collect()
        } else {
            vec![(vec![name.clone()], command.clone())]
        }
    };
    parent.get_subcommands().filter(|own| own.get_name() != "help").flat_map(with_children).collect()
}

/// Returns each command that takes no subcommand, with the words that name it.
fn all_commands() -> Vec<(Vec<String>, Command)> {
    let mut program = crate::args::command();
    program.build();
    commands(&program)
}

fn flags(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|flag| flag.get_long().is_some_and(|name| name != "help"))
}

fn name(flag: &Arg) -> &str {
    flag.get_long().unwrap()
}

/// This is empty for a switch.
fn value_name(flag: &Arg) -> String {
    flag.get_value_names()
        .filter(|_| flag.get_action().takes_values())
        .map(|names| names[0].to_string())
        .unwrap_or_default()
}

fn help(flag: &Arg) -> String {
    let default = flag.get_default_values().first().filter(|_| flag.get_action().takes_values());
    let default = default.map(|value| format!(" [default: {}]", value.to_string_lossy())).unwrap_or_default();
    format!("{}{default}", flag.get_help().unwrap())
}

#[test]
fn the_manual_lists_every_flag_and_key() {
    expect_file!["../../../docs/flags.md"].assert_eq(&manual::flags());
    expect_file!["../../../docs/keys.md"].assert_eq(&manual::keys());
}

#[test]
fn the_openapi_file_describes_the_api() {
    expect_file!["../../../docs/openapi.json"].assert_eq(&format!("{:#}\n", sinter::openapi()));
}

#[test]
fn the_python_package_has_every_command_and_document() {
    expect_file!["../../../python/sinter_lake/_commands.py"].assert_eq(&python::commands());
    expect_file!["../../../python/sinter_lake/results.py"].assert_eq(&python::results());
    expect_file!["../../../python/sinter_lake/_keys.py"].assert_eq(&python::keys());
}
