//! The kernel arguments that keep other work off SPDK's CPUs. They count from the next boot.

mod boot_change;

pub use boot_change::BootChange;
use probes::{Host, boot, distribution};

use super::{CpuList, Obstacle};

const NAMES: [&str; 3] = ["nohz_full", "rcu_nocbs", "isolcpus"];

pub enum Isolation {
    InEffect,
    EndsWithReboot,
    AwaitsReboot,
    Missing(BootChange),
}

pub fn arguments(cores: &CpuList) -> Vec<String> {
    lacking(&[], cores)
}

/// Those of the [`arguments`] that `given` lacks. A list with further CPUs in it will do.
pub fn lacking(given: &[String], cores: &CpuList) -> Vec<String> {
    let is_given = |name: &&str| {
        lists(given, name).next().is_some() && lists(given, name).all(|it| cores.is_within(it))
    };
    let names = NAMES.into_iter().filter(|name| !is_given(name));
    names.map(|name| format!("{name}={cores}")).collect()
}

/// The values of an argument, without the flags that `isolcpus` may have in front.
fn lists<'a>(arguments: &'a [String], name: &'a str) -> impl Iterator<Item = &'a str> {
    let values = arguments.iter().filter_map(move |it| it.strip_prefix(name)?.strip_prefix('='));
    values.map(|value| value.trim_start_matches(|letter: char| !letter.is_ascii_digit()))
}

pub fn is_in_effect(host: &Host, cores: &CpuList) -> Result<bool, Obstacle> {
    Ok(lacking(&boot::running_arguments(host)?, cores).is_empty())
}

pub fn observe(host: &Host, cores: &CpuList) -> Result<Isolation, Obstacle> {
    if is_in_effect(host, cores)? {
        let next = host.whole().and_then(|whole| boot::next_arguments(&whole)).ok().flatten();
        let lasts = next.is_none_or(|next| lacking(&next, cores).is_empty());
        return Ok(if lasts { Isolation::InEffect } else { Isolation::EndsWithReboot });
    }
    let whole = host.whole()?;
    if distribution::id(&whole)?.as_deref() == Some("talos") {
        let cause = "Talos has its kernel's arguments from its image or machine config";
        return Err(by_hand(cores, cause, "extraKernelArgs"));
    }
    let next = boot::next_arguments(&whole)?.ok_or_else(|| {
        by_hand(cores, "it does not know the boot loader", "the kernel's arguments")
    })?;
    match &lacking(&next, cores)[..] {
        [] => Ok(Isolation::AwaitsReboot),
        lacking => BootChange::plan(&whole, cores, lacking).map(Isolation::Missing),
    }
}

fn by_hand(cores: &CpuList, cause: &str, place: &str) -> Obstacle {
    let line = arguments(cores).join(" ");
    Obstacle::new(
        format!("CPUs {cores} are not isolated, and the agent cannot change that, since {cause}"),
        format!("put `{line}` in {place}, and reboot; or unset CORE_ISOLATION"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::settings::Parse;

    #[test]
    fn arguments_count_by_their_cpus() {
        let cores = CpuList::parse("2-4").unwrap();
        for (line, expected) in [
            ("ro isolcpus=managed_irq,domain,2,3,4 nohz_full=2-9 rcu_nocbs=2-3,4", ""),
            ("isolcpus=2-4 nohz_full=2-4", "rcu_nocbs=2-4"),
            ("isolcpus=2-3 nohz_full=2-4 rcu_nocbs=2-4", "isolcpus=2-4"),
            ("isolcpus=2-4 nohz_full=2-4 rcu_nocbs=2-4 isolcpus=9", "isolcpus=2-4"),
            ("x.isolcpus=2-4 nohz_full=2-4 rcu_nocbs=2-4", "isolcpus=2-4"),
        ] {
            let given = Vec::from_iter(line.split(' ').map(str::to_owned));
            assert_eq!(lacking(&given, &cores).join(" "), expected, "{line}");
        }
    }
}
