//! The kernel arguments that keep other work off SPDK's CPUs. They count from the next boot.

use std::path::PathBuf;

use anyhow::ensure;
use probes::{Host, boot, distribution};

use super::systemd::{Command, Systemd};
use super::{CpuList, Obstacle};
use crate::base::files;
use crate::base::tasks::blocking;

const NAMES: [&str; 3] = ["nohz_full", "rcu_nocbs", "isolcpus"];
const GRUB_DEFAULTS: &str = "/etc/default/grub";
/// Late in the order, since a cloud image's own file replaces the variable.
const GRUB_DROP_IN: &str = "/etc/default/grub.d/99-spdk-agent-isolation.cfg";
/// simplyblock's name for it.
const PROFILE: &str = "isolated-cpu";
/// tuned has moved its profiles, in 2.23.
const PROFILE_FOLDERS: [&str; 2] = ["/etc/tuned", "/etc/tuned/profiles"];
const HEADER: &str = "# Written by spdk-agent, for the isolated_cores of sn_config_file.";

/// A path, and what it holds unless it is absent.
type Content = (PathBuf, Option<Vec<u8>>);

pub enum Isolation {
    InEffect,
    AwaitsReboot,
    Missing(BootChange),
}

#[derive(Clone)]
pub struct BootChange {
    cores: CpuList,
    old_files: Vec<Content>,
    new_files: Vec<Content>,
    commands: Vec<Command>,
}

pub fn arguments(cores: &CpuList) -> [String; 3] {
    NAMES.map(|name| format!("{name}={cores}"))
}

pub fn is_argument(argument: &str) -> bool {
    argument.split_once('=').is_some_and(|(name, _)| NAMES.contains(&name))
}

/// Whether `arguments` isolate `cores`, and no others.
pub fn isolate(arguments: &[String], cores: &CpuList) -> bool {
    NAMES.iter().all(|name| lists(arguments, name).next().is_some())
        && !contradict(arguments, cores)
}

fn contradict(arguments: &[String], cores: &CpuList) -> bool {
    NAMES.iter().any(|name| lists(arguments, name).any(|list| !cores.is(list)))
}

/// The values of an argument, without the flags that `isolcpus` may have in front.
fn lists<'a>(arguments: &'a [String], name: &'a str) -> impl Iterator<Item = &'a str> {
    let values = arguments.iter().filter_map(move |it| it.strip_prefix(name)?.strip_prefix('='));
    values.map(|value| value.trim_start_matches(|letter: char| !letter.is_ascii_digit()))
}

pub fn is_in_effect(host: &Host, cores: &CpuList) -> Result<bool, Obstacle> {
    Ok(isolate(&boot::running_arguments(host)?, cores))
}

pub fn observe(host: &Host, cores: &CpuList) -> Result<Isolation, Obstacle> {
    if is_in_effect(host, cores)? {
        return Ok(Isolation::InEffect);
    }
    let (whole, line) = (host.whole()?, arguments(cores).join(" "));
    let by_hand = |cause: &str, place: &str| {
        Obstacle::new(
            format!(
                "CPUs {cores} are not isolated, and the agent cannot change that, since {cause}"
            ),
            format!("put `{line}` in {place}, and reboot; or unset CORE_ISOLATION"),
        )
    };
    if distribution::id(&whole)?.as_deref() == Some("talos") {
        let cause = "Talos has its kernel's arguments from its image or machine config";
        return Err(by_hand(cause, "extraKernelArgs"));
    }
    let unknown_loader = || by_hand("it does not know the boot loader", "the kernel's arguments");
    if isolate(&boot::next_arguments(&whole)?.ok_or_else(unknown_loader)?, cores) {
        return Ok(Isolation::AwaitsReboot);
    }

    let [grubby, update_grub, tuned] =
        ["grubby", "update-grub", "tuned-adm"].map(|name| Command::find(&whole, name));
    let (grubby, update_grub) = (grubby?, update_grub?);
    let active = whole.read("/etc/tuned/active_profile")?.filter(|name| !name.is_empty());
    // Where simplyblock has used tuned, its profile would bring the old list back.
    let is_ours = active.as_deref() == Some(PROFILE);
    let tuned = tuned?.filter(|_| is_ours || (grubby.is_none() && update_grub.is_none()));
    let (mut files, mut commands) = (Vec::new(), Vec::new());
    if let Some(tuned) = &tuned {
        let text = profile(&whole, active.filter(|_| !is_ours), cores)?;
        files.extend(PROFILE_FOLDERS.map(|it| (profile_path(it), text.clone())));
        commands.push(tuned.with(&["profile", PROFILE]));
    }
    if let Some(grubby) = grubby {
        commands.push(grubby.with(&["--update-kernel=ALL", &format!("--args={line}")]));
    } else if let Some(update_grub) = update_grub {
        if contradict(&words_in(&whole.read(GRUB_DEFAULTS)?.unwrap_or_default()), cores) {
            return Err(by_hand(&format!("{GRUB_DEFAULTS} isolates others"), "their place"));
        }
        if tuned.is_none() || whole.exists(GRUB_DROP_IN)? {
            let name = "GRUB_CMDLINE_LINUX_DEFAULT";
            files.push((GRUB_DROP_IN.into(), format!("{HEADER}\n{name}=\"${name} {line}\"\n")));
        }
        commands.push(update_grub);
    }
    if commands.is_empty() {
        let cause = "the host has none of grubby, update-grub and tuned-adm";
        return Err(by_hand(cause, "the kernel's arguments"));
    }
    let old_files = files.iter().map(|(path, _)| Ok((path.clone(), whole.read_bytes(path)?)));
    let old_files = old_files.collect::<Result<_, Obstacle>>()?;
    let new_files = files.into_iter().map(|(path, text)| (path, Some(text.into_bytes()))).collect();
    Ok(Isolation::Missing(BootChange { cores: cores.clone(), old_files, new_files, commands }))
}

fn words_in(script: &str) -> Vec<String> {
    let code = script.lines().filter_map(|line| line.split('#').next());
    code.flat_map(|line| line.split([' ', '\t', '"', '\''])).map(str::to_owned).collect()
}

fn profile_path(folder: &str) -> PathBuf {
    [folder, PROFILE, "tuned.conf"].iter().collect()
}

/// It builds on the profiles that the host had before it.
fn profile(whole: &Host, active: Option<String>, cores: &CpuList) -> Result<String, Obstacle> {
    let earlier = whole.read(profile_path(PROFILE_FOLDERS[0]))?.unwrap_or_default();
    let included = earlier.lines().find_map(|line| line.strip_prefix("include="));
    let active = active.map(|names| Vec::from_iter(names.split_whitespace()).join(","));
    let base = active.as_deref().or(included).unwrap_or("throughput-performance");
    let line = arguments(cores).join(" ");
    Ok(format!("{HEADER}\n[main]\ninclude={base}\n\n[bootloader]\ncmdline_add={line}\n"))
}

impl BootChange {
    /// After a failure, the files that it wrote are as they were.
    pub async fn apply(&self, host: &Host) -> anyhow::Result<()> {
        let (systemd, whole) = (Systemd::connect(host).await?, host.whole()?);
        let mut has_run = false;
        let changing = async {
            write(&whole, &self.new_files).await?;
            for command in &self.commands {
                systemd.run(command, &[]).await?;
            }
            has_run = true;
            let next = boot::next_arguments(&whole)?.unwrap_or_default();
            ensure!(isolate(&next, &self.cores), "the next boot would have `{}`", next.join(" "));
            Ok(())
        };
        let outcome = changing.await;
        if outcome.is_err() {
            write(&whole, &self.old_files).await?;
            // GRUB's menu is made from those files.
            let menu = self.commands.iter().find(|it| has_run && it.name == "update-grub");
            if let Some(command) = menu {
                systemd.run(command, &[]).await?;
            }
        }
        outcome
    }
}

async fn write(whole: &Host, contents: &[Content]) -> anyhow::Result<()> {
    let (whole, contents) = (whole.clone(), contents.to_vec());
    blocking(move || {
        contents.iter().try_for_each(|(path, content)| match content {
            _ if whole.read_bytes(path)? == *content => Ok(()),
            Some(bytes) => files::replace(&whole.path(path), bytes, 0o644),
            None => files::remove(&whole.path(path)),
        })
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::settings::Parse;

    #[test]
    fn arguments_count_by_their_cpus() {
        let cores = CpuList::parse("2-4").unwrap();
        for (line, is_right) in [
            ("ro isolcpus=managed_irq,domain,2,3,4 nohz_full=2-4 rcu_nocbs=2-3,4", true),
            ("isolcpus=2-4 nohz_full=2-4", false),
            ("isolcpus=2-5 nohz_full=2-4 rcu_nocbs=2-4", false),
            ("isolcpus=2-4 nohz_full=2-4 rcu_nocbs=2-4 isolcpus=9", false),
            ("x.isolcpus=2-4 nohz_full=2-4 rcu_nocbs=2-4", false),
        ] {
            assert_eq!(isolate(&words_in(line), &cores), is_right, "{line}");
        }
    }
}
