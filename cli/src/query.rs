//! `warptrace query`: SQL over traces.

#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments) -> anyhow::Result<u8> {
    anyhow::bail!("`query` is not implemented")
}
