//! What this process may do on the host, and who may read its password.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{AccessFlags, access, geteuid};

use super::DoctorSettings;
use super::finding::{Check, Finding};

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
    let nearest = folder.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    match access(&nearest.join("."), AccessFlags::W_OK) {
        Ok(()) => PERMISSIONS.ok(format!("{} is writable", folder.display())),
        Err(error) => PERMISSIONS.failure(
            format!("cannot write to {}: {}", folder.display(), error.desc()),
            format!("mount it writable, or name another folder with {flag}"),
        ),
    }
}

fn exposed_password(file: &Path) -> Option<Finding> {
    let text = std::fs::read_to_string(file).ok()?;
    let has_password = text
        .lines()
        .any(|line| line.split('#').next().is_some_and(|line| line.contains("password")));
    let file_name = file.display();
    (has_password && file.metadata().ok()?.mode() & 0o004 != 0).then(|| {
        PERMISSIONS.warning(
            format!("every user can read the password in {file_name}"),
            format!("`chmod 600 {file_name}`"),
        )
    })
}
