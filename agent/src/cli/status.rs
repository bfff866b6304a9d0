//! `spdk-agent status`

use anyhow::{Context, ensure};
use spdk_client::Stage;

use super::output::{print, print_json, table};
use crate::api::ops::client::OpsClient;
use crate::api::ops::status::{InstanceStatus, Status, Trouble};
use crate::base::settings::{Flags, Setting, Settings, Sources};
use crate::instances::{UnreadableRecord, rfc3339};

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
    /// Exit with 1 on any trouble
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    settings: Flags<StatusSettings>,
}

pub struct StatusSettings {
    pub(super) ops: OpsClient,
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
        let status = || serde_json::from_slice::<Status>(&body).with_context(not_status);
        if self.json {
            print_json(
                &serde_json::from_slice::<serde_json::Value>(&body).with_context(not_status)?,
            )?;
        } else {
            print(render(&status()?))?;
        }
        if self.check {
            let troubles = status()?.troubles.context("this agent is too old to be checked")?;
            let reasons = Vec::from_iter(troubles.iter().map(|it| it.reason.as_str())).join(", ");
            ensure!(troubles.is_empty(), "there is trouble: {reasons}");
        }
        Ok(())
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
        trouble_table(status.troubles.as_deref().unwrap_or_default()),
        end_table(instances),
        rotation_table(instances),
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
    section("Instances that are not served until their next start", ["RECORD", "PROBLEM"], rows)
}

fn instance_table(instances: &[InstanceStatus]) -> String {
    let rows = instances.iter().map(|instance| {
        let link = &instance.link;
        let no_pid = if link.last_error.is_some() { "-" } else { "unknown" };
        let attempt =
            link.last_error.as_ref().map(|error| format!("attempt {}: {error}", link.attempts));
        [
            format!("{}{}", instance.port, if instance.has_sidecar { " (sidecar)" } else { "" }),
            instance.state.name().into(),
            link.state.clone(),
            or_dash(&instance.since),
            instance.pid.map_or(no_pid.into(), |pid| pid.to_string()),
            or_dash(&instance.restarts.map(|count| count.to_string())),
            or_dash(&instance.spdk_version),
            instance.socket.display().to_string(),
            or_dash(&instance.port_error.clone().or(attempt)),
        ]
    });
    table(
        ["PORT", "STATE", "LINK", "SINCE", "PID", "RESTARTS", "VERSION", "SOCKET", "PROBLEM"],
        rows,
    )
}

fn trouble_table(troubles: &[Trouble]) -> Option<String> {
    let rows = troubles.iter().map(|trouble| {
        let port = or_dash(&trouble.port.map(|port| port.to_string()));
        [trouble.reason.clone(), port, as_text(&trouble.message)]
    });
    section("Trouble", ["REASON", "PORT", "DETAIL"], rows)
}

fn end_table(instances: &[InstanceStatus]) -> Option<String> {
    let rows = instances.iter().filter_map(|instance| {
        let end = instance.last_end.as_ref()?;
        let log =
            if end.is_log_gone { Some("only in a log collector") } else { end.log.as_deref() };
        let time = end.time.and_then(rfc3339).unwrap_or("unknown".into());
        Some([
            instance.port.to_string(),
            time,
            as_text(&end.to_string()),
            as_text(log.unwrap_or("unknown")),
        ])
    });
    section("Last ends", ["PORT", "TIME", "HOW", "LOG"], rows)
}

fn rotation_table(instances: &[InstanceStatus]) -> Option<String> {
    let rows = instances.iter().filter_map(|instance| {
        let unseen = if instance.has_sidecar { "unknown" } else { "not seen" };
        let time = instance.rotation.as_ref()?.previous_used_at.clone();
        Some([instance.port.to_string(), time.unwrap_or(unseen.into())])
    });
    section("Previous passwords that still work", ["PORT", "LAST USED"], rows)
}

fn persistence_table(instances: &[InstanceStatus]) -> Option<String> {
    let rows = instances.iter().filter_map(|instance| {
        let report = instance.persistence.as_ref()?;
        let (port, file) = (instance.port.to_string(), report.file.display().to_string());
        Some([port, report.state.name().into(), file, or_dash(&report.problem)])
    });
    section("Saved configurations", ["PORT", "STATE", "FILE", "PROBLEM"], rows)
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

/// `None` without rows.
fn section<const N: usize>(
    title: &str,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Option<String> {
    let rows = Vec::from_iter(rows);
    (!rows.is_empty()).then(|| format!("{title}\n{}", table(header, rows)))
}

/// Keeps the words of a drive or a runtime from steering the terminal.
pub(super) fn as_text(words: &str) -> String {
    words.replace(char::is_control, "?")
}

fn or_dash(text: &Option<String>) -> String {
    text.clone().unwrap_or_else(|| "-".into())
}
