//! `warptrace completions`: completion scripts for shells.

#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments) -> anyhow::Result<u8> {
    anyhow::bail!("`completions` is not implemented")
}
