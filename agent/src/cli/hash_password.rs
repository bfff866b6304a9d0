//! `spdk-agent hash-password`

use std::io::{IsTerminal, Read, stdin};

use anyhow::{Context, ensure};

use super::BadUsage;
use super::output::print;
use crate::gateway::password::{Hash, MAX_PASSWORD_BYTES};

pub fn execute() -> anyhow::Result<()> {
    print(Hash::new(&take(MAX_PASSWORD_BYTES)?.into())?.0)
}

/// A password of up to `max_bytes`, from the terminal or standard input.
pub(super) fn take(max_bytes: usize) -> anyhow::Result<String> {
    let password = if stdin().is_terminal() { ask()? } else { read()? };
    let is_one_line = !password.contains(['\r', '\n']);
    ensure!(
        is_one_line && (1..=max_bytes).contains(&password.len()),
        BadUsage(format!("a password is one line of 1 to {max_bytes} bytes"))
    );
    Ok(password)
}

fn ask() -> anyhow::Result<String> {
    let password = rpassword::prompt_password("Password: ")?;
    ensure!(password == rpassword::prompt_password("Again: ")?, "the passwords differ");
    Ok(password)
}

fn read() -> anyhow::Result<String> {
    let text = std::io::read_to_string(stdin().take(2 * MAX_PASSWORD_BYTES as u64))
        .context("cannot read the password")?;
    Ok(text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']).to_owned())
}
