//! The ways in which a query fails, each in one plain sentence.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{anyhow, ensure};
use polars::prelude::PolarsError;

/// SQL that may be valid, but that this engine does not run. DuckDB may.
#[derive(Debug)]
pub struct Refusal(pub(crate) String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

/// Returns a [`Refusal`].
macro_rules! refuse {
    ($($text:tt)+) => { return Err($crate::errors::Refusal(format!($($text)+)).into()) };
}
pub(crate) use refuse;

/// While this flag is set, every query stops at its next batch. A signal handler can set it.
pub fn interruption() -> Arc<AtomicBool> {
    static FLAG: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
    FLAG.clone()
}

pub fn go_on() -> anyhow::Result<()> {
    ensure!(!interruption().load(Ordering::Relaxed), "the query was interrupted");
    Ok(())
}

/// A piece of the user's SQL, short enough for a message.
pub fn excerpt(sql: &impl ToString) -> String {
    let mut text = sql.to_string();
    if let Some((end, _)) = text.char_indices().nth(60) {
        text.replace_range(end.., "…");
    }
    format!("`{text}`")
}

/// The error for a name that is not known, with the nearest that are.
pub fn no_such<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
    let lower = name.to_lowercase();
    let mut near: Vec<_> = known.map(|known| (strsim::jaro_winkler(&lower, known), known)).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    near.dedup();
    let near: Vec<_> = near.iter().take(3).map(|(_, name)| format!("`{name}`")).collect();
    if near.is_empty() {
        return anyhow!("there is no {what} `{name}`");
    }
    anyhow!("there is no {what} `{name}`. The nearest: {}", near.join(", "))
}

/// An error of Polars, without the plan that it appends.
pub fn plain(error: PolarsError) -> anyhow::Error {
    let text = error.to_string();
    anyhow!("{}", text.split("\n\n").next().unwrap_or_default().replace('\n', " "))
}

/// Our error, on its way out through Polars.
pub fn for_polars(error: anyhow::Error) -> PolarsError {
    PolarsError::ComputeError(format!("{error:#}").into())
}
