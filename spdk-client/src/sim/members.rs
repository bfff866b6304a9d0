//! Decodes a JSON object by SPDK's rules: no unknown member, no repeated one, no null for "absent".

use serde::Deserialize;
use serde_json::value::RawValue;

use super::reply::Error;

/// The members of an object that have not been taken yet.
pub struct Members<'a> {
    rest: Vec<(String, &'a RawValue)>,
    /// Every method has its own way to say that decoding failed.
    rejection: &'a Error,
}

impl<'a> Members<'a> {
    pub fn parse(object: &'a str, rejection: &'a Error) -> Result<Self, Error> {
        crate::members::of(object)
            .map(|rest| Self { rest, rejection })
            .ok_or_else(|| rejection.clone())
    }

    pub fn optional<T: Deserialize<'a>>(&mut self, name: &str) -> Result<Option<T>, Error> {
        let Some(index) = self.rest.iter().position(|(key, _)| key == name) else {
            return Ok(None);
        };
        let (_, value) = self.rest.swap_remove(index);
        serde_json::from_str(value.get()).map(Some).map_err(|_| self.rejection())
    }

    pub fn required<T: Deserialize<'a>>(&mut self, name: &str) -> Result<T, Error> {
        self.optional(name)?.ok_or_else(|| self.rejection())
    }

    pub fn object(&mut self, name: &str) -> Result<Self, Error> {
        Self::parse(self.required::<&RawValue>(name)?.get(), self.rejection)
    }

    /// Checks the type of optional members that have no effect in the simulator.
    pub fn ignore<T: Deserialize<'a>>(&mut self, names: &[&str]) -> Result<(), Error> {
        names.iter().try_for_each(|name| self.optional::<T>(name).map(drop))
    }

    /// Fails if a member is left, which is then unknown or repeated.
    pub fn finish(self) -> Result<(), Error> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.rejection()) }
    }

    pub fn rejection(&self) -> Error {
        self.rejection.clone()
    }
}
