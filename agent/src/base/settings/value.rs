//! Reads values as people type them.

use std::net::{IpAddr, ToSocketAddrs};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use secrecy::SecretString;

/// Longer times are surely mistakes, and would overflow a deadline.
const LONGEST_TIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The type of a setting. An error says what was expected.
pub trait Parse: Sized {
    fn parse(text: &str) -> Result<Self, String>;

    /// How the TOML file spells it, as a JSON Schema.
    #[cfg(test)]
    fn schema() -> serde_json::Value {
        serde_json::json!({"type": "string"})
    }
}

pub type Port = NonZeroU16;

impl Parse for Port {
    fn parse(text: &str) -> Result<Self, String> {
        text.trim().parse().map_err(|_| "expected a port from 1 to 65535".into())
    }

    #[cfg(test)]
    fn schema() -> serde_json::Value {
        serde_json::json!({"type": "integer", "minimum": 1, "maximum": 65535})
    }
}

impl Parse for bool {
    fn parse(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
            "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
            _ => Err("expected true or false".into()),
        }
    }

    #[cfg(test)]
    fn schema() -> serde_json::Value {
        serde_json::json!({"type": "boolean"})
    }
}

/// Counts and sizes, for which zero would mean that nothing works.
impl Parse for usize {
    fn parse(text: &str) -> Result<Self, String> {
        text.trim()
            .parse()
            .ok()
            .filter(|&count| count > 0)
            .ok_or("expected a whole number above 0".into())
    }

    #[cfg(test)]
    fn schema() -> serde_json::Value {
        serde_json::json!({"type": "integer", "minimum": 1})
    }
}

/// Factors.
impl Parse for f64 {
    fn parse(text: &str) -> Result<Self, String> {
        let factor =
            text.trim().parse().ok().filter(|factor: &f64| factor.is_finite() && *factor > 0.0);
        factor.ok_or("expected a number above 0".into())
    }

    #[cfg(test)]
    fn schema() -> serde_json::Value {
        serde_json::json!({"type": "number", "exclusiveMinimum": 0})
    }
}

impl Parse for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        let time = match text.trim().parse() {
            Ok(seconds) => Self::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(text.trim()).ok(),
        };
        (time.filter(|time| !time.is_zero()).map(|time| time.min(LONGEST_TIME)))
            .ok_or("expected a time above 0: seconds, or such as 200ms or 5m".into())
    }

    #[cfg(test)]
    fn schema() -> serde_json::Value {
        serde_json::json!({"type": ["number", "string"], "exclusiveMinimum": 0})
    }
}

impl Parse for IpAddr {
    fn parse(text: &str) -> Result<Self, String> {
        let host = text.trim().trim_start_matches('[').trim_end_matches(']');
        // The resolver would read a typo such as 10.0.1 as another address.
        let is_name = host.contains(char::is_alphabetic) && !host.contains([':', ' ']);
        let resolve = || (host, 0).to_socket_addrs().ok()?.map(|found| found.ip()).min();
        (host.parse().ok().or_else(|| is_name.then(resolve)?))
            .ok_or("expected an IP address without a port, or a name that resolves".into())
    }
}

impl Parse for String {
    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() { Err("must not be empty".into()) } else { Ok(text.to_owned()) }
    }
}

impl Parse for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        String::parse(text).map(Self::from)
    }
}

impl Parse for SecretString {
    fn parse(text: &str) -> Result<Self, String> {
        String::parse(text).map(Self::from)
    }
}

/// A list, separated by commas.
impl<T: Parse> Parse for Vec<T> {
    fn parse(text: &str) -> Result<Self, String> {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        items.map(|item| T::parse(item).map_err(|cause| format!("{item:?}: {cause}"))).collect()
    }

    #[cfg(test)]
    fn schema() -> serde_json::Value {
        serde_json::json!({"type": ["array", "string"], "items": T::schema()})
    }
}

/// Implements [`Parse`] for an enum, from the word for each variant.
#[macro_export]
macro_rules! parse_words {
    ($type:ty { $($word:literal => $value:expr),+ $(,)? }) => {
        impl $crate::base::settings::Parse for $type {
            fn parse(text: &str) -> Result<Self, String> {
                match text.trim().to_lowercase().as_str() {
                    $($word => Ok($value),)+
                    _ => Err(format!("expected one of {}", [$($word),+].join(", "))),
                }
            }

            #[cfg(test)]
            fn schema() -> serde_json::Value {
                serde_json::json!({"enum": [$($word),+]})
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_seconds_or_have_a_unit() {
        for (text, milliseconds) in
            [("300", 300_000), (" 0.2 ", 200), ("200ms", 200), ("5m", 300_000)]
        {
            assert_eq!(Duration::parse(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        for text in ["0", "-1", "nan", "inf", "soon", ""] {
            assert!(Duration::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn addresses_may_have_brackets_but_no_port() {
        assert_eq!(IpAddr::parse("[2001:db8::11]").unwrap().to_string(), "2001:db8::11");
        assert_eq!(IpAddr::parse("localhost").unwrap().to_string(), "127.0.0.1");
        for text in ["127.0.0.1:4422", "10.0.1", ""] {
            assert!(IpAddr::parse(text).is_err(), "{text}");
        }
    }
}
