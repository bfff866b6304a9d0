//! The kernel's NVMe host: its transports, multipath, authentication and NQN.

use std::io::Read;

use flate2::read::GzDecoder;

use super::Verdict;
use super::platform::missing_from_sysfs;
use crate::modules::{self, Modules, State};
use crate::{Host, Unreadable};

const PARAMETERS: &str = "/sys/module/nvme_core/parameters";
const PACKED_CONFIG: &str = "/proc/config.gz";
const FABRICS: &str = "/dev/nvme-fabrics";
const SYMBOLS: &str = "/proc/kallsyms";
const HOST_NQN: &str = "/etc/nvme/hostnqn";
const MAX_NQN_BYTES: usize = 223;

pub fn transport(modules: &Modules<'_>, name: &str) -> Verdict {
    let transport = modules.get(name);
    // A kernel does not link unless what a built-in module needs is built in too.
    if transport.state == State::BuiltIn {
        return Verdict::all_of([transport]);
    }
    Verdict::all_of([transport, modules.get("nvme-fabrics")])
}

pub fn multipath(host: &Host, modules: &Modules<'_>) -> Result<Verdict, Unreadable> {
    let switch = format!("{PARAMETERS}/multipath");
    match host.read(&switch)?.as_deref() {
        Some("Y") => return Ok(Verdict::known(true, format!("{switch} is Y"))),
        Some("N") => return Ok(Verdict::known(false, format!("{switch} is N"))),
        Some(other) => return Err(Unreadable::malformed(switch, format!("{other:?}, not Y or N"))),
        None => {}
    }
    // RHEL 10 has no switch, and multipath is always on.
    if host.exists(format!("{PARAMETERS}/iopolicy"))? {
        return Ok(Verdict::known(true, format!("{PARAMETERS} has iopolicy, and no off switch")));
    }
    let core = Verdict::all_of([modules.get("nvme-core")]);
    if core.capable != Some(true) {
        return Ok(core);
    }
    missing_from_sysfs(host, format!("{PARAMETERS} has neither multipath nor iopolicy"))
}

/// DH-HMAC-CHAP. The module `nvme_auth` proves nothing, since the target side uses it too.
pub fn authentication(host: &Host) -> Result<Verdict, Unreadable> {
    let no_config = match kernel_config(host) {
        Ok(Some((path, config))) => return Ok(authentication_in_config(&path, &config)),
        Ok(None) => "the kernel's configuration is missing".to_owned(),
        Err(error) => error.to_string(),
    };
    let Some(options) = host.read(FABRICS)? else {
        return Ok(Verdict::unknown(format!("{no_config}, and {FABRICS} is missing")));
    };
    if !options.split(',').any(|option| option.split('=').next() == Some("dhchap_secret")) {
        return Ok(Verdict::known(false, format!("{FABRICS} does not list dhchap_secret")));
    }
    // Older kernels list the option even when they were built without the code.
    if lacks_authentication_code(host) {
        return Ok(Verdict::known(false, format!("{SYMBOLS} has no nvme_auth_init_ctrl")));
    }
    Ok(Verdict::known(true, format!("{FABRICS} lists dhchap_secret")))
}

fn lacks_authentication_code(host: &Host) -> bool {
    // This link settles it, and spares the kernel listing megabytes of symbols.
    if host.exists("/sys/module/nvme_auth/holders/nvme_core").unwrap_or(false) {
        return false;
    }
    let symbols = host.read(SYMBOLS).ok().flatten().unwrap_or_default();
    symbols.contains(" nvme_init_ctrl") && !symbols.contains(" nvme_auth_init_ctrl")
}

fn authentication_in_config(path: &str, config: &str) -> Verdict {
    let has = |line: &str| config.lines().any(|candidate| candidate.trim() == line);
    // Where the newer name exists, the older one means code that host and target share.
    let findings = [
        ("CONFIG_NVME_HOST_AUTH=y", true),
        ("CONFIG_NVME_HOST_AUTH=m", true),
        ("# CONFIG_NVME_HOST_AUTH is not set", false),
        ("CONFIG_NVME_HOST_AUTH=n", false),
        ("CONFIG_NVME_AUTH=y", true),
    ];
    match findings.into_iter().find(|(line, _)| has(line)) {
        Some((line, capable)) => Verdict::known(capable, format!("{path} has {line:?}")),
        None => Verdict::known(false, format!("{path} does not set CONFIG_NVME_HOST_AUTH")),
    }
}

/// The first readable copy of the running kernel's configuration: its path and its text.
fn kernel_config(host: &Host) -> Result<Option<(String, String)>, Unreadable> {
    let mut paths = vec![PACKED_CONFIG.to_owned()];
    paths.extend(modules::kernel_release(host).map(|release| format!("/boot/config-{release}")));
    if let Ok(folder) = modules::folder(host) {
        paths.extend(["config", "build/.config"].map(|it| format!("{}/{it}", folder.display())));
    }
    let mut failure = None;
    for path in paths {
        let read = if path == PACKED_CONFIG { unpack(host, &path) } else { host.read(&path) };
        match read {
            Ok(Some(config)) if config.contains("CONFIG_") => return Ok(Some((path, config))),
            Ok(_) => {}
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or(Ok(None), Err)
}

fn unpack(host: &Host, path: &str) -> Result<Option<String>, Unreadable> {
    let Some(packed) = host.read_bytes(path)? else { return Ok(None) };
    let mut text = String::new();
    let unpacked = GzDecoder::new(packed.as_slice()).read_to_string(&mut text);
    unpacked.map(|_| Some(text)).map_err(|error| Unreadable::malformed(path, error))
}

/// The host's own value, even if other hosts share it: a clash can only be seen if it is reported.
pub fn host_nqn(host: &Host) -> (Option<String>, Verdict) {
    let text = match host.read(HOST_NQN) {
        Ok(Some(text)) => text,
        Ok(None) => return (None, missing_nqn(host).into()),
        Err(error) => return (None, Err(error).into()),
    };
    match text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')) {
        Some(nqn) if nqn.starts_with("nqn.") && nqn.len() <= MAX_NQN_BYTES => {
            (Some(nqn.to_owned()), Verdict::known(true, format!("{HOST_NQN} holds it")))
        }
        Some(_) => (None, Verdict::known(false, format!("{HOST_NQN} holds no valid NQN"))),
        None => (None, Verdict::known(false, format!("{HOST_NQN} is empty"))),
    }
}

fn missing_nqn(host: &Host) -> Result<Verdict, Unreadable> {
    if host.list("/etc")?.unwrap_or_default().is_empty() {
        return Ok(Verdict::unknown("/etc is not mounted"));
    }
    Ok(Verdict::known(false, format!("{HOST_NQN} is missing")))
}
