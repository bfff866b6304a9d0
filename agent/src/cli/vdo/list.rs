//! `spdk-agent vdo list`

use indicatif::HumanBytes;
use serde_json::json;

use crate::base::folders::HostSettings;
use crate::cli::output::{print, print_json, table};
use crate::host::vdo::{Backing, Monitor, StackReport};

pub fn execute(settings: &HostSettings, json: bool) -> anyhow::Result<()> {
    let stacks = Monitor::new(settings.host.clone()).report()?;
    if json {
        return print_json(&json!({"stacks": stacks}));
    }
    print(render(&stacks).unwrap_or("There is no VDO stack.".into()))
}

pub fn render(stacks: &[StackReport]) -> Option<String> {
    let row = |stack: &StackReport| {
        let [mode, used, size, saving, features] = match &stack.statistics {
            Some(it) => [
                it.mode.clone(),
                format!("{} ({:.0}%)", HumanBytes(it.physical_used_bytes), 100.0 * it.fullness()),
                HumanBytes(it.physical_size_bytes).to_string(),
                it.saving.map_or("-".into(), |saving| format!("{:.0}%", 100.0 * saving)),
                match (it.compression, it.deduplication) {
                    (true, true) => "compression, deduplication",
                    (true, false) => "compression",
                    (false, true) => "deduplication",
                    (false, false) => "-",
                }
                .into(),
            ],
            None => ["unknown", "-", "-", "-", "-"].map(String::from),
        };
        let problem = match stack.backing {
            Backing::Present => stack.error.clone().unwrap_or("-".into()),
            Backing::Gone => "orphaned: its device is gone".into(),
            other => format!("its device is {}", other.name()),
        };
        let device = stack.device.clone().unwrap_or("-".into());
        [stack.volume.to_string(), device, mode, used, size, saving, features, problem]
    };
    let header = ["VOLUME", "DEVICE", "MODE", "USED", "SIZE", "SAVING", "BY", "PROBLEM"];
    (!stacks.is_empty()).then(|| table(header, stacks.iter().map(row)))
}
