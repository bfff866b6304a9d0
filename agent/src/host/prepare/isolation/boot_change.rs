//! Gives the boot loader the arguments, with the tools that the host has.

use std::path::PathBuf;

use anyhow::ensure;
use probes::{Host, boot};

use super::{NAMES, arguments, by_hand, lacking, lists};
use crate::base::files;
use crate::base::tasks::blocking;
use crate::host::prepare::systemd::{Command, Systemd};
use crate::host::prepare::{CpuList, Obstacle};

const GRUB_DEFAULTS: &str = "/etc/default/grub";
/// Late in the order, since a cloud image's own file replaces the variable.
const GRUB_DROP_IN: &str = "/etc/default/grub.d/99-spdk-agent-isolation.cfg";
/// simplyblock's name for it.
const PROFILE: &str = "isolated-cpu";
/// tuned has moved its profiles, in 2.23.
const PROFILE_FOLDERS: [&str; 2] = ["/etc/tuned", "/etc/tuned/profiles"];
const HEADER: &str = "# Written by spdk-agent, for the isolated_cores of sn_config_file.";

/// Files to write, or with `None` to remove, and then programs to run.
#[derive(Default)]
struct Steps {
    files: Vec<(PathBuf, Option<Vec<u8>>)>,
    commands: Vec<Command>,
}

pub struct BootChange {
    cores: CpuList,
    forth: Steps,
    /// tuned has to leave a profile while that still exists.
    leave_profile: Option<Command>,
    back: Steps,
}

impl BootChange {
    /// `lacking` are the arguments that the next boot lacks.
    pub(super) fn plan(
        whole: &Host,
        cores: &CpuList,
        lacking: &[String],
    ) -> Result<Self, Obstacle> {
        let [grubby, update_grub, tuned] =
            ["grubby", "update-grub", "tuned-adm"].map(|name| Command::find(whole, name));
        let (grubby, update_grub) = (grubby?, update_grub?);
        let (forth, back) = Default::default();
        let mut change = Self { cores: cores.clone(), forth, leave_profile: None, back };
        let active = whole.read("/etc/tuned/active_profile")?.unwrap_or_default();
        // Where simplyblock has used tuned, its profile would bring the old list back.
        let needs_tuned = active == PROFILE || (grubby.is_none() && update_grub.is_none());
        if let Some(tuned) = tuned?.filter(|_| needs_tuned) {
            change.with_tuned(whole, &tuned, &active)?;
        }
        if let Some(grubby) = grubby {
            let added = format!("--args={}", lacking.join(" "));
            change.forth.commands.push(grubby.with(&["--update-kernel=ALL", &added]));
        } else if let Some(update_grub) = update_grub {
            change.with_update_grub(whole, update_grub)?;
        }
        if change.forth.commands.is_empty() {
            let cause = "the host has none of grubby, update-grub and tuned-adm";
            return Err(by_hand(cores, cause, "the kernel's arguments"));
        }
        Ok(change)
    }

    /// The profile builds on those that the host had before it.
    fn with_tuned(&mut self, whole: &Host, tuned: &Command, active: &str) -> Result<(), Obstacle> {
        let paths = PROFILE_FOLDERS.map(|it| PathBuf::from_iter([it, PROFILE, "tuned.conf"]));
        let (earlier, text) = (Vec::from_iter(active.split_whitespace()), whole.read(&paths[0])?);
        let included =
            text.iter().flat_map(|it| it.lines()).find_map(|it| it.strip_prefix("include="));
        let base = match earlier[..] {
            [] | [PROFILE] => included.unwrap_or("throughput-performance").to_owned(),
            _ => earlier.join(","),
        };
        let line = arguments(&self.cores).join(" ");
        let profile = format!("[main]\ninclude={base}\n\n[bootloader]\ncmdline_add={line}");
        paths.into_iter().try_for_each(|path| self.write(whole, path, &profile))?;
        self.forth.commands.push(tuned.with(&["profile", PROFILE]));
        match earlier[..] {
            [PROFILE] => self.back.commands.push(tuned.with(&["profile", PROFILE])),
            [] => self.leave_profile = Some(tuned.with(&["off"])),
            _ => self.leave_profile = Some(tuned.with(&["profile"]).with(&earlier)),
        }
        Ok(())
    }

    fn with_update_grub(&mut self, whole: &Host, update_grub: Command) -> Result<(), Obstacle> {
        let (script, cores) = (whole.read(GRUB_DEFAULTS)?.unwrap_or_default(), &self.cores);
        let code = script.lines().filter_map(|line| line.split('#').next());
        let words = code.flat_map(|line| line.split([' ', '\t', '"', '\''])).map(str::to_owned);
        let given = Vec::from_iter(words);
        if NAMES.iter().any(|name| lists(&given, name).any(|list| !cores.is_within(list))) {
            return Err(by_hand(cores, &format!("{GRUB_DEFAULTS} isolates others"), "their place"));
        }
        let (name, line) = ("GRUB_CMDLINE_LINUX_DEFAULT", lacking(&given, cores).join(" "));
        self.write(whole, GRUB_DROP_IN.into(), &format!("{name}=\"${name} {line}\""))?;
        self.forth.commands.push(update_grub.clone());
        self.back.commands.push(update_grub);
        Ok(())
    }

    fn write(&mut self, whole: &Host, path: PathBuf, text: &str) -> Result<(), Obstacle> {
        self.back.files.push((path.clone(), whole.read_bytes(&path)?));
        self.forth.files.push((path, Some(format!("{HEADER}\n{text}\n").into_bytes())));
        Ok(())
    }

    /// After a failure, its files and tuned's profile are as they were.
    pub async fn apply(&self, host: &Host) -> anyhow::Result<()> {
        let (systemd, whole) = (Systemd::connect(host).await?, host.whole()?);
        let changing = async {
            self.forth.take(&whole, &systemd).await?;
            let next = boot::next_arguments(&whole)?.unwrap_or_default();
            let is_right = lacking(&next, &self.cores).is_empty();
            ensure!(is_right, "the next boot would have `{}`", next.join(" "));
            Ok(())
        };
        let undoing = async {
            if let Some(command) = &self.leave_profile {
                systemd.run(command, &[]).await?;
            }
            self.back.take(&whole, &systemd).await
        };
        let outcome = changing.await;
        if outcome.is_err()
            && let Err(error) = undoing.await
        {
            tracing::warn!("cannot take the kernel's arguments back: {error:#}");
        }
        outcome
    }
}

impl Steps {
    async fn take(&self, whole: &Host, systemd: &Systemd) -> anyhow::Result<()> {
        let (whole, contents) = (whole.clone(), self.files.clone());
        let write = move |(path, content): &(PathBuf, Option<Vec<u8>>)| match content {
            _ if whole.read_bytes(path)? == *content => Ok(()),
            Some(bytes) => files::replace(&whole.path(path), bytes, 0o644),
            None => files::remove(&whole.path(path)),
        };
        blocking(move || contents.iter().try_for_each(write)).await?;
        for command in &self.commands {
            systemd.run(command, &[]).await?;
        }
        Ok(())
    }
}
