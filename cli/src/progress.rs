//! Shows the progress of a wait on standard error.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A progress bar on a terminal. Without a terminal, it prints a line for each new message.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {bar:24} {percent:>3}% {elapsed:>3}  {wide_msg}{prefix}");
        let bar = ProgressBar::new(100)
            .with_style(style.expect("the template is valid"))
            .with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(120));
        Self(bar)
    }

    pub fn set_message(&self, message: String) {
        if self.0.is_hidden() && self.0.message() != message {
            eprintln!("{message}");
        }
        self.0.set_message(message);
    }

    pub fn is_on_terminal(&self) -> bool {
        !self.0.is_hidden()
    }

    /// Sets the lines below the bar, which only a terminal shows.
    pub fn set_details(&self, lines: &str) {
        self.0.set_prefix(lines.lines().flat_map(|line| ["\n", line]).collect::<String>());
    }

    pub fn set_percent(&self, percent: u64) {
        self.0.set_position(percent);
    }
}
