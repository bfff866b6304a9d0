//! A first pass over a JSON body, which builds nothing: a parsed value takes far more than its text.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};

use super::answer::Error;

/// Room for a list of every CPU that Linux can have, and as much again.
const MAX_VALUES: usize = 16_384;

/// Counts the values in `text`. It also refuses a name that comes twice, of which serde keeps the last.
pub fn count_values(text: &[u8]) -> Result<usize, Error> {
    let count = Cell::new(0);
    match Counter(&count).deserialize(&mut serde_json::Deserializer::from_slice(text)) {
        Ok(()) => Ok(count.get()),
        Err(_) if count.get() > MAX_VALUES => {
            Err(Error::TooLarge(format!("the body has more than {MAX_VALUES} JSON values")))
        }
        Err(error) if error.is_data() => Err(Error::bad_arguments(error)),
        Err(error) => Err(not_json(error)),
    }
}

pub fn not_json(error: serde_json::Error) -> Error {
    Error::BadArguments(format!("the body is not UTF-8 JSON: {error}"))
}

#[derive(Clone, Copy)]
struct Counter<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for Counter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.0.set(self.0.get() + 1);
        if self.0.get() > MAX_VALUES {
            return Err(D::Error::custom("too many values"));
        }
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($visit:ident($($value:ty)?)),+) => {
        $(fn $visit<E>(self, $(_: $value)?) -> Result<(), E> { Ok(()) })+
    };
}

impl<'de> Visitor<'de> for Counter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    accept!(visit_unit(), visit_bool(bool), visit_str(&str));
    accept!(visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut names = HashSet::new();
        while let Some(name) = fields.next_key::<String>()? {
            // serde_json would parse this field's string as more JSON, which we have not counted.
            if name.starts_with("$serde_json::") {
                return Err(A::Error::custom("a field has a reserved name"));
            }
            if let Some(name) = names.replace(name) {
                return Err(A::Error::custom(format!("{name} is given twice")));
            }
            fields.next_value_seed(self)?;
        }
        Ok(())
    }
}
