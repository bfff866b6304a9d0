//! Generates the table in docs/settings.md, and docs/settings.schema.json, from the declarations.

use serde_json::{Value, json};

use crate::base::generated::{DOCS, UPDATE, assert_current};
use crate::base::settings::{Form, Setting, schema};

fn row(setting: &Setting, commands: &[&str]) -> String {
    let code = |text: &str| format!("`{text}`");
    let name = match setting.form {
        Form::Secret => format!("`{}` (no flag)", setting.key()),
        _ => format!("`--{}`", setting.name),
    };
    let aliases = Vec::from_iter(setting.aliases.iter().map(|alias| code(alias))).join(", ");
    let default = setting.default.map(code).unwrap_or_default();
    format!("| {name} | {aliases} | {default} | {} | {} |\n", commands.join(", "), setting.help)
}

fn table() -> String {
    let commands = super::settings_by_command();
    let mut table =
        "| Setting | Also | Default | Commands | Meaning |\n|---|---|---|---|---|\n".to_owned();
    let mut seen = std::collections::HashSet::new();
    for setting in super::all_settings().into_iter().filter(|setting| seen.insert(setting.name)) {
        let users = commands
            .iter()
            .filter(|(_, settings)| settings.iter().any(|its| its.name == setting.name));
        table += &row(setting, &Vec::from_iter(users.map(|(command, _)| *command)));
    }
    table
}

fn page() -> String {
    std::fs::read_to_string(format!("{DOCS}/settings.md")).unwrap()
}

fn file_schema() -> Value {
    let mut root = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "The settings of spdk-agent",
    });
    let Value::Object(table) = schema::table(&super::all_settings()) else { unreachable!() };
    root.as_object_mut().unwrap().extend(table);
    root
}

fn check(file: &str) -> Result<(), String> {
    let file: Value = toml::from_str(file).unwrap();
    jsonschema::validate(&file_schema(), &file).map_err(|error| error.to_string())
}

#[test]
fn the_generated_settings_page_lists_every_setting_as_it_is_declared() {
    let page = page();
    let (text, _) = page.split_once("<!-- Generated").unwrap();
    assert_current("settings.md", &format!("{text}<!-- Generated: {UPDATE} -->\n{}", table()));
}

#[test]
fn the_generated_settings_schema_is_current() {
    assert_current("settings.schema.json", &format!("{:#}\n", file_schema()));
}

#[test]
fn the_shipped_file_the_examples_and_the_defaults_fit_the_schema() {
    let shipped = include_str!("../../../systemd/config.toml");
    let uncommented = shipped.replace("\n# ", "\n## ").replace("\n#", "\n");
    let page = page();
    let examples = page.split("```toml").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let files = Vec::from_iter(examples.chain([shipped, &uncommented]));
    assert!(files.len() > 2 && uncommented.contains("\n[[instances]]"));
    for file in files {
        assert_eq!(check(file), Ok(()), "{file}");
    }
    for (key, schema) in file_schema()["properties"].as_object().unwrap() {
        assert!(schema.get("default").is_none_or(|it| jsonschema::is_valid(schema, it)), "{key}");
    }
}

#[test]
fn bad_files_do_not_fit_the_schema() {
    for (file, cause) in [
        ("rpc_prot = 4422", "rpc_prot"),
        ("rpc_port = 65536", "maximum"),
        ("hold = 'maybe'", "boolean"),
        ("timeout = 0", "minimum"),
        ("log_format = 'xml'", "xml"),
        ("[instances]\nport = 1", "array"),
        ("[[instances]]\nport = 1", "socket"),
        ("[[instances]]\nport = 1\nsocket = '/s'\ntimeout = 1", "timeout"),
    ] {
        assert!(check(file).is_err_and(|error| error.contains(cause)), "{file}");
    }
}
