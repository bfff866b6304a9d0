//! What a drive says of itself: the NVMe health log, whoever has fetched it.

use serde::{Deserialize, Serialize};
use spdk_client::api::ControllerHealth;

use crate::host::drives::HealthLog;

/// The bits of the critical warning, from the lowest.
const WARNINGS: [&str; 6] = [
    "spare below its threshold",
    "temperature out of range",
    "reliability degraded",
    "read-only",
    "backup of volatile memory failed",
    "persistent memory read-only",
];
/// The spare is low when it is nearer to its threshold than this. The alert has the same margin.
const SPARE_MARGIN: u8 = 10;
const BYTES_PER_DATA_UNIT: f64 = 512_000.0;
const ZERO_CELSIUS: i32 = 273;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Kernel,
    Spdk,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub serial: String,
    pub source: Source,
    pub critical_warning: u8,
    /// Of its rated endurance. It can pass 100.
    pub wear_percent: u8,
    pub spare: Option<Spare>,
    pub temperature_celsius: Option<i32>,
    pub media_errors: u128,
    pub unsafe_shutdowns: u128,
    pub data_units_written: u128,
    pub power_on_hours: u128,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spare {
    pub percent: u8,
    pub threshold_percent: u8,
}

impl Spare {
    /// A drive that keeps no such count, such as a virtual one, has 0 for both.
    fn new(percent: u8, threshold_percent: u8) -> Option<Self> {
        (percent > 0 || threshold_percent > 0).then_some(Self { percent, threshold_percent })
    }

    fn is_low(&self) -> bool {
        self.percent < self.threshold_percent.saturating_add(SPARE_MARGIN).min(100)
    }
}

/// A drive without a sensor has 0 K.
fn celsius(kelvin: u16) -> Option<i32> {
    (kelvin > 0).then(|| i32::from(kelvin) - ZERO_CELSIUS)
}

impl Reading {
    pub(super) fn of_log(serial: String, log: &HealthLog) -> Self {
        let counter = |at: usize| u128::from_le_bytes(std::array::from_fn(|byte| log[at + byte]));
        Self {
            serial,
            source: Source::Kernel,
            critical_warning: log[0],
            temperature_celsius: celsius(u16::from_le_bytes([log[1], log[2]])),
            spare: Spare::new(log[3], log[4]),
            wear_percent: log[5],
            data_units_written: counter(48),
            power_on_hours: counter(128),
            unsafe_shutdowns: counter(144),
            media_errors: counter(160),
        }
    }

    pub(super) fn of_spdk(health: ControllerHealth) -> Self {
        Self {
            source: Source::Spdk,
            critical_warning: health.critical_warning,
            temperature_celsius: celsius(health.kelvin()),
            spare: Spare::new(
                health.available_spare_percentage,
                health.available_spare_threshold_percentage,
            ),
            wear_percent: health.percentage_used,
            data_units_written: health.data_units_written,
            power_on_hours: health.power_on_hours,
            unsafe_shutdowns: health.unsafe_shutdowns,
            media_errors: health.media_errors,
            serial: health.serial_number,
        }
    }

    pub fn written_bytes(&self) -> f64 {
        self.data_units_written as f64 * BYTES_PER_DATA_UNIT
    }

    /// Why the drive should be replaced. The words have no figures, so that they seldom change.
    pub fn faults(&self) -> Vec<String> {
        let bits = (0..8).filter(|bit| self.critical_warning & (1 << bit) != 0);
        let name =
            |bit: usize| WARNINGS.get(bit).map_or(format!("bit {bit}"), |&name| name.to_owned());
        let mut faults = Vec::from_iter(bits.map(|bit| format!("critical warning: {}", name(bit))));
        faults.extend(self.spare.filter(Spare::is_low).map(|_| "its spare is low".into()));
        faults.extend((self.wear_percent >= 100).then(|| "its endurance is used up".into()));
        faults
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_and_spdks_account_of_it_give_one_reading() {
        let mut log = [0; _];
        log[..6].copy_from_slice(&[0x84, 0x0c, 0x01, 19, 10, 103]);
        // The counters in their order: the nth is n times 2^64, plus n.
        for n in 1..=10 {
            (log[16 + 16 * n], log[24 + 16 * n]) = (n as u8, n as u8);
        }
        let reading = Reading::of_log("S0".into(), &log);
        assert_eq!((reading.temperature_celsius, reading.media_errors), (Some(-5), (9 << 64) + 9));
        assert_eq!(
            reading.faults().join("; "),
            "critical warning: reliability degraded; critical warning: bit 7; \
             its spare is low; its endurance is used up"
        );

        let result = include_str!("../../../tests/fixtures/drives/spdk-health.json");
        let of_spdk = Reading::of_spdk(serde_json::from_str(result).unwrap());
        assert_eq!(of_spdk, Reading { source: Source::Spdk, ..reading });
    }

    #[test]
    fn a_figure_that_a_drive_does_not_keep_is_no_fault() {
        let blank = Reading::of_log("S0".into(), &[0; _]);
        assert_eq!((blank.spare, blank.temperature_celsius, blank.faults().len()), (None, None, 0));
        let is_low = |(percent, threshold)| Spare::new(percent, threshold).unwrap().is_low();
        let spares = [(20, 10), (100, 99), (19, 10), (0, 10), (9, 0)];
        assert_eq!(spares.map(is_low), [false, false, true, true, true]);
    }
}
