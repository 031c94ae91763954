//! What rules, assumptions and the kinds of unchecked work have in common: each is a static value with a name
//! and a page of the manual, is compared and stored by its name, and can be looked up by it.

/// Implements that for a struct with the fields `name` and `page`, and a function `all`.
macro_rules! catalogued {
    ($type:ident, $noun:literal) => {
        impl $type {
            /// The one with this name.
            pub fn named(name: &str) -> Result<&'static Self, String> {
                Self::all().find(|entry| entry.name == name).ok_or_else(|| {
                    format!("there is no {} called {name:?}. `warptrace explain` lists them.", $noun)
                })
            }

            /// What it means, in Markdown.
            pub fn page(&self) -> String {
                self.page.lines().flat_map(|line| [line.strip_prefix(' ').unwrap_or(line), "\n"]).collect()
            }

            /// The first line of its page.
            pub fn summary(&self) -> &'static str {
                self.page.lines().next().unwrap_or_default().trim()
            }
        }

        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                std::ptr::eq(self, other)
            }
        }

        impl Eq for $type {}

        impl std::hash::Hash for $type {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                std::ptr::hash(self, state)
            }
        }

        impl PartialOrd for $type {
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                Some(self.cmp(other))
            }
        }

        impl Ord for $type {
            fn cmp(&self, other: &Self) -> std::cmp::Ordering {
                if self == other { std::cmp::Ordering::Equal } else { self.name.cmp(other.name) }
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name)
            }
        }

        impl<'de> serde::Deserialize<'de> for &'static $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let name = <String as serde::Deserialize>::deserialize(deserializer)?;
                $type::named(&name).map_err(serde::de::Error::custom)
            }
        }
    };
}

pub(crate) use catalogued;
