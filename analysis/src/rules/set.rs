//! Which rules apply.

use std::str::FromStr;

use super::{ALL, Rule};

/// The rules to apply. It parses from a list of names with commas between, among which may be `all`
/// and `default`.
#[derive(Clone, Debug)]
pub struct RuleSet(Vec<&'static Rule>);

impl RuleSet {
    /// Whether a rule applies.
    pub fn contains(&self, rule: &Rule) -> bool {
        self.0.contains(&rule)
    }
}

impl Default for RuleSet {
    fn default() -> Self {
        Self(ALL.iter().copied().filter(|rule| rule.default).collect())
    }
}

impl FromStr for RuleSet {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let sets = list.split(',').map(|name| match name.trim() {
            "all" => Ok(ALL.to_vec()),
            "default" => Ok(Self::default().0),
            name => Rule::named(name).map(|rule| vec![rule]),
        });
        Ok(Self(sets.collect::<Result<Vec<_>, _>>()?.concat()))
    }
}
