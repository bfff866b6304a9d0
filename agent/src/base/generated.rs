//! Keeps the generated files equal to what the code says.

pub const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");
pub const UPDATE: &str = "UPDATE_DOCS=1 cargo test --workspace --bins generated";

/// Fails unless the file `name`, seen from docs/, holds `current`. With `UPDATE_DOCS` set, it writes the file instead.
pub fn assert_current(name: &str, current: &str) {
    let path = format!("{DOCS}/{name}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, current).unwrap();
    } else {
        let committed = std::fs::read_to_string(path).unwrap();
        assert!(committed == current, "docs/{name} is out of date: run {UPDATE}");
    }
}
