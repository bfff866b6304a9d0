//! Runs LVM's commands, each on one device: two paths, or a clone and its source, show one PV twice.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use probes::Host;
use serde::Deserialize;

use crate::base::program;

pub const TIMEOUT: Duration = Duration::from_secs(120);
/// The first to know `dm-vdo`, and the first to have `--devices`.
const FOR_DM_VDO: [u32; 3] = [2, 3, 24];
const FOR_KVDO: [u32; 3] = [2, 3, 12];

/// A line of a report, by the names of its fields.
#[derive(Debug, Deserialize)]
pub struct Row(HashMap<String, String>);

impl Row {
    pub fn text(&self, field: &str) -> &str {
        self.0.get(field).map_or("", |text| text.trim())
    }

    pub fn number(&self, field: &str) -> anyhow::Result<u64> {
        self.text(field).parse().with_context(|| format!("LVM reports no {field}"))
    }

    pub fn tags(&self, field: &str) -> Vec<String> {
        self.text(field).split(',').filter(|tag| !tag.is_empty()).map(String::from).collect()
    }
}

pub struct Lvm<'a> {
    /// Such as `/dev/nvme1n1`.
    pub device: String,
    /// Each command inherits it, so that one that outlives us still keeps the next run waiting.
    pub lock: &'a File,
    pub timeout: Duration,
}

impl Lvm<'_> {
    pub fn run(&self, name: &str, arguments: &[&str]) -> anyhow::Result<String> {
        let mut lvm = command(&[&[name, "--devices", &self.device], arguments].concat());
        lvm.stdin(self.lock.try_clone()?);
        program::finish(&mut lvm, self.timeout)
            .with_context(|| format!("{name} on {}", self.device))
    }

    /// The rows of `pvs` or `lvs`, with sizes in bytes.
    pub fn report(&self, name: &str, fields: &str, subject: &str) -> anyhow::Result<Vec<Row>> {
        #[derive(Deserialize)]
        struct Output {
            report: Vec<HashMap<String, Vec<Row>>>,
        }
        let format = ["--reportformat", "json", "--units", "b", "--nosuffix", "--binary"];
        let output = self.run(name, &[&format[..], &["-o", fields, subject]].concat())?;
        let Output { report } = serde_json::from_str(&output)
            .with_context(|| format!("unexpected output of {name}"))?;
        Ok(report.into_iter().flat_map(HashMap::into_values).flatten().collect())
    }

    pub fn physical_volume(&self, fields: &str) -> anyhow::Result<Row> {
        self.report("pvs", fields, &self.device)?.pop().context("LVM does not show the device")
    }
}

fn command(arguments: &[&str]) -> Command {
    let mut lvm = program::command("lvm");
    lvm.args(arguments).env("LC_ALL", "C").env("LVM_SUPPRESS_FD_WARNINGS", "1");
    // It would wait for ever for udevd to make the nodes.
    if !Path::new("/run/udev/control").exists() {
        lvm.env("DM_DISABLE_UDEV", "1");
    }
    lvm
}

/// For the commands that concern no single device.
pub fn run(arguments: &[&str]) -> anyhow::Result<String> {
    program::finish(&mut command(arguments), TIMEOUT)
}

/// Returns LVM's version, or names the package that is missing or too old.
pub fn check_tools(host: &Host, to_create: bool) -> anyhow::Result<String> {
    ensure!(host.root() == Path::new("/"), "LVM has to run on the host, without --host-root");
    let is_kvdo = host.exists("/sys/module/kvdo")?;
    let oldest = if is_kvdo { FOR_KVDO } else { FOR_DM_VDO };
    let [major, minor, patch] = oldest;
    let advice = format!("install the package lvm2, version {major}.{minor:02}.{patch} or later");
    let output = run(&["version"]).context(advice.clone())?;
    let version = output.split_whitespace().nth(2).and_then(|it| it.split('(').next());
    let version = version.unwrap_or_default();
    ensure!(is_at_least(version, &oldest), "LVM {version} is too old: {advice}");
    if to_create {
        let setting = run(&["lvmconfig", "--typeconfig", "full", "global/vdo_format_executable"])?;
        let path = setting.split('"').nth(1).unwrap_or("vdoformat");
        let advice = "install the package vdo, version 8.2 or later";
        ensure!(Path::new(path).is_file(), "{path} is missing: {advice}");
        let output = program::finish(Command::new(path).arg("--version"), TIMEOUT)?;
        let own = output.split_whitespace().last().unwrap_or_default();
        ensure!(is_kvdo || is_at_least(own, &[8, 2]), "vdoformat {own} is too old: {advice}");
    }
    Ok(version.to_owned())
}

fn is_at_least(version: &str, oldest: &[u32]) -> bool {
    version.split('.').map_while(|number| number.parse::<u32>().ok()).ge(oldest.iter().copied())
}
