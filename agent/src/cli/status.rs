//! `spdk-agent status`

use anyhow::Context;
use spdk_client::Stage;

use super::output::{print, print_json, table};
use crate::api::ops::client::OpsClient;
use crate::api::ops::status::{InstanceStatus, Status};
use crate::base::settings::{Flags, Setting, Settings, Sources};
use crate::instances::UnreadableRecord;

const OPS_URL: Setting = Setting::value(
    "ops-url",
    "URL",
    "An agent's ops port; by default the one of --listen and --ops-port",
);
const CALLS_SHOWN: usize = 60;

#[derive(clap::Args)]
pub struct ShowStatus {
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Flags<StatusSettings>,
}

pub struct StatusSettings {
    ops: OpsClient,
}

impl Settings for StatusSettings {
    fn read(sources: &mut Sources) -> Self {
        let url = sources.optional(&OPS_URL);
        Self { ops: OpsClient::read(sources, url) }
    }
}

impl ShowStatus {
    pub async fn execute(self) -> anyhow::Result<()> {
        let ops = self.settings.resolve(&super::all_settings())?.ops;
        let (body, url) = (ops.status().await?, &ops.url);
        let not_status = || format!("{url} is not an agent's ops port");
        if self.json {
            return print_json(
                &serde_json::from_slice::<serde_json::Value>(&body).with_context(not_status)?,
            );
        }
        print(render(&serde_json::from_slice(&body).with_context(not_status)?))
    }
}

fn render(status: &Status) -> String {
    let instances = &status.instances;
    let summary = if instances.is_empty() {
        format!("spdk-agent {} has no instances.", status.version)
    } else {
        instance_table(instances)
    };
    let unreadable = unreadable_table(&status.unreadable_records);
    let vdo = super::vdo::render(status.vdo.as_deref().unwrap_or_default());
    let vdo = vdo.map(|table| format!("VDO stacks\n{table}"));
    let sections = [
        Some(summary),
        unreadable,
        vdo,
        persistence_table(instances),
        call_table(instances),
        failure_table(instances),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

fn unreadable_table(records: &[UnreadableRecord]) -> Option<String> {
    let rows = records.iter().map(|it| [it.path.display().to_string(), it.error.clone()]);
    let table = table(["RECORD", "PROBLEM"], rows);
    (!records.is_empty())
        .then(|| format!("Instances that are not served until their next start\n{table}"))
}

fn instance_table(instances: &[InstanceStatus]) -> String {
    let rows = instances.iter().map(|instance| {
        let link = &instance.link;
        let attempt =
            link.last_error.as_ref().map(|error| format!("attempt {}: {error}", link.attempts));
        [
            format!("{}{}", instance.port, if instance.has_sidecar { " (sidecar)" } else { "" }),
            instance.state.name().into(),
            link.state.clone(),
            or_dash(&instance.spdk_version),
            instance.socket.display().to_string(),
            or_dash(&instance.port_error.clone().or(attempt)),
        ]
    });
    table(["PORT", "STATE", "LINK", "VERSION", "SOCKET", "PROBLEM"], rows)
}

fn persistence_table(instances: &[InstanceStatus]) -> Option<String> {
    let rows = Vec::from_iter(instances.iter().filter_map(|instance| {
        let report = instance.persistence.as_ref()?;
        let (port, file) = (instance.port.to_string(), report.file.display().to_string());
        Some([port, report.state.name().into(), file, or_dash(&report.problem)])
    }));
    (!rows.is_empty()).then(|| {
        format!("Saved configurations\n{}", table(["PORT", "STATE", "FILE", "PROBLEM"], rows))
    })
}

fn call_table(instances: &[InstanceStatus]) -> Option<String> {
    let mut calls: Vec<_> =
        instances.iter().flat_map(|it| it.calls.iter().map(|call| (it.port, call))).collect();
    calls.sort_by(|(_, a), (_, b)| b.age_seconds.total_cmp(&a.age_seconds));
    let rows = calls.iter().take(CALLS_SHOWN).map(|(port, call)| {
        let stage = match call.stage {
            Stage::Waiting => "waiting",
            Stage::Sent => "sent",
            Stage::Shared => "shared",
            Stage::Abandoned => "abandoned",
        };
        [port.to_string(), call.method.clone(), stage.into(), format!("{:.3} s", call.age_seconds)]
    });
    let table = table(["PORT", "METHOD", "STAGE", "AGE"], rows);
    (!calls.is_empty()).then(|| format!("Calls in flight: {}, oldest first\n{table}", calls.len()))
}

fn failure_table(instances: &[InstanceStatus]) -> Option<String> {
    let mut failures: Vec<_> =
        instances.iter().flat_map(|it| it.failures.iter().map(|f| (it.port, f))).collect();
    failures.sort_by_key(|(_, failure)| &failure.time);
    let rows = failures.iter().map(|(port, failure)| {
        let (count, detail) = (failure.count.to_string(), failure.detail.clone());
        [
            failure.time.clone(),
            port.to_string(),
            or_dash(&failure.method),
            failure.reason.clone(),
            count,
            detail,
        ]
    });
    let table = table(["TIME", "PORT", "METHOD", "REASON", "COUNT", "DETAIL"], rows);
    (!failures.is_empty()).then(|| format!("Last failures\n{table}"))
}

fn or_dash(text: &Option<String>) -> String {
    text.clone().unwrap_or_else(|| "-".into())
}
