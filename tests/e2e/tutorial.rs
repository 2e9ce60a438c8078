//! Runs every command of docs/tutorial.md, and compares what it prints with what the page shows.

use std::process::{Command, Stdio};

use cfleet_tests::{Process, Rig, program, until};
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");
/// A reader would simply run these commands again if the cluster had not got that far yet.
const COMMANDS_THAT_ONLY_LOOK: &[&str] = &["list", "show", "logs", "journal"];

/// A command of the page, with the lines that the page shows below it.
#[derive(Debug)]
struct Step {
    command: String,
    shown: Vec<&'static str>,
}

/// Reads the `console` blocks. A command begins with `$ `, and goes on in the next line after a backslash.
fn steps() -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for block in TUTORIAL.split("```console\n").skip(1) {
        for line in block.lines().take_while(|line| *line != "```") {
            match (line.strip_prefix("$ "), steps.last_mut()) {
                (Some(command), _) => steps.push(Step { command: command.to_owned(), shown: Vec::new() }),
                (None, Some(step)) if step.command.ends_with('\\') => step.command += &format!("\n{line}"),
                (None, Some(step)) => step.shown.push(line),
                (None, None) => panic!("{line:?} belongs to no command"),
            }
        }
    }
    steps
}

/// Ids, times and prices differ from run to run, so any word with a digit matches any other.
fn words(line: &str) -> Vec<&str> {
    let is_short_id = |word: &str| word.len() == 8 && word.chars().all(|letter| letter.is_ascii_hexdigit());
    let varies = |word: &str| word.contains(|letter: char| letter.is_ascii_digit()) || is_short_id(word);
    line.split_whitespace().map(|word| if varies(word) { "#" } else { word }).collect()
}

/// Whether the shown lines have all been printed, in their order. A line of `…` stands for those that are left out.
fn matches(shown: &[&str], printed: &str) -> bool {
    let mut printed = printed.lines().map(words);
    let mut shown = shown.iter().filter(|line| !["", "…"].contains(&line.trim()));
    shown.all(|line| printed.any(|candidate| candidate == words(line)))
}

/// One shell for the whole tutorial, as a reader has one terminal.
struct Terminal(Child);

impl Terminal {
    fn open(rig: &Rig) -> Self {
        let mut shell = tokio::process::Command::new("sh");
        shell.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", rig.path("home"));
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap())
    }

    /// Returns all that the command prints. Panics if it fails.
    async fn run(&mut self, command: &str) -> String {
        let script = format!("{{ {command}\n}} </dev/null 2>&1; echo \"exit status $?\"\n");
        self.0.stdin.as_mut().unwrap().write_all(script.as_bytes()).await.unwrap();
        let mut lines = BufReader::new(self.0.stdout.as_mut().unwrap()).lines();
        let mut printed = String::new();
        loop {
            let line = lines.next_line().await.unwrap().expect("the shell has ended");
            if let Some(status) = line.strip_prefix("exit status ") {
                assert_eq!(status, "0", "$ {command}\n{printed}");
                return printed;
            }
            printed += &format!("{line}\n");
        }
    }
}

#[tokio::test]
async fn every_command_of_the_tutorial_works_and_prints_what_the_page_shows() {
    let rig = Rig::new().await;
    let activate_file = rig.path("tutorial.sh");
    let mut script = Command::new("packaging/tutorial");
    script
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .env("PROGRAMS_DIR", program("cfleetd").with_file_name(""))
        .env("ADDRESS", rig.address().ip().to_string())
        .env("ACTIVATE_FILE", &activate_file)
        .env("HOME", rig.path("home"))
        .env_remove("XDG_CONFIG_HOME");
    for name in ["cfleet", "broker-simulator", "console-stand-in"] {
        // The script finds these by itself, so this only makes sure that they are not stale.
        program(name);
    }
    let _cluster = Process::spawn(script, &rig.path("tutorial.log")).ended_by(Signal::TERM);
    until("the tutorial's cluster is up", async || activate_file.exists()).await;

    let mut terminal = Terminal::open(&rig);
    let steps = steps();
    assert!(steps.len() > 15, "{steps:#?}");
    for Step { command, shown } in steps {
        let command = command.replace("target/tutorial.sh", &activate_file.display().to_string());
        let mut printed = terminal.run(&command).await;
        if command.split(' ').any(|word| COMMANDS_THAT_ONLY_LOOK.contains(&word))
            && !matches(&shown, &printed)
        {
            until(&format!("`{command}` prints {shown:#?} instead of\n{printed}"), async || {
                printed = terminal.run(&command).await;
                matches(&shown, &printed)
            })
            .await;
        }
        assert!(matches(&shown, &printed), "$ {command}\n{printed}\nThe page shows:\n{}", shown.join("\n"));
    }
}
