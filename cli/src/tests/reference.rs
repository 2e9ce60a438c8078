//! Generates docs/cli.md from the definitions of the commands, and checks that the file is up to date.

use std::fs;

use clap::{Arg, ArgAction, Command, CommandFactory};

use crate::Arguments;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/cli.md");
const WIDTH: usize = 120;
const PREAMBLE: &str = "\
<!-- This file is generated. Edit the help texts in cli/src, and run `make generate`. -->

# CLI reference

This page is generated from the same texts as `cfleet COMMAND --help`.";

#[test]
fn the_generated_reference_is_up_to_date() {
    let reference = render();
    for line in reference.lines() {
        assert!(line.chars().count() <= WIDTH, "This line of the reference is too long: {line}");
    }
    if std::env::var_os("UPDATE_GENERATED").is_some_and(|value| value == "1") {
        fs::write(PATH, &reference).unwrap();
    }
    // Git may check the file out with Windows line endings.
    let checked_in = fs::read_to_string(PATH).unwrap_or_default().replace("\r\n", "\n");
    assert!(checked_in == reference, "docs/cli.md is out of date. Run `make generate`, and commit the file.");
}

#[test]
fn every_command_and_argument_has_help() {
    for command in commands_under(&root()) {
        let name = full_name(command);
        assert!(command.get_about().is_some(), "`{name}` needs a doc comment, which becomes its help.");
        for argument in own_arguments(command) {
            let is_explained = argument.get_help().is_some() || !argument.get_possible_values().is_empty();
            assert!(
                is_explained,
                "`{}` of `{name}` needs a doc comment, which becomes its help.",
                argument.get_id()
            );
        }
    }
}

fn root() -> Command {
    let mut root = Arguments::command().disable_help_subcommand(true);
    root.build();
    root
}

fn subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set())
}

/// Returns all visible commands below `parent`, each followed by its own subcommands.
fn commands_under(parent: &Command) -> Vec<&Command> {
    subcommands(parent).flat_map(|command| [command].into_iter().chain(commands_under(command))).collect()
}

/// Returns the visible arguments, without the global ones and `--help`.
fn own_arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|argument| {
        !argument.is_hide_set()
            && !argument.is_global_set()
            && !matches!(argument.get_action(), ArgAction::Help)
    })
}

fn full_name(command: &Command) -> &str {
    command.get_bin_name().unwrap_or(command.get_name())
}

fn render() -> String {
    let root = root();
    let mut blocks = vec![PREAMBLE.to_owned()];
    blocks.extend(description(&root));
    blocks.push("## Global options".to_owned());
    blocks.push(argument_list(root.get_arguments().filter(|argument| argument.is_global_set())));
    blocks.push("Every command also takes `--help`, and `cfleet --version` prints the version.".to_owned());
    blocks.push("## Commands".to_owned());
    blocks.push(command_list(&root));
    for command in commands_under(&root) {
        blocks.extend(section(command));
    }
    blocks.join("\n\n") + "\n"
}

/// Returns the Markdown blocks that describe one command.
fn section(command: &Command) -> Vec<String> {
    let name = full_name(command);
    let level = name.split(' ').count();
    let mut blocks = vec![format!("{} {name}", "#".repeat(level))];
    blocks.extend(description(command));

    let usage = command.clone().render_usage().to_string();
    let usage_lines = Vec::from_iter(usage.trim_start_matches("Usage:").lines().map(str::trim));
    blocks.push(format!("```text\n{}\n```", usage_lines.join("\n")));

    let mut headings = Vec::new();
    for heading in own_arguments(command).map(heading_of) {
        if !headings.contains(&heading) {
            headings.push(heading);
        }
    }
    for heading in headings {
        blocks.push(format!("**{heading}**"));
        blocks.push(argument_list(own_arguments(command).filter(|argument| heading_of(argument) == heading)));
    }
    if command.has_subcommands() {
        blocks.push("**Subcommands**".to_owned());
        blocks.push(command_list(command));
    }
    blocks
}

/// Returns the paragraphs of a command's help, with the text that follows its flags.
fn description(command: &Command) -> Vec<String> {
    let texts = [command.get_long_about().or(command.get_about()), command.get_after_help()];
    let text = Vec::from_iter(texts.into_iter().flatten().map(ToString::to_string)).join("\n\n");
    text.split("\n\n").map(|paragraph| wrap(&with_full_stop(paragraph), "")).collect()
}

fn heading_of(argument: &Arg) -> &str {
    argument.get_help_heading().unwrap_or(if argument.is_positional() { "Arguments" } else { "Options" })
}

fn command_list(parent: &Command) -> String {
    let items = subcommands(parent).map(|command| {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        let first_sentence = about.split(". ").next().unwrap_or_default();
        let anchor = full_name(command).replace(' ', "-");
        wrap(&format!("- [`{}`](#{anchor}): {}", command.get_name(), with_full_stop(first_sentence)), "  ")
    });
    Vec::from_iter(items).join("\n")
}

fn argument_list<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    Vec::from_iter(arguments.map(argument_item)).join("\n")
}

fn argument_item(argument: &Arg) -> String {
    let short = argument.get_short().map(|letter| format!("`-{letter}`, ")).unwrap_or_default();
    let mut sentences = vec![format!("- {short}`{argument}`:")];
    if let Some(help) = argument.get_long_help().or(argument.get_help()) {
        sentences.push(with_full_stop(&help.to_string()));
    }
    if argument.is_required_set() && !argument.is_positional() {
        sentences.push("This flag is required.".to_owned());
    }
    if argument.get_action().takes_values() {
        let values = argument.get_possible_values();
        if !values.is_empty() {
            let names = Vec::from_iter(values.iter().map(|value| format!("`{}`", value.get_name())));
            sentences.push(format!("The possible values are {}.", names.join(", ")));
        }
        for default in argument.get_default_values() {
            sentences.push(format!("The default is `{}`.", default.display()));
        }
    }
    if let Some(variable) = argument.get_env() {
        sentences.push(format!("The environment variable `{}` also sets it.", variable.display()));
    }
    wrap(&sentences.join(" "), "  ")
}

/// Ends the text with a full stop, which clap takes off the end of a help text.
fn with_full_stop(text: &str) -> String {
    format!("{}.", text.trim_end().trim_end_matches('.'))
}

/// Breaks text into lines that fit [`WIDTH`], with `indent` before all but the first.
fn wrap(text: &str, indent: &str) -> String {
    // A word such as "1." would start a list at the start of a line, so it stays with the word before it.
    let mut words: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        let is_list_marker = word.strip_suffix('.').is_some_and(|number| number.parse::<u32>().is_ok());
        match words.last_mut() {
            Some(previous) if is_list_marker => *previous = format!("{previous} {word}"),
            _ => words.push(word.to_owned()),
        }
    }
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut() {
            Some(line) if line.chars().count() + 1 + word.chars().count() <= WIDTH => {
                *line += &format!(" {word}")
            }
            Some(_) => lines.push(format!("{indent}{word}")),
            None => lines.push(word),
        }
    }
    lines.join("\n")
}
