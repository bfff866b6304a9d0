//! A call's arguments: the query of a GET, or the JSON body of a POST.

use std::fmt::Display;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::answer::Error;
use super::outline::{count_values, not_json};

/// Their values are never repeated, not even in an error message about them.
const SECRETS: [&str; 4] = ["rpc_username", "rpc_password", "fdb_connection", "content"];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// A body is there as bytes, as a value, as its route's type, and perhaps in an error message.
const COPIES: usize = 4;
/// The most that a parsed value takes beside its text.
const VALUE_BYTES: usize = 400;

/// A null counts as absent.
#[derive(Default)]
pub struct Arguments(Map<String, Value>);

impl Arguments {
    /// The memory that a query takes once it is parsed.
    pub fn size_of_query(query: &str) -> usize {
        COPIES * query.len() + VALUE_BYTES * query.split('&').count()
    }

    /// The same for a body.
    pub fn size_of_body(body: &[u8]) -> Result<usize, Error> {
        let text = json_text(body);
        let values = if text.is_empty() { 0 } else { count_values(text)? };
        Ok(body.len() + (COPIES - 1) * text.len() + VALUE_BYTES * values)
    }

    pub fn from_query(query: &str) -> Result<Self, Error> {
        let mut fields = Map::new();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            if fields.insert(name.to_string(), value.as_ref().into()).is_some_and(|it| it != *value)
            {
                return Err(Error::BadArguments(format!("{name} is given twice")));
            }
        }
        Ok(Self(fields))
    }

    pub fn from_body(body: &[u8]) -> Result<Self, Error> {
        let text = json_text(body);
        if text.is_empty() {
            return Ok(Self::default());
        }
        match serde_json::from_slice(text) {
            Ok(Value::Object(mut fields)) => {
                fields.retain(|_, value| !value.is_null());
                fields.values_mut().for_each(make_whole);
                Ok(Self(fields))
            }
            Ok(_) => Err(Error::bad_arguments("the body must be a JSON object")),
            Err(error) => Err(not_json(error)),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// Reads them as `T`. An error names the field's path, such as `cores[2]`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_path_to_error::deserialize(&self.0).map_err(|error| {
            Error::BadArguments(match error.path().iter().next().map(ToString::to_string) {
                Some(name) if SECRETS.contains(&&*name) => format!("{name} is not a usable string"),
                _ => error.to_string(),
            })
        })
    }
}

/// The arguments of a route that has none.
#[derive(Deserialize, JsonSchema)]
pub struct NoArguments {}

fn json_text(body: &[u8]) -> &[u8] {
    body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body).trim_ascii_end()
}

/// Python's arithmetic easily turns 3 into 3.0, which simplyblock's own agent takes.
fn make_whole(value: &mut Value) {
    /// From here on a float may stand for a number other than the one that was meant.
    const INEXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() < INEXACT;
    match value {
        Value::Array(items) => items.iter_mut().for_each(make_whole),
        Value::Object(fields) => fields.values_mut().for_each(make_whole),
        _ => {
            if let Some(number) = value.as_f64().filter(is_whole) {
                *value = (number as i64).into();
            }
        }
    }
}

// A number that may come as text, as it always does in a query.
#[derive(Debug, Clone, Copy, Default, Serialize, JsonSchema)]
#[schemars(transparent)]
pub struct Number<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Number<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
        let cause = |error| D::Error::custom(format!("{value} is no fitting number: {error}"));
        text.parse().map(Self).map_err(cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize)]
    struct Sample {
        port: Number<u16>,
        content: Option<String>,
    }

    fn parse(body: &str) -> Result<Sample, String> {
        Arguments::from_body(body.as_bytes()).and_then(|it| it.parse()).map_err(|it| it.to_string())
    }

    #[test]
    fn nulls_unknown_fields_and_quoted_numbers_are_taken() {
        let sample =
            parse("\u{feff}{\"new\": [], \"port\": \" 7\", \"content\": null}\r\n").unwrap();
        assert_eq!((sample.port.0, sample.content), (7, None));
        assert_eq!(parse(r#"{"port": 7.0}"#).unwrap().port.0, 7);
        assert!(parse(r#"{"port": 7.5}"#).is_err());
    }

    #[test]
    fn an_error_names_the_field_and_repeats_no_secret() {
        assert!(parse(r#"{"port": 65536, "z": 1}"#).unwrap_err().starts_with("port: 65536"));
        assert_eq!(parse(r#"{"z": 1}"#).unwrap_err(), "missing field `port`");
        assert_eq!(parse(r#"{"content": 1234}"#).unwrap_err(), "content is not a usable string");
        assert!(Arguments::from_query("port=1&port=2").is_err());
        assert!(Arguments::from_query("port=1&port=1").is_ok());
    }
}
