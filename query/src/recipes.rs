//! Named queries. Each is a file of SQL whose first line is its summary, and whose lines `-- $name = value: ...`
//! give its parameters' defaults. Every recipe keeps traces apart, and `trace` is left out if there is one.

use anyhow::{Result, bail};

use crate::errors::no_such;
use crate::sql::{Parameter, Parameters, Statement, statements};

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
        found.ok_or_else(|| no_such("recipe", name, Self::all().iter().map(|recipe| recipe.name)))
    }

    /// What it answers, in a line.
    pub fn summary(&self) -> String {
        self.sql.lines().next().unwrap_or_default().trim_start_matches("-- ").into()
    }

    /// Its parameters, each with its default if it has one.
    fn parameters(&self) -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
        let declarations =
            self.sql.lines().filter_map(|line| Some(line.strip_prefix("-- $")?.split_once(':')?.0));
        declarations
            .map(|text| text.split_once(" = ").map_or((text, None), |(name, value)| (name, Some(value))))
    }

    /// Its statement, with these parameters in place of the defaults. All but `kernel` are numbers.
    pub fn statement(&self, given: &[(String, String)]) -> Result<Statement> {
        let mut parameters = Parameters::default();
        for (name, default) in self.parameters() {
            let default =
                default.map(|text| if text == "NULL" { Parameter::Null } else { Parameter::read(text) });
            parameters.0.extend(default.map(|default| (name.into(), default)));
        }
        for (name, text) in given {
            let known: Vec<_> = self.parameters().map(|parameter| format!("`{}`", parameter.0)).collect();
            if !known.contains(&format!("`{name}`")) {
                let known = if known.is_empty() { "none".into() } else { known.join(", ") };
                bail!("the recipe {} has no parameter `{name}`. It has {known}", self.name);
            }
            let value = match Parameter::read(text) {
                Parameter::Integer(_) if name == "kernel" => Parameter::Text(text.clone()),
                Parameter::Text(_) if name != "kernel" => bail!("--param {name}: `{text}` is not a number"),
                value => value,
            };
            parameters.0.push((name.clone(), value));
        }
        Ok(Statement { is_recipe: true, ..statements(self.sql, &parameters)?.remove(0) })
    }
}
