//! Drive health for Prometheus. No label tells the source, so a series outlasts a change of driver.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter;

use super::{DriveHealth, Monitor, Reading, State};
use crate::base::metrics::{Labels, Scrape, Source};

/// A metric's name after `spdk_agent_drive_`, its help, and its value.
type Figure = (&'static str, &'static str, fn(&Reading) -> Option<f64>);

const GAUGES: [Figure; 5] = [
    ("critical_warning", "The bits of a drive's critical warning.", |it| {
        Some(it.critical_warning.into())
    }),
    ("wear_ratio", "The used part of a drive's endurance.", |it| Some(ratio(it.wear_percent))),
    ("spare_ratio", "What is left of a drive's spare.", |it| Some(ratio(it.spare?.percent))),
    ("spare_threshold_ratio", "The spare below which a drive warns.", |it| {
        Some(ratio(it.spare?.threshold_percent))
    }),
    ("temperature_celsius", "A drive's temperature.", |it| it.temperature_celsius.map(f64::from)),
];
const COUNTERS: [Figure; 4] = [
    ("media_errors", "A drive's unrecovered errors.", |it| Some(it.media_errors as f64)),
    ("unsafe_shutdowns", "A drive's sudden power losses.", |it| Some(it.unsafe_shutdowns as f64)),
    ("written_bytes", "What hosts have written to a drive.", |it| Some(it.written_bytes())),
    ("power_on_seconds", "A drive's time under power.", |it| {
        Some(it.power_on_hours as f64 * 3600.0)
    }),
];

fn ratio(percent: u8) -> f64 {
    f64::from(percent) / 100.0
}

fn labels(drive: &DriveHealth) -> Labels {
    vec![
        ("serial", drive.serial.clone()),
        ("slot", drive.slot.map_or("none".into(), |slot| slot.to_string())),
        ("physical_slot", drive.physical_slot.clone().unwrap_or("unknown".into())),
    ]
}

impl Source for Monitor {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        let drives = self.drives().unwrap_or_default();
        let states = drives.iter().flat_map(|drive| {
            State::ALL.map(|state| {
                let labels = [labels(drive), vec![("state", state.name().into())]].concat();
                (labels, f64::from(state == drive.state))
            })
        });
        scrape.gauges("spdk_agent_drive_health", "1 for the state of a drive's health.", states)?;
        scrape.gauges(
            "spdk_agent_drive_reading_timestamp_seconds",
            "When a drive's health was last read.",
            drives.iter().filter_map(|drive| Some((labels(drive), drive.read_at? as f64))),
        )?;
        // Old good news would pass for health. Old bad news stays, so that its alert does.
        let series = |value: fn(&Reading) -> Option<f64>| {
            let shown = drives.iter().filter(|drive| drive.state != State::Stale);
            shown.filter_map(move |drive| Some((labels(drive), value(drive.reading.as_ref()?)?)))
        };
        for (name, help, value) in GAUGES {
            scrape.gauges(&format!("spdk_agent_drive_{name}"), help, series(value))?;
        }
        for (name, help, value) in COUNTERS {
            let series = series(value).map(|(labels, value)| (labels, ConstCounter::new(value)));
            scrape.family(&format!("spdk_agent_drive_{name}"), help, series)?;
        }
        Ok(())
    }
}
