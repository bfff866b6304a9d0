//! A size as people type it.

/// The bytes of a size such as `500G`, `1.5 TB` or `64GiB`.
pub fn size(text: &str) -> Result<u64, String> {
    // The crate skips separators between digits, and would read "1 5G" as 15G.
    let is_one_number =
        text.split([' ', '_']).filter(|it| it.contains(char::is_numeric)).count() == 1;
    let bytes = parse_size::parse_size(text.trim()).ok().filter(|_| is_one_number);
    bytes.ok_or_else(|| "expected a size such as 500G, 1.5 TB or 64GiB".into())
}
