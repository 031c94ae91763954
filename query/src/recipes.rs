//! Named queries. Each is a file of SQL whose first line is its summary, and whose lines `-- $name = value: ...`
//! give its parameters' defaults. Every recipe keeps traces apart, and `trace` is left out if there is one.

use anyhow::Result;

use crate::catalog;
use crate::parse::{Statement, parse};

/// A named query.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    /// What `--recipe` takes.
    pub name: &'static str,
    /// Its text, with the comments that explain it.
    pub sql: &'static str,
}

macro_rules! recipes {
    ($($name:literal)+) => {
        [$(Recipe { name: $name, sql: include_str!(concat!("../recipes/", $name, ".sql")) }),+]
    };
}

impl Recipe {
    /// Every recipe.
    pub fn all() -> [Self; 7] {
        recipes!("who-touched" "bank-conflicts" "uncoalesced" "barrier-phases" "copies-in-flight" "bytes-moved" "busiest-sites")
    }

    /// The recipe of this name.
    pub fn named(name: &str) -> Result<Self> {
        let found = Self::all().into_iter().find(|recipe| recipe.name == name);
        found.ok_or_else(|| catalog::no_such("recipe", name, Self::all().iter().map(|recipe| recipe.name)))
    }

    /// What it answers, in a line.
    pub fn summary(&self) -> String {
        self.sql.lines().next().unwrap_or_default().trim_start_matches("-- ").into()
    }

    /// Its statement, with these parameters in place of the defaults. They are all numbers.
    pub fn statement(&self, parameters: &[(String, String)]) -> Result<Statement> {
        for (name, value) in parameters {
            crate::arithmetic::number(value).map_err(|error| error.context(format!("--param {name}")))?;
        }
        let defaults = self
            .sql
            .lines()
            .filter_map(|line| line.strip_prefix("-- $")?.split_once(':')?.0.split_once(" = "));
        let all: Vec<_> =
            defaults.map(|(name, value)| (name.into(), value.into())).chain(parameters.to_vec()).collect();
        Ok(Statement { is_recipe: true, ..parse(self.sql, &all)?.remove(0) })
    }
}
