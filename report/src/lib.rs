//! Turns the report of an analysis into a verdict, and prints it.
//!
//! A [`Gate`] holds what a user knows already: [`Suppressions`], a [`Baseline`] and a [`Filter`]. It judges a
//! report into an [`Outcome`], whose [`Verdict`] is the same in every format of [`render`].
//!
//! ```no_run
//! use warptrace_analysis::{Options, analyze};
//! use warptrace_report::{Gate, Suppressions, render};
//!
//! let trace = warptrace_schema::Trace::open("run-7".as_ref())?;
//! let options = Options::default();
//! let mut gate = Gate::default();
//! gate.suppressions.extend(Suppressions::load("known.toml".as_ref())?);
//!
//! let outcome = gate.judge(&trace, &options.rules, analyze(&trace, &options)?)?;
//! print!("{}", render::text(&outcome, render::Palette::PLAIN));
//! std::process::exit(outcome.verdict().exit_status().into());
//! # anyhow::Ok(())
//! ```
//!
//! Suppressions and baselines work on a finding's [pairs of places](warptrace_analysis::Pair), and a finding passes
//! only if all of its pairs do. So a new bug fails the gate even where it joins a known finding.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod diff;
mod filter;
mod gate;
pub mod render;
mod sources;
mod suppressions;
mod verdict;
pub mod words;

pub use crate::diff::Baseline;
pub use crate::filter::Filter;
pub use crate::gate::{Gate, Outcome};
pub use crate::sources::SourceRoot;
pub use crate::suppressions::{Fingerprints, Suppressed, Suppression, Suppressions};
pub use crate::verdict::Verdict;
