//! What a request would do, judged as SPDK decodes it.
//!
//! SPDK refuses a repeated member. So that nothing depends on it, every repeat counts here.

use serde_json::value::RawValue;

use crate::{Request, members, read_only};

/// The parameters that name an object. None of them holds key material.
#[rustfmt::skip]
const NAMING: [&str; 39] = [
    "alias_name", "base_bdev", "base_bdev_name", "base_bdevs", "base_name", "bdev", "bdev_name",
    "cache", "cache_bdev_name", "clone_name", "core_bdev_name", "ctrlr", "delay_bdev_name",
    "dev_name", "dst_bdev_name", "fsdev_name", "host", "hostnqn", "key_name", "lvol_name", "lvs",
    "lvs_name", "lvs_uuid", "name", "names", "nbd_device", "new_name", "nqn", "nsid",
    "nvme_ctrlr_name", "old_name", "parent_name", "raid_bdev", "snapshot_name", "src_lvol_name",
    "subnqn", "tgt_name", "ublk_id", "uuid",
];

/// SPDK 24.05's older names, each with the method that it stands for.
const ALIASES: [(&str, &str); 8] = [
    ("accel_get_engine_info", "accel_get_module_info"),
    ("construct_daos_bdev", "bdev_daos_create"),
    ("delete_daos_bdev", "bdev_daos_delete"),
    ("dsa_scan_accel_engine", "dsa_scan_accel_module"),
    ("enable_vmd", "vmd_enable"),
    ("get_lvol_stores", "bdev_lvol_get_lvstores"),
    ("iaa_scan_accel_engine", "iaa_scan_accel_module"),
    ("ioat_scan_accel_engine", "ioat_scan_accel_module"),
];

/// The method that `method` is a deprecated alias of, or itself.
pub fn current_name(method: &str) -> &str {
    ALIASES.iter().find(|(alias, _)| *alias == method).map_or(method, |(_, current)| current)
}

impl Request {
    /// Every `method` member, decoded.
    pub fn methods(&self) -> Vec<String> {
        self.values_of("method").filter_map(|it| serde_json::from_str(it.get()).ok()).collect()
    }

    /// The id, as it was written.
    pub fn id(&self) -> Option<&RawValue> {
        self.values_of("id").next()
    }

    /// Whether it is known to change nothing, write no file and return no key material.
    ///
    /// A method or a parameter that SPDK 24.05 to 26.09 do not have is not known to.
    pub fn is_read_only(&self) -> bool {
        self.changing_method().is_none()
    }

    /// The method that keeps it from being read-only, with these parameters.
    pub fn changing_method(&self) -> Option<String> {
        let parameters = |params: &'_ RawValue| match params.get() {
            "null" | "[]" => Some(Vec::new()),
            object => {
                let all = members::of(object)?.into_iter();
                Some(Vec::from_iter(all.map(|(name, value)| (name, value.get().to_owned()))))
            }
        };
        let all: Option<Vec<_>> = self.values_of("params").map(parameters).collect();
        let all = all.map(|each| each.concat());
        let is_harmless =
            |method: &str| all.as_ref().is_some_and(|all| read_only::allows(method, all));
        self.methods().iter().find(|method| !is_harmless(current_name(method))).cloned()
    }

    /// The names of the objects that its parameters speak of, and nothing else of them.
    pub fn object_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for (name, value) in self.values_of("params").flat_map(members_of) {
            // As `nvmf_subsystem_add_ns` has it.
            let nested = if name == "namespace" { members_of(value) } else { Vec::new() };
            for (_, value) in
                [(name, value)].iter().chain(&nested).filter(|it| NAMING.contains(&&*it.0))
            {
                let items = serde_json::from_str(value.get()).unwrap_or_else(|_| vec![*value]);
                names.extend(items.into_iter().filter_map(as_name));
            }
        }
        names
    }

    fn values_of(&self, wanted: &str) -> impl Iterator<Item = &RawValue> {
        let all = str::from_utf8(self.as_bytes()).ok().and_then(members::of).unwrap_or_default();
        all.into_iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value)
    }
}

fn members_of(value: &RawValue) -> Vec<(String, &RawValue)> {
    members::of(value.get()).unwrap_or_default()
}

fn as_name(value: &RawValue) -> Option<String> {
    let number = || value.get().parse::<u64>().ok().map(|number| number.to_string());
    serde_json::from_str(value.get()).ok().or_else(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(members: &str) -> Request {
        Request::parse(format!(r#"{{"id":1,{members}}}"#)).unwrap()
    }

    #[test]
    fn only_what_is_known_to_change_nothing_is_read_only() {
        for members in [
            r#""method":"bdev_get_bdevs""#,
            r#""method":"bdev_get_\u0062devs","params":{"n\u0061me":"a"}"#,
            r#""method":"bdev_get_iostat","params":{"reset_mode":"none"}"#,
            r#""method":"get_lvol_stores","params":null"#,
        ] {
            assert!(request(members).is_read_only(), "{members}");
        }
        for members in [
            r#""method":"bdev_get_everything""#,
            r#""method":"bdev_get_bdevs\u0000""#,
            r#""method":"bdev_lvol_delete","method":"bdev_get_bdevs""#,
            r#""method":"bdev_get_bdevs","\u006dethod":"bdev_lvol_delete""#,
            r#""method":"bdev_get_iostat","params":{"\u0072eset_mode":"all"}"#,
            r#""method":"bdev_get_iostat","params":{"reset_mode":"all","reset_mode":"none"}"#,
            r#""method":"bdev_get_iostat","params":{"reset_mode":"all"},"params":{}"#,
            r#""method":"bdev_get_iostat","params":["all"]"#,
            r#""method":"nvmf_get_stats","params":{"reset":true}"#,
        ] {
            assert!(!request(members).is_read_only(), "{members}");
        }
    }

    #[test]
    fn only_names_are_taken_from_the_parameters() {
        let params = r#"{"nqn":"n\u0031","psk":"SECRET","base_bdevs":["a","b",{"key":"SECRET"}],
            "name":{"key":"SECRET"},"namespace":{"bdev_name":"v","nsid":7,"ptpl_file":"SECRET"}}"#;
        let names = request(&format!(r#""method":"m","params":{params}"#)).object_names();
        assert_eq!(names, ["n1", "a", "b", "v", "7"]);
    }
}
