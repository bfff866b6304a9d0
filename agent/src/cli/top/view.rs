//! The report as lines of plain text, fitted to a window if there is one.

use indicatif::{BinaryBytes, HumanCount};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::rates::{BdevRates, Rates};
use super::sampler::Calls;

const UNKNOWN: &str = "-";
const HEADINGS: [&str; 5] = ["IOPS", "READ/s", "WRITE/s", "READ LAT", "WRITE LAT"];
const COLUMN_WIDTH: usize = 12;
const MIN_NAME_WIDTH: usize = 8;
/// In a report for a file, a longer name pushes only its own row out of line.
const MAX_NAME_WIDTH: usize = 60;
const LABEL_WIDTH: usize = 10;
const REACTOR_WIDTH: usize = 11;
/// The reactors and the calls may each take one line in this many.
const LINES_PER_SIDE_LINE: usize = 6;

#[derive(Clone, Copy)]
pub struct Window {
    pub width: usize,
    pub height: usize,
}

/// In place of the `rates` there may be the reason why there are none.
pub fn lines(
    title: &str,
    rates: &Result<Rates, String>,
    calls: &Calls,
    window: Option<Window>,
) -> Vec<String> {
    let (width, height) = window.map_or((80, usize::MAX), |it| (it.width, it.height));
    let side_lines = height / LINES_PER_SIDE_LINE;
    let mut lines = vec![title.to_owned()];
    if let Ok(rates) = rates {
        lines[0] += &format!("  bdevs: {}", HumanCount(rates.bdevs.len() as u64));
        lines.extend(section("Reactors", reactors(rates, width), side_lines));
    }
    lines.extend(section("Calls", in_flight(calls), side_lines));
    lines.extend((side_lines > 0).then(String::new));
    match rates {
        Ok(rates) => {
            let rows = rates.bdevs.len().min(height.saturating_sub(lines.len() + 1));
            lines.extend(table(&rates.bdevs[..rows], window));
        }
        Err(cause) => lines.extend(wrap(&printable(cause), width)),
    }
    let fit = |line: &String| clip(&printable(line), window.map_or(usize::MAX, |it| it.width));
    lines.iter().take(height).map(fit).collect()
}

/// At most `room` of the `lines`, with `label` beside the first.
fn section(label: &str, mut lines: Vec<String>, room: usize) -> Vec<String> {
    let is_cut = lines.len() > room;
    lines.truncate(room);
    if let Some(last) = lines.last_mut().filter(|_| is_cut) {
        *last += " …";
    }
    let labels = [label].into_iter().chain(std::iter::repeat(""));
    labels.zip(lines).map(|(label, line)| format!("{label:LABEL_WIDTH$}{line}")).collect()
}

fn reactors(rates: &Rates, width: usize) -> Vec<String> {
    if rates.reactors.is_empty() {
        return vec!["unknown".into()];
    }
    let cells = Vec::from_iter(rates.reactors.iter().map(|reactor| {
        let busy = figure(reactor.busy, |busy| format!("{:.0}%", busy * 100.0));
        format!("{:REACTOR_WIDTH$}", format!("{}: {busy}", reactor.core))
    }));
    let per_line = (width.saturating_sub(LABEL_WIDTH) / REACTOR_WIDTH).max(1);
    cells.chunks(per_line).map(|cells| cells.concat().trim_end().to_owned()).collect()
}

fn in_flight(calls: &Calls) -> Vec<String> {
    let calls = match calls {
        Ok(calls) => calls,
        Err(cause) => return vec![format!("unknown: {cause}")],
    };
    let each = calls
        .iter()
        .map(|call| format!("{} ({}, {:.1} s)", call.method, call.stage, call.age_seconds));
    [format!("{} in flight", calls.len())].into_iter().chain(each).collect()
}

/// A narrow window loses columns from the right, and the ends of long names.
fn table(bdevs: &[BdevRates], window: Option<Window>) -> Vec<String> {
    let names = bdevs.iter().map(|bdev| printable(bdev.alias.as_ref().unwrap_or(&bdev.name)));
    let mut rows = vec![("BDEV".to_owned(), HEADINGS.map(String::from))];
    rows.extend(names.zip(bdevs.iter().map(figures)));

    let room = window.map_or(usize::MAX, |window| window.width);
    let columns = (room.saturating_sub(MIN_NAME_WIDTH) / COLUMN_WIDTH).clamp(1, HEADINGS.len());
    let longest = room.saturating_sub(columns * COLUMN_WIDTH).max(MIN_NAME_WIDTH);
    let widest = rows.iter().map(|(name, _)| name.width()).max().unwrap_or_default();
    let name_width = widest.min(window.map_or(MAX_NAME_WIDTH, |_| longest));
    let row = |(name, cells): &(String, [String; 5])| {
        let name = clip(name, longest);
        let padding = " ".repeat(name_width.saturating_sub(name.width()));
        let cells = cells[..columns].iter().map(|cell| format!(" {cell:>0$}", COLUMN_WIDTH - 1));
        name + &padding + &String::from_iter(cells)
    };
    rows.iter().map(row).collect()
}

fn figures(bdev: &BdevRates) -> [String; 5] {
    let bytes = |rate: f64| BinaryBytes(rate.round() as u64).to_string();
    let latency = |seconds: f64| match seconds {
        ..0.001 => format!("{:.1} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.1} s"),
    };
    [
        figure(bdev.iops, |iops| HumanCount(iops.round() as u64).to_string()),
        figure(bdev.read.bytes_per_second, bytes),
        figure(bdev.write.bytes_per_second, bytes),
        figure(bdev.read.latency_seconds, latency),
        figure(bdev.write.latency_seconds, latency),
    ]
}

fn figure(value: Option<f64>, show: impl Fn(f64) -> String) -> String {
    value.map_or(UNKNOWN.into(), show)
}

/// Escapes what a terminal would act on, or not show.
fn printable(text: &str) -> String {
    let show = |letter: char| match letter {
        '"' | '\'' | '\\' => letter.to_string(),
        _ => letter.escape_debug().to_string(),
    };
    text.chars().map(show).collect()
}

/// The longest start of `text` that fits `width` cells, and the rest.
fn split(text: &str, width: usize) -> (&str, &str) {
    let mut used = 0;
    let is_past_the_edge = |letter: char| {
        used += letter.width().unwrap_or_default();
        used > width
    };
    text.split_at(text.find(is_past_the_edge).unwrap_or(text.len()))
}

fn clip(text: &str, width: usize) -> String {
    match split(text, width) {
        (all, "") => all.into(),
        _ => format!("{}…", split(text, width.saturating_sub(1)).0),
    }
}

fn wrap(mut text: &str, width: usize) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || {
        let line;
        (line, text) = split(text, width);
        (!line.is_empty()).then(|| line.into())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cli::top::rates::ReactorLoad;

    #[test]
    fn every_window_is_kept_to_and_shows_no_control_character() {
        let names = ["\u{1b}[2J\n\u{9b}\u{202e}".into(), "卷".repeat(90), "a".repeat(300)];
        let bdevs = Vec::from_iter(names.iter().cycle().take(60).map(|name| json!({"name": name})));
        let sample = json!({"tick_rate": 1, "ticks": 1, "bdevs": bdevs});
        let mut rates = Rates::between(None, &serde_json::from_value(sample).unwrap());
        rates.reactors.extend((0..128).map(|core| ReactorLoad { core, busy: Some(1.0) }));
        for rates in [Ok(rates), Err(names.concat())] {
            for (width, height) in [(1, 1), (2, 3), (9, 2), (21, 6), (80, 24), (400, 50)] {
                let window = Some(Window { width, height });
                let lines = lines("\r", &rates, &Err(names.concat()), window);
                assert!(lines.len() == height || rates.is_err() && lines.len() < height);
                for line in lines {
                    assert!(line.width() <= width, "{width}: {line}");
                    assert!(!line.contains(|it: char| it.is_control() || it == '\u{202e}'));
                }
            }
        }
    }
}
