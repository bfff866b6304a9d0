//! Labels and annotations in the settings.

use std::collections::BTreeMap;

use crate::base::settings::Parse;
use crate::k8s::client::names::NodeName;

const MAX_WORD: usize = 63;

/// A label's value, or the part of a key after the slash.
fn is_word(text: &str) -> bool {
    let is_mark = |letter| matches!(letter, '-' | '_' | '.');
    text.len() <= MAX_WORD
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || is_mark(letter))
        && text.trim_matches(is_mark) == text
}

/// The key of a label or an annotation.
#[derive(Debug, Clone)]
pub struct Key(pub String);

impl Parse for Key {
    fn parse(text: &str) -> Result<Self, String> {
        let key = text.trim();
        let (prefix, name) = key.split_once('/').unzip();
        let name = name.unwrap_or(key);
        let is_domain = |prefix| NodeName::parse(prefix).is_ok_and(|it| it.0 == prefix);
        (prefix.is_none_or(is_domain) && !name.is_empty() && is_word(name))
            .then(|| Self(key.to_owned()))
            .ok_or("expected a key such as example.com/name".into())
    }
}

/// One part of a label selector.
#[derive(Debug, Clone)]
pub struct Requirement {
    key: String,
    /// `None` for any.
    value: Option<String>,
    is_negated: bool,
}

impl Parse for Requirement {
    fn parse(text: &str) -> Result<Self, String> {
        let (key, value, is_negated) = if let Some((key, value)) = text.split_once("!=") {
            (key, Some(value.trim()), true)
        } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
            (key, Some(value.trim()), false)
        } else {
            (text.strip_prefix('!').unwrap_or(text), None, text.starts_with('!'))
        };
        match Key::parse(key) {
            Ok(Key(key)) if value.is_none_or(is_word) => {
                Ok(Self { key, value: value.map(str::to_owned), is_negated })
            }
            _ => Err("expected KEY, !KEY, KEY=VALUE or KEY!=VALUE".into()),
        }
    }
}

impl Requirement {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let is_wanted = |found| self.value.as_ref().is_none_or(|value| value == found);
        labels.get(&self.key).is_some_and(is_wanted) != self.is_negated
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requirements_mean_what_they_do_to_kubectl() {
        let labels = BTreeMap::from([("a.io/role".to_owned(), "storage".to_owned())]);
        let matches = |text| Requirement::parse(text).unwrap().matches(&labels);
        for text in ["a.io/role", "a.io/role=storage", "a.io/role == storage", "!b", "b!=c"] {
            assert!(matches(text), "{text}");
        }
        for text in ["b", "!a.io/role", "a.io/role=", "a.io/role!=storage"] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn what_could_never_match_is_refused() {
        for text in ["role in (a)", "role: a", "a/b/c", "/a", "a/", "=a", "!a=b", "a=b c", "A.io/b"]
        {
            assert!(Requirement::parse(text).is_err(), "{text}");
        }
    }
}
