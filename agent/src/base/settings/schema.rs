//! The JSON Schema of the TOML file.
//!
//! A declaration has no type: that comes from the code that reads it, so each reading notes it here.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::{Form, Setting, Settings, Sources};

thread_local! {
    /// By name and help, since an entry's key may have the name of another setting.
    static TYPES: RefCell<HashMap<[&'static str; 2], Value>> = RefCell::default();
}

pub(super) fn note_type(setting: &Setting, schema: Value) {
    TYPES.with_borrow_mut(|types| types.insert([setting.name, setting.help], schema));
}

pub(super) fn note_entries<T: Settings>(setting: &Setting) {
    let mut sources = Sources::rehearsal();
    T::read(&mut sources);
    let mut entry = table(&T::declared());
    entry["required"] = sources.required.into();
    note_type(setting, json!({"type": "array", "items": entry}));
}

/// The schema of a table of `settings`, which [`Settings::declared`] has listed on this thread.
pub fn table(settings: &[&Setting]) -> Value {
    let properties = Map::from_iter(settings.iter().map(|it| (it.key(), property(it))));
    json!({"type": "object", "additionalProperties": false, "properties": properties})
}

fn property(setting: &Setting) -> Value {
    let noted = TYPES.with_borrow(|types| types.get(&[setting.name, setting.help]).cloned());
    let mut schema = noted.unwrap_or_else(|| panic!("{} is never read as a type", setting.name));
    // Most types have no schema of their own, and then what the help calls the value says enough.
    if schema == json!({"type": "string"}) {
        schema["type"] = match setting.form {
            Form::Switch => json!("boolean"),
            Form::Value("N" | "PERCENT") => json!("integer"),
            Form::Value("SIZE" | "TIME") => json!(["string", "number"]),
            Form::Value("LIST") => json!(["string", "array", "integer"]),
            _ => json!("string"),
        };
    }
    // Words are declared in lowercase. Where even the default has capitals, allow any case.
    if let (Some(words), Some(default)) = (schema["enum"].as_array(), setting.default)
        && default.contains(char::is_uppercase)
    {
        let any_case = |letter: char| format!("[{letter}{}]", letter.to_uppercase());
        let spellings = words.iter().map(|it| it.as_str().unwrap().chars().map(any_case).collect());
        let pattern = format!("^({})$", Vec::<String>::from_iter(spellings).join("|"));
        schema = json!({"type": "string", "pattern": pattern});
    }
    schema["description"] = setting.help.into();
    if let Some(text) = setting.default {
        let typed = text.parse().ok().filter(|value| jsonschema::is_valid(&schema, value));
        schema["default"] = typed.unwrap_or_else(|| text.into());
    }
    schema
}
