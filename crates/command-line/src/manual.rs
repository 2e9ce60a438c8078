//! Man pages and shell completions, made from a program's own arguments.

use std::path::PathBuf;

/// The subcommands that every program has for its own documentation.
#[derive(clap::Subcommand)]
pub enum Manual {
    /// Print a shell's completion script
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages {
        /// The folder to write into, which must exist
        folder: PathBuf,
    },
}

impl Manual {
    /// Carries out the subcommand for `program`, which is the definition of the whole command line.
    pub fn write(self, mut program: clap::Command) -> anyhow::Result<()> {
        let name = program.get_name().to_owned();
        match self {
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut program, name, &mut script);
                Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
            }
            Self::ManPages { folder } => Ok(clap_mangen::generate_to(program, folder)?),
        }
    }
}
