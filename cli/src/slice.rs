//! `warptrace slice`: a trace cut down to a part of it.

#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments) -> anyhow::Result<u8> {
    anyhow::bail!("`slice` is not implemented")
}
