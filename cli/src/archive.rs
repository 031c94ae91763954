//! `warptrace archive`: traces kept as regression data.

#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments) -> anyhow::Result<u8> {
    anyhow::bail!("`archive` is not implemented")
}
