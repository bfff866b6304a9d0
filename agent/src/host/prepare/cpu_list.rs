//! A list of CPUs, as the kernel and the kubelet take one.

use std::fmt;

use probes::Host;
use probes::cpu::{Cpus, parse_list};

use super::Obstacle;
use crate::base::settings::Parse;

/// It keeps its spelling: OpenShift reboots a node for `0-1` in place of `0,1`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CpuList {
    ids: Vec<u32>,
    text: String,
}

impl CpuList {
    /// Whether `text` lists these CPUs, and perhaps others.
    pub fn is_within(&self, text: &str) -> bool {
        parse_list(text).is_some_and(|ids| self.ids.iter().all(|id| ids.contains(id)))
    }

    /// How many CPUs the host has beside these. All must be online, and they must leave one.
    ///
    /// `origin` is where the list comes from.
    pub fn count_others(&self, host: &Host, origin: &str) -> Result<usize, Obstacle> {
        let online = Cpus::read(host)?.online;
        let problem = match self.ids.iter().find(|cpu| !online.contains(cpu)) {
            Some(cpu) => format!("{origin} is {self}, but CPU {cpu} is not online"),
            None if self.ids.len() == online.len() => format!("{origin} is {self}, every CPU"),
            None => return Ok(online.len() - self.ids.len()),
        };
        let fix = format!("name some of the host's {} online CPUs", online.len());
        Err(Obstacle::new(problem, fix))
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Parse for CpuList {
    fn parse(text: &str) -> Result<Self, String> {
        // simplyblock pastes the value into YAML, where a single CPU needs quotes.
        let items = Vec::from_iter(text.trim().trim_matches(['"', '\'']).split(',').map(str::trim));
        let is_item = |item: &&str| {
            !item.is_empty() && item.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
        };
        let text = items.join(",");
        let ids = parse_list(&text).filter(|_| items.iter().all(is_item));
        Ok(Self { ids: ids.ok_or("expected a list of CPUs, such as 0,1 or 0-3,32-35")?, text })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_holds_nothing_but_cpus() {
        for (given, kept) in [("0,1", "0,1"), (" 0-3, 8 ", "0-3,8"), ("\"0\"", "0")] {
            assert_eq!(CpuList::parse(given).unwrap().to_string(), kept);
        }
        for text in ["", ",", "0,", "3-1", "-1", "+1", "0 1", "a", "0\nx: y", "0-4294967295"] {
            assert!(CpuList::parse(text).is_err(), "{text:?}");
        }
        let list = CpuList::parse("0,1").unwrap();
        assert!(list.is_within("0-2") && !list.is_within("0") && !list.is_within(""));
    }
}
