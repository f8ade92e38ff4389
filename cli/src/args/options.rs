//! Turns the options of the commands that run jobs into flags, and reads them back.

use clap::builder::{BoolishValueParser, PossibleValuesParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches};
use sinter::{Command, Options, Place, Result};
use sinter_common::options::Flag;

fn variable(flag: &str) -> String {
    format!("SINTER_{}", flag.to_uppercase().replace('-', "_"))
}

/// Gives a subcommand the flags of `command`.
pub fn add_flags(parser: clap::Command, command: Command) -> clap::Command {
    let flag = |Flag { name, value_name, help, has_variable }| {
        let flag = Arg::new(name).long(name).help(help);
        let flag = if has_variable { flag.env(variable(name)) } else { flag };
        if value_name.is_empty() {
            return flag.action(ArgAction::SetTrue).value_parser(BoolishValueParser::new());
        }
        let check =
            move |text: &str| Options::check(Place::Command(command), name, text).map(|()| text.to_owned());
        let flag = flag.value_name(value_name).value_parser(check);
        match name {
            "where" | "timezone" => flag.allow_hyphen_values(true),
            "strategy" => flag.value_parser(PossibleValuesParser::new(["binpack", "sort"])),
            "unique-key" => flag.action(ArgAction::Append).num_args(0..=1),
            "pin" => flag.action(ArgAction::Append).allow_negative_numbers(true).value_delimiter(','),
            "sort-by" | "zorder-by" | "cluster-by" | "release" => flag.action(ArgAction::Append),
            _ => flag,
        }
    };
    parser.next_help_heading(None).args(command.flags().map(flag))
}

/// Applies each flag that was given, or else its variable, over `options`.
pub fn read_flags(matches: &ArgMatches, command: Command, mut options: Options) -> Result<Options> {
    for Flag { name, value_name, .. } in command.flags() {
        let source = match matches.value_source(name) {
            Some(ValueSource::CommandLine) => format!("--{name}"),
            Some(ValueSource::EnvVariable) => variable(name),
            _ => continue,
        };
        let text = match value_name.is_empty() {
            true => matches.get_flag(name).to_string(),
            false => {
                Vec::from_iter(matches.get_many::<String>(name).into_iter().flatten().cloned()).join(",")
            }
        };
        options.set(Place::Command(command), name, &text, &source)?;
    }
    Ok(options)
}
