//! One call of a configuration, and what may be said of it in public.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use spdk_client::{Request, RpcError};

/// The words by which a method makes an object. All others set options, which every SPDK has.
const MAKING: [&str; 4] = ["create", "add", "attach", "start"];
/// An SPDK with vhost makes this by itself.
const BUILT_IN: &str = "virtio_blk_create_transport";
/// Shorter texts are no keys, and occur in any message.
const SHORTEST_SECRET: usize = 6;

/// It has no `Debug`, and its `Display` shows only names: the parameters may hold keys.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    pub method: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<Value>,
}

impl Entry {
    pub fn makes_an_object(&self) -> bool {
        self.method != BUILT_IN && self.method.split('_').any(|word| MAKING.contains(&word))
    }

    pub fn parameter(&self, name: &str) -> Option<&Value> {
        self.params.as_ref()?.get(name)
    }

    /// Whether `live` has all that this says. A newer SPDK lists more parameters.
    pub fn is_met_by(&self, live: &Self) -> bool {
        self.method == live.method
            && (self.params.as_ref())
                .is_none_or(|ours| live.params.as_ref().is_some_and(|it| is_within(ours, it)))
    }

    /// The names of the parameters that are not the same in both.
    pub fn differing_parameters(&self, other: &Self) -> Vec<String> {
        let objects = [self, other].into_iter().filter_map(|it| it.params.as_ref()?.as_object());
        let mut names = Vec::from_iter(objects.flat_map(|object| object.keys().cloned()));
        names.retain(|name| self.parameter(name) != other.parameter(name));
        names.sort();
        names.dedup();
        names
    }

    /// SPDK's refusal of this call, without any parameter that it quotes, other than names.
    pub fn censor(&self, refusal: &RpcError) -> String {
        let (mut message, names) = (refusal.to_string(), self.names());
        for text in self.texts() {
            if text.len() >= SHORTEST_SECRET && !names.contains(text) {
                message = message.replace(text, "…");
            }
        }
        message.replace(char::is_control, " ")
    }

    /// The strings among the parameters, at any depth. They may be keys.
    pub fn texts(&self) -> Vec<&String> {
        let (mut values, mut texts) = (Vec::from_iter(&self.params), Vec::new());
        while let Some(value) = values.pop() {
            match value {
                Value::Object(members) => values.extend(members.values()),
                Value::Array(items) => values.extend(items),
                Value::String(text) => texts.push(text),
                _ => {}
            }
        }
        texts
    }

    fn names(&self) -> Vec<String> {
        let params = self.params.as_ref().and_then(|it| serde_json::value::to_raw_value(it).ok());
        Request::new(&self.method, params.as_deref()).map_or(Vec::new(), |it| it.object_names())
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.method.escape_debug())?;
        // Beside a name, a UUID says nothing new.
        let uuids = [self.parameter("uuid"), self.parameter("namespace").map(|it| &it["uuid"])];
        let mut names = self.names();
        names.retain(|name| !uuids.iter().flatten().any(|uuid| *uuid == name));
        let address = self.parameter("listen_address");
        let place = address.into_iter().flat_map(|it| [&it["traddr"], &it["trsvcid"]]);
        let kinds = ["trtype", "impl_name"].into_iter().filter_map(|name| self.parameter(name));
        let more = place.chain(kinds).filter_map(Value::as_str);
        let mut words = names.iter().map(String::as_str).chain(more);
        words.try_for_each(|word| write!(f, " {}", word.escape_debug()))
    }
}

fn is_within(part: &Value, whole: &Value) -> bool {
    match part {
        Value::Object(members) => (members.iter())
            .all(|(name, value)| whole.get(name).is_some_and(|it| is_within(value, it))),
        other => other == whole,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_is_in_neither_the_description_nor_the_refusal() {
        let params =
            json!({"name": "volume\n1", "key": "00112233", "more": [{"key2": "44556677"}]});
        let entry = Entry { method: "accel_crypto_key_create".into(), params: Some(params) };
        let refusal = RpcError { code: -22, message: "bad 00112233, 44556677 of volume\n1".into() };
        assert_eq!(entry.to_string(), r"accel_crypto_key_create volume\n1");
        assert_eq!(entry.censor(&refusal), "bad …, … of volume 1 (code -22)");
    }
}
