//! Sets keys in a kubelet's config file, and keeps every other byte of it.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use serde_saphyr::DuplicateKeyPolicy;

use super::policy::Wish;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// The settings in a file of YAML or JSON.
pub fn parse(text: &str) -> Result<Map<String, Value>, String> {
    let text = text.trim_start_matches(BYTE_ORDER_MARK);
    // As the kubelet has it, with a warning.
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    let settings: Result<Option<_>, _> =
        serde_json::from_str(text).or_else(|_| serde_saphyr::from_str_with_options(text, options));
    // The parser goes on to quote the file.
    let first_line = |error: String| error.lines().next().unwrap_or_default().to_owned();
    settings.map(Option::unwrap_or_default).map_err(|error| first_line(error.to_string()))
}

/// `None` unless the result reads as `text` does, but for `wishes`.
pub fn set(text: &str, wishes: &[Wish]) -> Option<String> {
    let mut expected = parse(text).ok()?;
    let mut body = text.trim_start_matches(BYTE_ORDER_MARK).to_owned();
    let mark = &text[..text.len() - body.len()];
    for wish in wishes {
        let (place, new) = in_json(&body, wish).unwrap_or_else(|| in_yaml(&body, wish));
        body.replace_range(place, &new);
        expected.insert(wish.key.into(), json!(wish.value));
    }
    (parse(&body).ok()? == expected).then(|| format!("{mark}{body}"))
}

/// What to put where. `None` unless `text` is a JSON object with members.
fn in_json(text: &str, wish: &Wish) -> Option<(Range<usize>, String)> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    let place = |value: &&RawValue| {
        let start = value.get().as_ptr().addr() - text.as_ptr().addr();
        start..start + value.get().len()
    };
    if let Some(value) = members.get(wish.key) {
        return Some((place(value), json!(wish.value).to_string()));
    }
    let end = members.values().map(|value| place(value).end).max()?;
    let before_first_key = &text[text.find('{')? + 1..text.find('"')?];
    Some((end..end, format!(",{before_first_key}\"{}\": {}", wish.key, json!(wish.value))))
}

fn in_yaml(text: &str, wish: &Wish) -> (Range<usize>, String) {
    let mut lines = Vec::new();
    let (mut start, mut end_of_document) = (0, text.len());
    for whole in text.split_inclusive('\n') {
        let line = without_comment(whole);
        let is_border = line == "---" || line == "...";
        if is_border && !lines.is_empty() {
            end_of_document = start;
            break;
        }
        if !is_border && !line.trim().is_empty() && !line.starts_with('%') {
            lines.push((start, line));
        }
        start += whole.len();
    }
    let depth = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let top = lines.first().map_or(0, |(_, line)| depth(line));
    for (index, (start, line)) in lines.iter().enumerate().rev() {
        let Some((key, value)) = line.split_once(':') else { continue };
        if depth(line) == top && key.trim().trim_matches(['"', '\'']) == wish.key {
            let further = lines[index + 1..].iter().take_while(|(_, line)| depth(line) > top);
            let (last_start, last) = further.last().unwrap_or(&lines[index]);
            let place = start + line.len() - value.len()..last_start + last.len();
            return (place, format!(" {}", wish.yaml()));
        }
    }
    let (newline, line) = (if text.contains("\r\n") { "\r\n" } else { "\n" }, " ".repeat(top));
    let new = match text[..end_of_document].ends_with('\n') {
        true => format!("{line}{wish}{newline}"),
        false => format!("{newline}{line}{wish}"),
    };
    (end_of_document..end_of_document, new)
}

/// It also cuts a quoted `#` off, which none of our values has.
fn without_comment(line: &str) -> &str {
    let mut hashes = line.match_indices('#').map(|(at, _)| &line[..at]);
    hashes.find(|head| head.is_empty() || head.ends_with([' ', '\t'])).unwrap_or(line).trim_end()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(text: &str) -> Option<String> {
        let wish = |key, value: &str| Wish { key, flag: "", value: value.into() };
        set(text, &[wish("cpuManagerPolicy", "static"), wish("reservedSystemCPUs", "0")])
    }

    #[test]
    fn all_else_in_the_file_stays() {
        for (before, after) in [
            ("a: 1\n", "a: 1\nP: static\nR: \"0\"\n"),
            ("P: a\nR: 1\nP: b\n", "P: a\nR: \"0\"\nP: static\n"),
            ("a: 1", "a: 1\nP: static\nR: \"0\""),
            ("# é\r\nP: none\r\n", "# é\r\nP: static\r\nR: \"0\"\r\n"),
            ("\u{feff}P: 'none'  # why\nR: 3\n", "\u{feff}P: static  # why\nR: \"0\"\n"),
            ("\"P\" :\n  none\n# next\nR:\nb: 2\n", "\"P\" : static\n# next\nR: \"0\"\nb: 2\n"),
            (
                "#P: x\na:\n  P: x\nPOptions: {}\n",
                "#P: x\na:\n  P: x\nPOptions: {}\nP: static\nR: \"0\"\n",
            ),
            ("---\n  a:\n  - 1\n...\n", "---\n  a:\n  - 1\n  P: static\n  R: \"0\"\n...\n"),
            ("a: |\n  P: x\nR: >-\n  4\n", "a: |\n  P: x\nR: \"0\"\nP: static\n"),
            (r#"{"P":"none","a":{"R":1}}"#, r#"{"P":"static","a":{"R":1},"R": "0"}"#),
            ("{\r\n\t\"R\": 1\r\n}\r\n", "{\r\n\t\"R\": \"0\",\r\n\t\"P\": \"static\"\r\n}\r\n"),
        ] {
            let spelled =
                |it: &str| it.replace('P', "cpuManagerPolicy").replace('R', "reservedSystemCPUs");
            assert_eq!(edited(&spelled(before)), Some(spelled(after)), "{before:?}");
        }
    }

    #[test]
    fn what_would_read_otherwise_is_not_edited() {
        for text in [
            "{a: 1}\n",
            "- a\n",
            "a: [\n",
            "a: 1\n---\nb: 2\n",
            "cpuManagerPolicy: &p none\nother: *p\n",
        ] {
            assert_eq!(edited(text), None, "{text:?}");
        }
    }
}
