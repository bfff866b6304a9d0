//! What this process may do on the host, and who may read its password.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{AccessFlags, access, geteuid};

use super::DoctorSettings;
use super::finding::{Check, Finding};
use crate::base::folders::shell_word;

pub(super) const PERMISSIONS: Check = Check("permissions");

pub(super) fn examine(settings: &DoctorSettings) -> Vec<Finding> {
    let user = if geteuid().is_root() {
        PERMISSIONS.ok("running as root")
    } else {
        PERMISSIONS
            .warning("not running as root", "modules, drives and usually SPDK's socket need root")
    };
    let mut findings = vec![user];
    if !settings.probe_only {
        findings.extend([
            writable("--state-dir", &settings.host.state_dir),
            writable("--run-dir", &settings.host.run_dir),
        ]);
    }
    findings.extend(settings.config_file.as_deref().and_then(exposed_password));
    findings
}

fn writable(flag: &str, folder: &Path) -> Finding {
    // The agent makes a folder that is missing.
    let is_missing = |folder: &Path| matches!(folder.try_exists(), Ok(false));
    let nearest = folder.ancestors().find(|folder| !is_missing(folder)).unwrap_or(Path::new("."));
    match access(&nearest.join("."), AccessFlags::W_OK) {
        Ok(()) => PERMISSIONS.ok(format!("{} is writable", folder.display())),
        Err(error) => PERMISSIONS.failure(
            format!("cannot write to {}: {}", folder.display(), error.desc()),
            format!("mount it writable, or name another folder with {flag}"),
        ),
    }
}

fn exposed_password(file: &Path) -> Option<Finding> {
    let read = std::fs::read_to_string(file).and_then(|text| Ok((text, file.metadata()?.mode())));
    let (text, mode) = match read {
        Ok(read) => read,
        Err(error) => {
            let summary = format!("cannot read {}: {error}", file.display());
            return Some(PERMISSIONS.unknown(summary, "run as root"));
        }
    };
    let has_password = text
        .lines()
        .any(|line| line.split('#').next().is_some_and(|line| line.contains("password")));
    let file_name = file.display();
    (has_password && mode & 0o004 != 0).then(|| {
        PERMISSIONS.warning(
            format!("every user can read the password in {file_name}"),
            format!("`chmod 600 {}`", shell_word(&file_name)),
        )
    })
}
