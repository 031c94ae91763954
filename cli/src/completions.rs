//! `warptrace completions`: completion scripts for shells.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::arguments::Cli;

#[derive(clap::Args)]
#[command(after_help = "For this session of bash: source <(warptrace completions bash)")]
pub struct Arguments {
    /// The shell
    shell: Shell,
}

pub fn run(Arguments { shell }: Arguments) -> anyhow::Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "warptrace", &mut script);
    crate::print(&String::from_utf8(script)?)
}
