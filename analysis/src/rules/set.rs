//! Which rules apply.

use std::str::FromStr;

use super::{ALL, Rule};

/// The rules to apply. It parses from a list of names with commas between, among which may be `all`
/// and `default`. A name after `-` takes its rules out of those before it: `default,-api-error`.
#[derive(Clone, Debug, PartialEq)]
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
        let mut rules = Vec::new();
        for word in list.split(',').map(str::trim) {
            let named = match word.strip_prefix('-').unwrap_or(word) {
                "all" => ALL.to_vec(),
                "default" => Self::default().0,
                name => vec![Rule::named(name)?],
            };
            rules.retain(|rule| !named.contains(rule));
            if !word.starts_with('-') {
                rules.extend(named);
            }
        }
        if rules.is_empty() {
            return Err(format!("{list:?} leaves no rule. To leave one out, give default,-NAME."));
        }
        Ok(Self(ALL.iter().copied().filter(|rule| rules.contains(rule)).collect()))
    }
}
