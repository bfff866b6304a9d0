//! The methods that change nothing, write no file and return no key material.

use std::collections::HashMap;
use std::sync::LazyLock;

/// A line for each method, with its harmless parameters. `name=JSON` is harmless with that value only.
static METHODS: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let lines = include_str!("read_only.txt").lines().map(str::split_whitespace);
    lines.filter_map(|mut words| Some((words.next()?, words.collect()))).collect()
});

/// `parameters` are names, each with its value as JSON.
pub fn allows(method: &str, parameters: &[(String, String)]) -> bool {
    METHODS.get(method).is_some_and(|harmless| {
        parameters.iter().all(|(name, value)| {
            harmless.iter().any(|it| match it.split_once('=') {
                Some(pair) => pair == (name, value),
                None => it == name,
            })
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names that each release registers, in all of its optional modules. For 26.09, those that
    /// its own Python package calls.
    const RELEASES: [&str; 3] = [
        include_str!("../tests/fixtures/methods-24.05.txt"),
        include_str!("../tests/fixtures/methods-26.05.txt"),
        include_str!("../tests/fixtures/methods-26.09.txt"),
    ];

    /// They sound as if they only read.
    const LEFT_OUT: [(&str, &str); 8] = [
        ("accel_crypto_keys_get", "returns keys"),
        ("bdev_opal_get_info", "tries a drive's password"),
        ("bdev_rbd_get_clusters_info", "returns Ceph's key"),
        ("blobfs_detect", "opens the bdev for writing"),
        ("env_dpdk_get_mem_stats", "writes a file"),
        ("framework_get_config", "returns keys and CHAP secrets"),
        ("iscsi_get_auth_groups", "returns CHAP secrets"),
        ("keyring_get_keys", "tells where keys are kept"),
    ];

    #[test]
    fn every_method_of_spdk_that_sounds_read_only_has_been_judged() {
        let sounds_so = |method: &&str| {
            let verbs = ["get", "status", "dump", "check", "wait", "detect"];
            method.split('_').any(|word| verbs.contains(&word))
        };
        let mut expected =
            Vec::from_iter(RELEASES.iter().flat_map(|it| it.lines()).filter(sounds_so));
        expected.sort_unstable();
        expected.dedup();
        let mut judged = Vec::from_iter(METHODS.keys().copied().chain(LEFT_OUT.map(|it| it.0)));
        judged.sort_unstable();
        assert_eq!(judged, expected);
    }
}
