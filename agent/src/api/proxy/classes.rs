//! Sorts calls into lanes, and tells listings from other calls.

use std::time::Duration;

use spdk_client::{Class, Lane, Request};

use crate::base::settings::{Setting, Settings, Sources};

const URGENT_TIMEOUT: Setting =
    Setting::value("urgent-timeout", "TIME", "A call with an X-RPC-Timeout up to this is urgent")
        .default("1");
const RESERVED_METHODS: Setting =
    Setting::value("reserved-methods", "NAMES", "Methods that may take the reserved places").default(
        "jc_lease_renew, jc_ha_status, nvmf_port_block, nvmf_port_unblock, bdev_distrib_check_inflight_io, \
         bdev_lvol_set_leader_all, bdev_distrib_force_to_non_leader, spdk_get_version",
    );
const LISTING_METHODS: Setting = Setting::value(
    "listing-methods",
    "NAMES",
    "Read-only methods that list everything unless they are given a name",
)
.default(
    "bdev_get_bdevs, bdev_get_iostat, bdev_lvol_get_lvols, bdev_lvol_get_lvstores, \
         bdev_nvme_get_controllers, nvmf_get_subsystems, nvmf_get_stats",
);
const SHARE_LISTINGS: Setting =
    Setting::switch("share-listings", "Run identical listings that wait together as one")
        .default("true");

/// Parameters known to change nothing. Any other might, as `reset_mode` does.
const FILTERS: [&str; 3] = ["lvs_name", "lvs_uuid", "tgt_name"];

#[derive(Debug, Clone)]
pub struct Classifier {
    urgent_timeout: Duration,
    reserved_methods: Vec<String>,
    listing_methods: Vec<String>,
    share_listings: bool,
}

impl Settings for Classifier {
    fn read(sources: &mut Sources) -> Self {
        Self {
            urgent_timeout: sources.get(&URGENT_TIMEOUT),
            reserved_methods: sources.get(&RESERVED_METHODS),
            listing_methods: sources.get(&LISTING_METHODS),
            share_listings: sources.get(&SHARE_LISTINGS),
        }
    }
}

impl Classifier {
    pub fn is_urgent(&self, timeout: Option<Duration>) -> bool {
        timeout.is_some_and(|timeout| timeout <= self.urgent_timeout)
    }

    /// `timeout` is the one that the caller stated.
    pub fn classify(&self, request: &Request, timeout: Option<Duration>) -> Class {
        let is_among =
            |methods: &[String]| methods.iter().any(|method| **method == **request.method());
        let lane = if is_among(&self.reserved_methods) {
            Lane::Reserved
        } else if self.is_urgent(timeout) {
            Lane::Urgent
        } else {
            Lane::Normal
        };
        if !is_among(&self.listing_methods) {
            return Class { lane, bulk: false, shareable: false };
        }
        let names = request.parameter_names();
        let is_lookup = names.iter().flatten().any(|name| selects(request.method(), name));
        let is_read_only =
            names.is_some_and(|names| names.iter().all(|name| FILTERS.contains(&name.as_str())));
        Class {
            lane,
            bulk: !is_lookup,
            shareable: self.share_listings && is_read_only && !is_lookup,
        }
    }
}

/// Whether `parameter` makes a listing method look up what is named.
fn selects(method: &str, parameter: &str) -> bool {
    matches!(
        (method, parameter),
        (_, "name" | "names" | "nqn" | "uuid") | ("bdev_lvol_get_lvstores", "lvs_name")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify(method: &str, params: &str, milliseconds: u64) -> (Lane, bool, bool) {
        let request =
            Request::parse(format!(r#"{{"id":1,"method":"{method}","params":{params}}}"#)).unwrap();
        let class = Classifier::read(&mut Sources::default())
            .classify(&request, Some(Duration::from_millis(milliseconds)));
        (class.lane, class.bulk, class.shareable)
    }

    #[test]
    fn the_name_decides_the_lane_and_then_the_timeout() {
        assert_eq!(classify("nvmf_port_block", "{}", 5000).0, Lane::Reserved);
        assert_eq!(classify("distr_status_events_update", "{}", 1000).0, Lane::Urgent);
        assert_eq!(classify("distr_status_events_update", "{}", 1001).0, Lane::Normal);
    }

    #[test]
    fn only_listings_are_bulk_and_only_read_only_ones_are_shared() {
        for (method, params, bulk, shareable) in [
            ("bdev_get_bdevs", "null", true, true),
            ("bdev_lvol_get_lvols", r#"{"lvs_name":"a"}"#, true, true),
            ("bdev_get_bdevs", r#"{"name":"a"}"#, false, false),
            ("bdev_lvol_get_lvstores", r#"{"lvs_name":"a"}"#, false, false),
            ("bdev_get_iostat", r#"{"reset_mode":"all"}"#, true, false),
            ("bdev_get_iostat", r#"{"\u0072eset_mode":"all"}"#, true, false),
            ("bdev_get_iostat", r#"["all"]"#, true, false),
            ("bdev_reset_iostat", "null", false, false),
        ] {
            assert_eq!(
                classify(method, params, 5000),
                (Lane::Normal, bulk, shareable),
                "{method} {params}"
            );
        }
    }
}
