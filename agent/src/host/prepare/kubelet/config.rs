//! The settings that a kubelet has: its flags, over its drop-in files, over its config file.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use probes::kubelet::Kubelet;
use probes::{Host, Unreadable};
use serde_json::{Map, Value, json};

use super::edit;
use super::policy::Wish;

const ROOT_DIR: &str = "/var/lib/kubelet";
const K3S_DROP_INS: &str = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d";
const HEALTH_PORT: u16 = 10248;
const DEEPEST_DROP_IN: usize = 8;

pub struct File {
    pub path: PathBuf,
    pub text: String,
    settings: Map<String, Value>,
}

/// What has the last word on a setting.
pub enum Origin<'a> {
    Flag,
    File(&'a File),
}

pub struct Config {
    flags: BTreeMap<String, String>,
    pub main: Option<File>,
    drop_ins: Vec<File>,
    /// The CPU manager's state, with which a kubelet refuses to start under another policy.
    pub checkpoint: PathBuf,
}

impl Config {
    /// k3s hides its arguments from `/proc`, so the caller brings them.
    pub fn read(kubelet: &Kubelet, k3s_arguments: &[String]) -> Result<Self, Unreadable> {
        let mut flags = BTreeMap::new();
        if kubelet.is_k3s {
            flags.insert("config-dir".to_owned(), K3S_DROP_INS.to_owned());
            let passed_on = pairs(k3s_arguments).into_iter().filter(|it| it.0 == "kubelet-arg");
            let passed_on =
                passed_on.map(|(_, flag)| format!("--{}", flag.trim_start_matches('-')));
            flags.extend(pairs(&Vec::from_iter(passed_on)));
        } else {
            flags.extend(pairs(&kubelet.arguments));
        }
        let path = |flag: &str| {
            flags.get(flag).filter(|it| !it.is_empty()).map(|it| kubelet.working_folder.join(it))
        };
        let mut drop_ins = Vec::new();
        if let Some(folder) = path("config-dir") {
            read_drop_ins(&kubelet.files, &folder, DEEPEST_DROP_IN, &mut drop_ins)?;
        }
        Ok(Self {
            main: path("config").map(|path| read_file(&kubelet.files, path)).transpose()?,
            checkpoint: path("root-dir").unwrap_or(ROOT_DIR.into()).join("cpu_manager_state"),
            drop_ins,
            flags,
        })
    }

    pub fn get(&self, key: &str, flag: &str) -> Option<(Value, Origin<'_>)> {
        if let Some(text) = self.flags.get(flag) {
            return Some((json!(text), Origin::Flag));
        }
        let mut files = self.main.iter().chain(&self.drop_ins).rev();
        files.find_map(|file| Some((file.settings.get(key)?.clone(), Origin::File(file))))
    }

    pub fn meets(&self, wish: &Wish) -> bool {
        self.get(wish.key, wish.flag).is_some_and(|(value, _)| wish.is_met_by(&value))
    }

    /// A value that is neither null nor empty.
    pub fn text(&self, key: &str, flag: &str) -> Option<String> {
        match self.get(key, flag)?.0 {
            Value::Null => None,
            Value::String(text) => Some(text).filter(|text| !text.is_empty()),
            other => Some(other.to_string()),
        }
    }

    /// Where it serves `/healthz`. The usual port is this machine's, so a folder has to name one.
    pub fn health_address(&self, host: &Host) -> Option<SocketAddr> {
        let port = match self.text("healthzPort", "healthz-port") {
            Some(port) => port.parse().ok().filter(|port| *port != 0)?,
            None => host.is_live().then_some(HEALTH_PORT)?,
        };
        let address = self.text("healthzBindAddress", "healthz-bind-address");
        let address = address.and_then(|it| it.parse().ok());
        let address = address.filter(|it: &IpAddr| !it.is_unspecified());
        Some(SocketAddr::new(address.unwrap_or(Ipv4Addr::LOCALHOST.into()), port))
    }
}

/// The CPU policy of the kubelet that wrote `checkpoint`, if one has.
pub fn policy_in(host: &Host, checkpoint: &Path) -> Result<Option<String>, Unreadable> {
    let state = host.read(checkpoint)?.and_then(|text| serde_json::from_str::<Value>(&text).ok());
    Ok(state.and_then(|state| Some(state["policyName"].as_str()?.to_owned())))
}

/// Each flag and its value, in either spelling: `--a=b` or `--a b`.
fn pairs(arguments: &[String]) -> Vec<(String, String)> {
    let flags = arguments.iter().enumerate().filter_map(|(index, argument)| {
        let flag = argument.strip_prefix("--")?;
        let next = arguments.get(index + 1).map_or("", String::as_str);
        let (name, value) = flag.split_once('=').unwrap_or((flag, next));
        Some((name.replace('_', "-"), value.to_owned()))
    });
    flags.collect()
}

fn read_drop_ins(
    host: &Host,
    folder: &Path,
    depth: usize,
    files: &mut Vec<File>,
) -> Result<(), Unreadable> {
    for name in host.list(folder)?.unwrap_or_default() {
        let path = folder.join(&name);
        if host.path(&path).is_dir() && depth > 0 {
            read_drop_ins(host, &path, depth - 1, files)?;
        } else if name.ends_with(".conf") {
            files.push(read_file(host, path)?);
        }
    }
    Ok(())
}

fn read_file(host: &Host, path: PathBuf) -> Result<File, Unreadable> {
    let malformed = |cause: &dyn ToString| Unreadable::malformed(&path, cause.to_string());
    let bytes = host.read_bytes(&path)?.ok_or_else(|| malformed(&"it does not exist"))?;
    let text = String::from_utf8(bytes).map_err(|error| malformed(&error))?;
    let settings = edit::parse(&text).map_err(|cause| malformed(&cause))?;
    Ok(File { path, text, settings })
}
