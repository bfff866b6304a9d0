//! The kernel's arguments: those that it runs with, and those that the boot loader has for it.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use crate::modules::kernel_release;
use crate::{Host, Unreadable};

const CMDLINE: &str = "/proc/cmdline";
const ENTRIES: &str = "/boot/loader/entries";
const GRUB_FOLDERS: [&str; 2] = ["/boot/grub", "/boot/grub2"];

/// The arguments of the running kernel.
pub fn running_arguments(host: &Host) -> Result<Vec<String>, Unreadable> {
    let absent = || Unreadable { path: CMDLINE.into(), source: ErrorKind::NotFound.into() };
    Ok(host.read(CMDLINE)?.ok_or_else(absent)?.split_whitespace().map(str::to_owned).collect())
}

/// The arguments for the next boot, or `None` with a boot loader that we do not know.
///
/// They are those of the running kernel's boot entry, or else of the first in GRUB's menu.
pub fn next_arguments(host: &Host) -> Result<Option<Vec<String>>, Unreadable> {
    let (mut menu, mut saved) = (String::new(), String::new());
    for folder in GRUB_FOLDERS.map(Path::new) {
        menu += &(host.read(folder.join("grub.cfg"))?.unwrap_or_default() + "\n");
        saved += &(host.read(folder.join("grubenv"))?.unwrap_or_default() + "\n");
    }
    let entry = entry(host)?.unwrap_or_default();
    let in_menu = || after(&menu, &["linux", "linuxefi", "linux16"]).next();
    let Some(line) = after(&entry, &["options"]).next().or_else(in_menu) else { return Ok(None) };

    // Red Hat keeps the arguments in such variables, and so does tuned.
    let assignments = after(&menu, &["set"]).chain(saved.lines());
    let variables: BTreeMap<_, _> = assignments.filter_map(|it| it.split_once('=')).collect();
    let words = line.split_whitespace().flat_map(|word| {
        let name = word.strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
        let value = name.map(|name| variables.get(name).copied().unwrap_or_default());
        value.map_or(word, |value| value.trim_matches(['"', '\''])).split_whitespace()
    });
    Ok(Some(words.map(str::to_owned).collect()))
}

fn entry(host: &Host) -> Result<Option<String>, Unreadable> {
    let mut names = host.names(ENTRIES)?;
    names.retain(|name| name.ends_with(".conf") && !name.contains("rescue"));
    let release = kernel_release(host).ok();
    let running = release.and_then(|it| names.iter().find(|name| name.contains(&it)));
    running.or(names.last()).map_or(Ok(None), |name| host.read(Path::new(ENTRIES).join(name)))
}

/// The rest of each line that begins with one of `commands`.
fn after<'a>(text: &'a str, commands: &'a [&str]) -> impl Iterator<Item = &'a str> {
    let lines = text.lines().filter_map(|line| line.trim().split_once(char::is_whitespace));
    lines.filter(|(command, _)| commands.contains(command)).map(|(_, rest)| rest.trim())
}
