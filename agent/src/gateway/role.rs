//! Which calls a user may make.

use spdk_client::{Request, current_name};

use crate::base::settings::Parse;
use crate::parse_words;

#[derive(Debug, Clone, PartialEq)]
pub enum Role {
    Admin,
    ReadOnly,
    Lists { allow: Vec<Pattern>, deny: Vec<Pattern> },
}

parse_words!(Role { "admin" => Self::Admin, "read-only" => Self::ReadOnly });

impl Role {
    /// The method that keeps it from making `call`, if any does.
    pub fn forbidden_method(&self, call: &Request) -> Option<String> {
        match self {
            Self::Admin => None,
            Self::ReadOnly => call.changing_method(),
            Self::Lists { allow, deny } => call.methods().into_iter().find(|method| {
                let names = [method, current_name(method)];
                let is_among = |patterns: &[Pattern], names: &[&str]| {
                    patterns.iter().any(|pattern| names.iter().any(|name| pattern.matches(name)))
                };
                !is_among(allow, &names) || is_among(deny, &names)
            }),
        }
    }

    /// Whether it may call `method` without parameters.
    pub fn allows_it_bare(&self, method: &str) -> bool {
        Request::new(method, None).is_ok_and(|call| self.forbidden_method(&call).is_none())
    }
}

/// A method's name, in which `*` stands for any text. Letter case does not matter.
#[derive(Debug, Clone, PartialEq)]
pub struct Pattern(wildmatch::WildMatch);

impl Parse for Pattern {
    fn parse(text: &str) -> Result<Self, String> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-.*".contains(letter);
        (text.chars().all(is_plain))
            .then(|| Self(wildmatch::WildMatch::new_case_insensitive(text)))
            .ok_or("expected a method's name, in which * stands for any text".into())
    }
}

impl Pattern {
    fn matches(&self, method: &str) -> bool {
        self.0.matches(method)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deny_wins_whatever_the_spelling() {
        let (allow, deny) = (Vec::parse("bdev_*, *_bdev"), Vec::parse("*_DELETE*"));
        let role = Role::Lists { allow: allow.unwrap(), deny: deny.unwrap() };
        let forbidden = |members: &str| {
            role.forbidden_method(&Request::parse(format!("{{{members}}}")).unwrap())
        };
        assert_eq!(forbidden(r#""method":"bdev_lvol_create""#), None);
        for (members, method) in [
            (r#""method":"nvmf_get_stats""#, "nvmf_get_stats"),
            (r#""method":"bdev_lvol_\u0064elete""#, "bdev_lvol_delete"),
            (r#""method":"bdev_lvol_delete","method":"bdev_get_bdevs""#, "bdev_lvol_delete"),
            (r#""method":"delete_daos_bdev""#, "delete_daos_bdev"),
        ] {
            assert_eq!(forbidden(members).as_deref(), Some(method));
        }
    }
}
