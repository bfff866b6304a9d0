//! Saves what was read of a host, as a folder that [`Host::new`] reads back the same.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::Host;

/// What was done with a path. Each implies the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Visit {
    Looked,
    Listed,
    Read,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Visits(Arc<Mutex<BTreeMap<PathBuf, Visit>>>);

impl Visits {
    pub fn note(&self, path: &Path, access: Visit) {
        let mut visits = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let noted = visits.entry(path.to_owned()).or_insert(access);
        *noted = access.max(*noted);
    }
}

/// Watches a host being read.
///
/// A bundle holds the content only of files that were read whole through the
/// [`Host`]. Everything else is saved empty, so no drive's data can get in.
#[derive(Debug)]
pub struct Bundle {
    host: Host,
    visits: Visits,
}

impl Bundle {
    /// A bundle, and the view of `host` whose reads go into it.
    pub fn record(host: &Host) -> (Self, Host) {
        let visits = Visits::default();
        (Self { host: host.clone(), visits: visits.clone() }, host.watched_by(visits))
    }

    /// Writes it into `folder`, which should be empty.
    pub fn save(&self, folder: &Path) -> io::Result<()> {
        let visits = self.visits.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let copy = Host::new(folder);
        for (path, access) in visits {
            let steps = self.host.steps_to(&path);
            steps.iter().try_for_each(|step| self.copy_entry(step, &copy))?;
            match access {
                Visit::Looked => {}
                Visit::Listed => {
                    let (Ok(Some(real)), Ok(Some(names))) =
                        (self.host.resolve(&path), self.host.list(&path))
                    else {
                        continue;
                    };
                    names.iter().try_for_each(|name| self.copy_entry(&real.join(name), &copy))?;
                }
                Visit::Read => match self.host.read_bytes(&path) {
                    Ok(Some(content)) if copy.path(&path).is_file() => {
                        fs::write(copy.path(&path), masked(&path, content))?
                    }
                    // A folder is the one thing that not even root can read as a file.
                    Err(_) if fs::remove_file(copy.path(&path)).is_ok() => {
                        fs::create_dir(copy.path(&path))?
                    }
                    _ => {}
                },
            }
        }
        Ok(())
    }

    /// Copies a folder, a link or a file, without its content. `path` leads through no link.
    fn copy_entry(&self, path: &Path, copy: &Host) -> io::Result<()> {
        let (from, to) = (self.host.under_root(path), copy.under_root(path));
        let made = match (from.symlink_metadata(), from.read_link()) {
            (Err(_), _) => Ok(()),
            (_, Ok(target)) => symlink(relative(path, self.host.as_host_sees(target)), to),
            (Ok(entry), _) if entry.is_dir() => fs::create_dir(to),
            _ => fs::File::create_new(to).map(drop),
        };
        made.or_else(
            |error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) },
        )
    }
}

/// An absolute link would lead whoever unpacks the bundle into their own machine.
fn relative(link: &Path, target: PathBuf) -> PathBuf {
    let Ok(from_root) = target.strip_prefix("/") else { return target };
    let to_root: PathBuf = link.ancestors().skip(2).map(|_| "..").collect();
    Path::new(".").join(to_root).join(from_root)
}

/// The kernel's addresses are secret, and no probe needs them.
fn masked(path: &Path, content: Vec<u8>) -> Vec<u8> {
    let is_address = |word: &str| {
        let digits = word.trim_end().trim_start_matches("0x");
        digits.len() == 16 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    if !["/proc/kallsyms", "/proc/modules"].map(Path::new).contains(&path) {
        return content;
    }
    let mask = |word: &str| match is_address(word) {
        true => word.replace(|letter: char| letter.is_ascii_hexdigit(), "0"),
        false => word.to_owned(),
    };
    String::from_utf8_lossy(&content)
        .split_inclusive([' ', '\n'])
        .map(mask)
        .collect::<String>()
        .into_bytes()
}
