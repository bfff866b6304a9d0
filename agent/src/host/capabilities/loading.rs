//! Loads the modules that capabilities lack.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use probes::Host;
use probes::capabilities::Report;
use probes::modules::{self, LoadFailures, Module, State};

use crate::base::program;

const MODPROBE_TIMEOUT: Duration = Duration::from_secs(60);
/// Strongest first, as modprobe reads them by default.
const CONFIG_FOLDERS: [&str; 5] = [
    "/etc/modprobe.d",
    "/run/modprobe.d",
    "/usr/local/lib/modprobe.d",
    "/usr/lib/modprobe.d",
    "/lib/modprobe.d",
];
const NO_EFFECT: &str = "modprobe succeeded and loaded nothing, as for a blacklisted module";

/// Probes `host`, after loading modules if asked and if it is the running kernel's. It blocks.
pub fn probe(host: &Host, load_modules: bool) -> Report {
    if !load_modules || !host.is_live() {
        return Report::read(host, &LoadFailures::new());
    }
    load_and_probe(host, |module| load_module(host, module))
}

/// Runs modprobe, unless `host` is a folder of plain files. A blacklisted module is left out.
pub fn load_module(host: &Host, module: &str) -> anyhow::Result<()> {
    if host.is_live() {
        program::run("modprobe", &modprobe_arguments(host, module), MODPROBE_TIMEOUT)?;
    }
    Ok(())
}

pub fn has_failed(module: &Module) -> bool {
    module.state == State::FailedToLoad
}

/// Tries each module at most once. Whether it loaded is read back from the host.
fn load_and_probe(host: &Host, mut load: impl FnMut(&str) -> anyhow::Result<()>) -> Report {
    let mut failures = LoadFailures::new();
    loop {
        let report = Report::read(host, &failures);
        let Some(module) = report.modules_to_load().next() else { return report };
        // A cause counts only for a module that is still not loaded.
        let cause = load(module).map_or_else(|error| format!("{error:#}"), |()| NO_EFFECT.into());
        failures.insert(module.to_owned(), cause.lines().collect::<Vec<_>>().join("; "));
    }
}

/// In a container, the modules, their options and the blacklist must all be the host's.
fn modprobe_arguments(host: &Host, module: &str) -> Vec<OsString> {
    let mut arguments = vec![OsString::from("--use-blacklist")];
    if host.root() != Path::new("/") {
        // modprobe appends lib/modules/<release>, and would follow a link out of the root.
        let folder = modules::folder(host).map(|folder| host.path(folder)).unwrap_or_default();
        let prefix = folder.parent().filter(|parent| parent.ends_with("lib/modules"));
        let prefix = prefix.and_then(|parent| parent.ancestors().nth(2)).unwrap_or(host.root());
        arguments.extend(["--dirname".into(), prefix.into()]);
        for folder in CONFIG_FOLDERS {
            arguments.extend(["--config".into(), host.path(folder).into()]);
        }
    }
    arguments.extend(["--".into(), module.into()]);
    arguments
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;
    use crate::base::files::replace;

    fn host_with(folder: &str, installed: &str) -> (tempfile::TempDir, Host) {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("proc/sys/kernel/osrelease".to_owned(), "6.6.0"),
            ("proc/modules".to_owned(), ""),
            (format!("{folder}/6.6.0/modules.builtin"), "kernel/drivers/block/nbd.ko"),
            (format!("{folder}/6.6.0/modules.dep"), installed),
        ] {
            replace(&root.path().join(path), text.as_bytes(), 0o644).unwrap();
        }
        let host = Host::new(root.path());
        (root, host)
    }

    #[test]
    fn a_failed_load_is_reported_with_its_cause_and_a_built_in_module_is_left_alone() {
        let (_root, host) = host_with("lib/modules", "host/nvme-tcp.ko.zst:\nvfio-pci.ko.gz:");
        let mut tried = Vec::new();
        let report = load_and_probe(&host, |module| {
            tried.push(module.to_owned());
            if module == "nvme_tcp" { bail!("Exec format error") } else { Ok(()) }
        });
        assert_eq!(tried, ["nvme_tcp", "vfio_pci"]);
        for (name, cause) in [("nvme-tcp", "Exec format error"), ("vfio-pci", NO_EFFECT)] {
            let verdict = &report.capabilities[name];
            assert_eq!(verdict.capable, Some(false));
            assert!(verdict.reason.contains(&format!("failed to load: {cause}")), "{verdict:?}");
        }
    }

    #[test]
    fn kvdo_is_tried_only_if_dm_vdo_does_not_load() {
        for (works, expected) in [("dm_vdo", &["dm_vdo"][..]), ("kvdo", &["dm_vdo", "kvdo"])] {
            let (_root, host) = host_with("lib/modules", "md/dm-vdo.ko.xz:\nextra/kvdo.ko:");
            let mut tried = Vec::new();
            let report = load_and_probe(&host, |module| {
                tried.push(module.to_owned());
                anyhow::ensure!(module == works, "refused");
                replace(&host.path("/proc/modules"), module.as_bytes(), 0o644)
            });
            assert_eq!(tried, expected);
            assert_eq!(report.capabilities["vdo"].reason, format!("{works} is loaded"));
        }
    }

    #[test]
    fn modprobe_stays_inside_the_hosts_root_despite_an_absolute_link() {
        let (root, host) = host_with("usr/lib/modules", "");
        std::os::unix::fs::symlink("/usr/lib", root.path().join("lib")).unwrap();
        let arguments = modprobe_arguments(&host, "nbd").join(" ".as_ref());
        let arguments = arguments.to_str().unwrap().replace(root.path().to_str().unwrap(), "/host");
        assert!(
            arguments.contains("--dirname /host/usr --config /host/etc/modprobe.d"),
            "{arguments}"
        );
    }
}
