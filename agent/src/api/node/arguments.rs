//! A call's arguments: the query of a GET, or the JSON body of a POST.

use std::cell::Cell;
use std::fmt::Display;
use std::str::FromStr;

use serde::de::value::MapDeserializer;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::answer::Error;

/// Their values are never repeated, not even in a complaint about them.
const SECRETS: [&str; 4] = ["rpc_username", "rpc_password", "fdb_connection", "content"];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A null counts as absent.
#[derive(Default)]
pub struct Arguments(Map<String, Value>);

impl Arguments {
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
        let text = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body).trim_ascii_end();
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
            Err(error) => Err(Error::BadArguments(format!("the body is not UTF-8 JSON: {error}"))),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// Reads them as `T`. A complaint names the field, which serde's own does not.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let current = Cell::new(None);
        let mut fields = self.0.iter().map(|(name, value)| (name.as_str(), value));
        let followed = std::iter::from_fn(|| {
            let field = fields.next();
            current.set(field.map(|(name, _)| name));
            field
        });
        T::deserialize(MapDeserializer::new(followed)).map_err(|error: serde_json::Error| {
            Error::BadArguments(match current.get() {
                Some(name) if SECRETS.contains(&name) => format!("{name} is not a usable string"),
                Some(name) => format!("{name}: {error}"),
                None => error.to_string(),
            })
        })
    }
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

/// A number that may come as text, as it always does in a query.
#[derive(Debug, Clone, Copy, Default)]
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
    fn a_complaint_names_the_field_and_repeats_no_secret() {
        assert!(parse(r#"{"port": 65536, "z": 1}"#).unwrap_err().starts_with("port: 65536"));
        assert_eq!(parse(r#"{"z": 1}"#).unwrap_err(), "missing field `port`");
        assert_eq!(parse(r#"{"content": 1234}"#).unwrap_err(), "content is not a usable string");
        assert!(Arguments::from_query("port=1&port=2").is_err());
        assert!(Arguments::from_query("port=1&port=1").is_ok());
    }
}
