//! Stores the DH-HMAC-CHAP keys that SPDK's keyring reads from files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use schemars::JsonSchema;
use serde::Deserialize;

use super::answer::{Answer, Error};
use super::state::RouteState;
use crate::base::files;

const FOLDER: &str = "dhchap_keys";
/// Where SPDK's container has our state folder.
const STATE_DIR_IN_CONTAINER: &str = "/etc/simplyblock";
const LONGEST_NAME: usize = 255;

#[derive(Deserialize, JsonSchema)]
#[schemars(example = serde_json::json!({"name": "host_key", "content": "DHHC-1:00:example:"}))]
pub struct Key {
    #[schemars(pattern("^[A-Za-z0-9_-]{1,255}$"))]
    name: String,
    #[schemars(extend("format" = "password"))]
    content: String,
}

/// The result is the file's path as SPDK sees it.
pub async fn write(state: &RouteState, key: Key) -> Answer<PathBuf> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    if !(1..=LONGEST_NAME).contains(&key.name.len()) || !key.name.bytes().all(is_plain) {
        return Err(Error::BadArguments(format!(
            "name must be 1 to {LONGEST_NAME} letters, digits, dashes and underscores"
        )));
    }
    let is_contained = state.is_contained;
    state
        .blocking(move |machine| {
            let state_dir = std::path::absolute(&machine.state_dir).map_err(Error::fault)?;
            // A tenant must not replace another's key of the same name.
            let folder =
                machine.reach.tenant().map_or(FOLDER.into(), |it| format!("{FOLDER}.{it}"));
            store(&state_dir.join(&folder), &key).map_err(Error::fault)?;
            let seen_as = if is_contained { Path::new(STATE_DIR_IN_CONTAINER) } else { &state_dir };
            Ok(seen_as.join(folder).join(key.name))
        })
        .await
}

fn store(folder: &Path, key: &Key) -> anyhow::Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o700)))
        .with_context(|| format!("cannot make {}", folder.display()))?;
    files::replace(&folder.join(&key.name), key.content.as_bytes(), 0o600)
}
