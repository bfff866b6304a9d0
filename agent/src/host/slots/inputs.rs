//! The settings that shape a plan, read as people type them.

use std::collections::BTreeSet;

use super::persist::MAX_LVOL;
use super::size::size;
use super::stamp::{Filters, Inputs, SizeRange};
use super::tenants::{TENANTS, Tenant};
use crate::base::folders::shell_word;
use crate::base::settings::{Parse, Setting, Settings, Sources};

const MAX_LVOLS: Setting = Setting::value("max-lvol", "N", "Subsystems per slot, from 1 to 75")
    .env(&["MAX_SUBSYS_COUNT", "MAX_LVOL"]);
const MAX_SIZE: Setting =
    Setting::value("max-size", "SIZE", "Least hugepage memory per slot; a bare number is GB")
        .default("0")
        .env(&["MAX_SIZE"]);
const SOCKETS_TO_USE: Setting =
    Setting::value("sockets-to-use", "LIST", "The NUMA nodes that get slots, in the slots' order")
        .default("0")
        .env(&["SOCKETS_TO_USE"]);
const NODES_PER_SOCKET: Setting =
    Setting::value("nodes-per-socket", "N", "Slots per socket, 1 or 2")
        .default("1")
        .env(&["NODES_PER_SOCKET"]);
const CORES_PERCENTAGE: Setting = Setting::value(
    "cores-percentage",
    "PERCENT",
    "The share of a socket's CPUs that its slots get, up to 99; with 0, all but a few",
)
.default("0");
const PCI_ALLOWED: Setting =
    Setting::value("pci-allowed", "LIST", "Use the NVMe drives at these addresses")
        .env(&["PCI_ALLOWED"]);
const PCI_BLOCKED: Setting =
    Setting::value("pci-blocked", "LIST", "Never use the NVMe drives at these addresses")
        .env(&["PCI_BLOCKED"]);
const DEVICE_MODEL: Setting =
    Setting::value("device-model", "MODEL", "Use the NVMe drives of this model")
        .env(&["DEVICE_MODEL"]);
const SIZE_RANGE: Setting = Setting::value(
    "size-range",
    "MIN[-MAX]",
    "Use the NVMe drives whose size is between these; a bare number is bytes",
)
.env(&["SIZE_RANGE"]);
const NVME_DEVICES: Setting = Setting::value(
    "nvme-devices",
    "LIST",
    "Use the NVMe drives with these namespaces, such as nvme0n1",
)
.env(&["NVME_DEVICES"]);
const LBLK: Setting = Setting::switch("lblk", "Use kernel block devices instead of NVMe drives");
const BLK_NAMES: Setting =
    Setting::value("blk-names", "LIST", "Use the disks or partitions with these /dev/disk links");
const BLK_NAMES_EXCLUDE: Setting =
    Setting::value("blk-names-exclude", "LIST", "Never use the disks with these /dev/disk links");
const BLK_SERIALS: Setting =
    Setting::value("blk-serials", "LIST", "Use the disks or partitions with these serials");
const JM_PERCENT: Setting =
    Setting::value("jm-percent", "PERCENT", "The journal's share, when lblk mode uses partitions")
        .default("3");

/// The inputs, unless there is no `--max-lvol`.
impl Settings for Option<Inputs> {
    fn read(sources: &mut Sources) -> Self {
        let max_lvol = sources.optional::<Within<1, MAX_LVOL>>(&MAX_LVOLS);
        let Gigabytes(max_size) = sources.get(&MAX_SIZE);
        let Sockets(sockets_to_use) = sources.get(&SOCKETS_TO_USE);
        let nodes_per_socket = sources.get::<Within<1, 2>>(&NODES_PER_SOCKET).0 as usize;
        let Within::<0, 99>(percent) = sources.get(&CORES_PERCENTAGE);
        let (cores_percentage, filters) =
            ((percent > 0).then_some(percent), Filters::read(sources));
        let tenants = Vec::from_iter(Tenant::read_all(sources).into_iter().map(|it| it.name));
        let slots = sockets_to_use.len() * nodes_per_socket;
        if tenants.len() > slots {
            sources.complain(format!(
                "{} tenants need a slot each, and --sockets-to-use and --nodes-per-socket give {slots}",
                tenants.len()
            ));
        }
        Some(Inputs {
            max_lvol: max_lvol?.0,
            max_size,
            sockets_to_use,
            nodes_per_socket,
            cores_percentage,
            tenants,
            filters,
        })
    }
}

impl Inputs {
    /// The flags that give them.
    pub fn flags(&self) -> String {
        fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> Option<String> {
            let items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
            (!items.is_empty()).then(|| items.join(","))
        }

        let filters = &self.filters;
        let bounds = |range: SizeRange| match range.below {
            Some(below) => format!("{}-{below}", range.above),
            None => range.above.to_string(),
        };
        let values = [
            (MAX_LVOLS.name, list([self.max_lvol])),
            (MAX_SIZE.name, (self.max_size > 0).then(|| format!("{}B", self.max_size))),
            (SOCKETS_TO_USE.name, list(&self.sockets_to_use)),
            (NODES_PER_SOCKET.name, list([self.nodes_per_socket])),
            (CORES_PERCENTAGE.name, list(self.cores_percentage)),
            (TENANTS.name, list(&self.tenants)),
            (PCI_ALLOWED.name, list(&filters.pci_allowed)),
            (PCI_BLOCKED.name, list(&filters.pci_blocked)),
            (DEVICE_MODEL.name, filters.device_model.clone()),
            (SIZE_RANGE.name, filters.size_range.map(bounds)),
            (NVME_DEVICES.name, list(&filters.nvme_devices)),
            (BLK_NAMES.name, list(&filters.blk_names)),
            (BLK_NAMES_EXCLUDE.name, list(&filters.blk_names_exclude)),
            (BLK_SERIALS.name, list(&filters.blk_serials)),
            (JM_PERCENT.name, list(filters.jm_percent)),
        ];
        let flag = |(name, value): (&str, Option<String>)| {
            Some(format!("--{name} {}", shell_word(value?)))
        };
        let switch = filters.lblk.then(|| format!("--{}", LBLK.name));
        Vec::from_iter(values.into_iter().filter_map(flag).chain(switch)).join(" ")
    }

    /// Complains unless they were given.
    pub fn require(sources: &mut Sources) {
        if sources.find(&MAX_LVOLS).is_none() {
            sources.complain(format!(
                "--max-lvol or MAX_SUBSYS_COUNT is not set ({})",
                MAX_LVOLS.help
            ));
        }
    }
}

impl Settings for Filters {
    fn read(sources: &mut Sources) -> Self {
        let lblk = sources.get(&LBLK);
        let model = sources.optional::<Text>(&DEVICE_MODEL).map(|Text(model)| model);
        let filters = Self {
            pci_allowed: set::<Address>(sources, &PCI_ALLOWED, |it| it.0),
            pci_blocked: set::<Address>(sources, &PCI_BLOCKED, |it| it.0),
            device_model: model.filter(|model| !model.is_empty()),
            size_range: sources.optional(&SIZE_RANGE).flatten(),
            nvme_devices: set(sources, &NVME_DEVICES, |name: String| {
                name.trim_start_matches("/dev/").to_owned()
            }),
            lblk,
            blk_names: set(sources, &BLK_NAMES, |name| name),
            blk_names_exclude: set(sources, &BLK_NAMES_EXCLUDE, |name| name),
            blk_serials: set(sources, &BLK_SERIALS, |serial| serial),
            jm_percent: Some(sources.get::<Within<0, 100>>(&JM_PERCENT).0).filter(|_| lblk),
        };
        filters.conflicts().for_each(|conflict| sources.complain(conflict));
        filters
    }
}

impl Filters {
    fn conflicts(&self) -> impl Iterator<Item = &'static str> {
        let given = |lists: &[&BTreeSet<String>]| lists.iter().filter(|it| !it.is_empty()).count();
        let addresses = given(&[&self.pci_allowed, &self.pci_blocked]);
        let nvme = addresses > 0 || self.filters_by_kind() || !self.nvme_devices.is_empty();
        let block = given(&[&self.blk_names, &self.blk_names_exclude, &self.blk_serials]);
        [
            (addresses > 1, "--pci-allowed and --pci-blocked exclude each other"),
            (
                self.lblk && nvme,
                "--lblk excludes --pci-allowed, --pci-blocked, --device-model, --size-range \
                 and --nvme-devices",
            ),
            (block > 1, "give only one of --blk-names, --blk-names-exclude and --blk-serials"),
            (
                block > 0 && !self.lblk,
                "--blk-names, --blk-names-exclude and --blk-serials need --lblk",
            ),
        ]
        .into_iter()
        .filter_map(|(applies, conflict)| applies.then_some(conflict))
    }

    pub fn filters_by_kind(&self) -> bool {
        self.device_model.is_some() || self.size_range.is_some()
    }
}

fn set<T: Parse>(
    sources: &mut Sources,
    setting: &'static Setting,
    text: fn(T) -> String,
) -> BTreeSet<String> {
    sources.optional::<Vec<T>>(setting).into_iter().flatten().map(text).collect()
}

/// Unlike a `String` it may be empty, as a flag filled from an empty variable is.
struct Text(String);

impl Parse for Text {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.trim().to_owned()))
    }
}

struct Within<const LOW: u64, const HIGH: u64>(u64);

impl<const LOW: u64, const HIGH: u64> Parse for Within<LOW, HIGH> {
    fn parse(text: &str) -> Result<Self, String> {
        let number = text.trim().parse().ok().filter(|number| (LOW..=HIGH).contains(number));
        number.map(Self).ok_or_else(|| format!("expected a whole number from {LOW} to {HIGH}"))
    }
}

struct Sockets(Vec<u32>);

impl Parse for Sockets {
    fn parse(text: &str) -> Result<Self, String> {
        let sockets = Vec::<Within<0, 1023>>::parse(text)?;
        let sockets = Vec::from_iter(sockets.iter().map(|socket| socket.0 as u32));
        if sockets.is_empty() || BTreeSet::from_iter(&sockets).len() < sockets.len() {
            return Err("expected a list such as 0,1, with each socket once".into());
        }
        Ok(Self(sockets))
    }
}

/// A PCI address, spelled out as sysfs does.
struct Address(String);

impl Parse for Address {
    fn parse(text: &str) -> Result<Self, String> {
        let address = text.parse::<probes::PciAddress>().map_err(|error| error.to_string())?;
        Ok(Self(address.to_string()))
    }
}

/// A size in bytes, of which a bare number gives the gigabytes.
struct Gigabytes(u64);

impl Parse for Gigabytes {
    fn parse(text: &str) -> Result<Self, String> {
        let is_bare = text.trim().ends_with(|last: char| last.is_ascii_digit());
        size(&if is_bare { format!("{}G", text.trim()) } else { text.into() }).map(Self)
    }
}

impl Parse for Option<SizeRange> {
    fn parse(text: &str) -> Result<Self, String> {
        let range = match text.split_once('-') {
            None if text.trim().is_empty() => return Ok(None),
            None => SizeRange { above: size(text)?, below: None },
            Some((low, high)) => SizeRange { above: size(low)?, below: Some(size(high)?) },
        };
        if range.below.is_some_and(|below| below <= range.above) {
            return Err("expected MIN-MAX with MIN below MAX; both are exclusive".into());
        }
        Ok(Some(range))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in [
            ("1.5T", 1_500_000_000_000),
            (" 500 GB ", 500_000_000_000),
            ("1K", 1000),
            ("1kib", 1024),
            ("2Gi", 2 << 30),
            ("0.5", 500_000_000),
            ("7", 7_000_000_000),
            ("7B", 7),
        ] {
            assert_eq!(Gigabytes::parse(text).map(|size| size.0), Ok(bytes), "{text}");
        }
        for text in ["", "-1", "1,5T", "1 5G", "lots", "1X", "99999999P"] {
            assert!(Gigabytes::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_size_range_excludes_its_bounds() {
        let range = Option::<SizeRange>::parse("1000 - 2K").unwrap().unwrap();
        assert_eq!(
            [1000, 1001, 1999, 2000].map(|it| range.contains(it)),
            [false, true, true, false]
        );
        for text in ["2T-1T", "1T-1T", "1T-", "-1T", "1-2-3"] {
            assert!(Option::<SizeRange>::parse(text).is_err(), "{text}");
        }
    }
}
