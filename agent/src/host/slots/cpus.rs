//! Sets of CPUs, in the three ways that they are written: masks, `l-cores` and ranges.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use probes::cpu::{Cpus, pod_cpuset};
use probes::{Host, Unreadable};

pub type Cpu = u32;

/// The most that Linux can be built for.
pub const MAX_CPUS: Cpu = 8192;

/// Lower-case hex of any width, such as `0xf6`.
pub fn mask(cpus: &[Cpu]) -> String {
    let digit = |place: Cpu| {
        let bits = cpus.iter().filter(|cpu| *cpu / 4 == place);
        format!("{:x}", bits.fold(0u8, |digit, cpu| digit | 1 << (cpu % 4)))
    };
    let highest = cpus.iter().max().map_or(0, |cpu| cpu / 4);
    format!("0x{}", (0..=highest).rev().map(digit).collect::<String>())
}

/// The CPUs of a mask, in order.
pub fn parse_mask(text: &str) -> anyhow::Result<Vec<Cpu>> {
    let lower = text.trim().to_lowercase();
    let digits = lower.strip_prefix("0x").unwrap_or(&lower).chars().rev();
    let digits: Option<Vec<_>> = digits.map(|digit| digit.to_digit(16)).collect();
    let digits = digits
        .filter(|digits| (1..=MAX_CPUS as usize / 4).contains(&digits.len()))
        .with_context(|| format!("cpu_mask {text:?} is not a hex mask, such as 0xf6"))?;
    let is_set = |cpu: &Cpu| digits[*cpu as usize / 4] >> (cpu % 4) & 1 == 1;
    Ok((0..digits.len() as Cpu * 4).filter(is_set).collect())
}

/// Such as `0@1,1@2,2@4`.
pub fn l_cores(cpus: &[Cpu]) -> String {
    let pairs = cpus.iter().enumerate().map(|(index, cpu)| format!("{index}@{cpu}"));
    pairs.collect::<Vec<_>>().join(",")
}

/// The `index@cpu` pairs of `l-cores`.
pub fn parse_l_cores(text: &str) -> anyhow::Result<Vec<(usize, Cpu)>> {
    let pair = |pair: &str| {
        let (index, cpu) = pair.split_once('@')?;
        Some((index.parse().ok()?, cpu.parse().ok()?))
    };
    text.split(',')
        .map(|text| pair(text).with_context(|| format!("{text:?} in l-cores is not INDEX@CPU")))
        .collect()
}

/// As the kernel lists them, such as `1-2,4-7`.
pub fn ranges<'a>(cpus: impl IntoIterator<Item = &'a Cpu>) -> String {
    let sorted = Vec::from_iter(cpus.into_iter().collect::<BTreeSet<_>>());
    let runs = sorted.chunk_by(|low, high| **high - **low == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    if sorted.is_empty() { "none".into() } else { runs.collect::<Vec<_>>().join(",") }
}

/// The CPUs that SPDK can run on: those online, and in the pods' cpuset where the host shows one.
pub fn allowed_cpus(host: &Host, cpus: &Cpus) -> Result<Vec<Cpu>, Unreadable> {
    let cpuset = pod_cpuset(host)?;
    let is_allowed = |cpu: &Cpu| cpuset.as_ref().is_none_or(|cpuset| cpuset.contains(cpu));
    Ok(cpus.online.iter().copied().filter(is_allowed).collect())
}

/// Refuses cores that SPDK could not run on, since it would crash at its start.
pub fn check_cores_allowed(requested: &[Cpu], allowed: &[Cpu]) -> anyhow::Result<()> {
    ensure!(
        requested.iter().all(|cpu| allowed.contains(cpu)),
        "CPUs {} are asked for, but only {} are available (online, and in the pods' cpuset)",
        ranges(requested),
        ranges(allowed)
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_have_any_width() {
        for (cpus, text) in [
            (&[0, 2, 4, 6][..], "0x55"),
            (&[], "0x0"),
            (&[1, 130], "0x400000000000000000000000000000002"),
        ] {
            assert_eq!(mask(cpus), text);
            assert_eq!(parse_mask(text).unwrap(), cpus);
        }
        assert_eq!(parse_mask(" 0X00F6").unwrap(), [1, 2, 4, 5, 6, 7]);
        for text in ["", "0x", "0xg", "1-4"] {
            assert!(parse_mask(text).is_err(), "{text}");
        }
    }

    #[test]
    fn cores_outside_the_allowed_set_are_refused_showing_both_sets() {
        let refusal = check_cores_allowed(&[1, 2], &[4, 5, 6, 7]).unwrap_err().to_string();
        assert!(refusal.starts_with("CPUs 1-2 are asked for, but only 4-7 are available"));
        assert!(check_cores_allowed(&[4, 1], &[4, 5, 6, 7]).is_err());
        check_cores_allowed(&[4, 7], &[4, 5, 6, 7]).unwrap();
    }
}
