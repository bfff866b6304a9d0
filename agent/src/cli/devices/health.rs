//! The drives' health, as `spdk-agent devices` prints it.

use std::time::{Duration, SystemTime};

use super::report::cell;
use crate::cli::output::table;
use crate::drive_health::DriveHealth;

pub fn render(drives: &[DriveHealth]) -> Option<String> {
    let header = [
        "SERIAL",
        "SLOT",
        "PHYSICAL",
        "HEALTH",
        "WEAR",
        "SPARE",
        "TEMP",
        "MEDIA ERRORS",
        "UNSAFE STOPS",
        "WRITTEN",
        "HOURS ON",
        "READ",
    ];
    let rows = drives.iter().map(|drive| {
        let reading = drive.reading.as_ref();
        [
            cell(Some(&drive.serial)),
            cell(drive.slot),
            cell(drive.physical_slot.as_ref()),
            drive.state.name().into(),
            cell(reading.map(|it| format!("{}%", it.wear_percent))),
            cell(reading.and_then(|it| Some(format!("{}%", it.spare?.percent)))),
            cell(reading.and_then(|it| Some(format!("{} C", it.temperature_celsius?)))),
            cell(reading.map(|it| it.media_errors)),
            cell(reading.map(|it| it.unsafe_shutdowns)),
            cell(reading.map(|it| format!("{:.1} TB", it.written_bytes() / 1e12))),
            cell(reading.map(|it| it.power_on_hours)),
            cell(drive.read_at.and_then(ago)),
        ]
    });
    let problems = drives.iter().filter_map(|drive| Some(format!("\n{}", drive.problem()?)));
    (!drives.is_empty()).then(|| table(header, rows) + &String::from_iter(problems))
}

fn ago(time: u64) -> Option<String> {
    let age = SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs().checked_sub(time)?;
    Some(format!("{} ago", humantime::format_duration(Duration::from_secs(age))))
}
