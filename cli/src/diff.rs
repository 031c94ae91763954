//! `warptrace diff`: what changed between two traces.

#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments) -> anyhow::Result<u8> {
    anyhow::bail!("`diff` is not implemented")
}
