//! Holds the table in docs/settings.md to the declarations.

use super::{Form, Setting};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
const MARKER: &str = "<!-- Generated: UPDATE_DOCS=1 cargo test --workspace settings_page -->\n";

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
    let commands = crate::cli::settings_by_command();
    let mut table =
        "| Setting | Also | Default | Commands | Meaning |\n|---|---|---|---|---|\n".to_owned();
    let mut seen = std::collections::HashSet::new();
    for setting in
        crate::cli::all_settings().into_iter().filter(|setting| seen.insert(setting.name))
    {
        let users = commands
            .iter()
            .filter(|(_, settings)| settings.iter().any(|its| its.name == setting.name));
        table += &row(setting, &Vec::from_iter(users.map(|(command, _)| *command)));
    }
    table
}

#[test]
fn the_settings_page_lists_every_setting_as_it_is_declared() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let current = format!("{}{MARKER}{}", page.split_once(MARKER).unwrap().0, table());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "docs/settings.md is out of date: {MARKER}");
    }
}
