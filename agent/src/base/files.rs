//! Writes files so that a crash leaves the old content or the new.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;

/// Replaces `path`, and makes its folder if need be. The content is never readable beyond `mode`.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> anyhow::Result<()> {
    write_and_rename(path, content, mode)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Removes `path` for good, if it exists.
pub fn remove(path: &Path) -> anyhow::Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| File::open(folder_of(path))?.sync_all()),
    }
    .with_context(|| format!("cannot remove {}", path.display()))
}

/// Removes what interrupted writes of `path` left behind. Nobody may be writing it.
pub fn remove_drafts(path: &Path) -> anyhow::Result<()> {
    let (folder, prefix) = (folder_of(path), draft_prefix(path));
    let entries = folder.read_dir().with_context(|| format!("cannot list {}", folder.display()))?;
    (entries.flatten())
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
        .try_for_each(|entry| remove(&entry.path()))
}

fn write_and_rename(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let folder = folder_of(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::with_prefix_in(draft_prefix(path), folder)?;
    file.write_all(content)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Cut short, so that a draft's name is allowed whenever the file's is.
fn draft_prefix(path: &Path) -> String {
    format!(".{:.48}.draft-", path.file_name().unwrap_or_default().to_string_lossy())
}
