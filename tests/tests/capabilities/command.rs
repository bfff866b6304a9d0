//! `spdk-agent probe`

use serde_json::{Value, json};

use crate::host::{LOADED, NQN, PlainHost};

#[test]
fn json_tells_true_false_and_unknown_apart() {
    let report = PlainHost::new().probe(&["--json"]).json();
    let capabilities = &report["capabilities"];
    assert_eq!(report["kernel_release"], "6.12.0-test");
    assert_eq!(
        capabilities["nbd"],
        json!({"capable": true, "reason": "nbd is loaded", "modules": [
            {"name": "nbd", "state": "loaded", "evidence": "/proc/modules lists it"},
        ]})
    );
    assert_eq!(capabilities["vdo"]["capable"], false);
    assert_eq!(capabilities["iommu"].get("capable"), Some(&Value::Null));
}

#[test]
fn the_table_shows_the_evidence_and_the_hosts_own_nqn() {
    let host = PlainHost::new();
    host.write(NQN, "nqn.2014-08.org.example:shared\n");
    let table = host.probe(&[]).success();
    let vdo = table.lines().find(|line| line.starts_with("vdo ")).unwrap();
    assert!(vdo.contains(" false ") && vdo.contains("dm_vdo is loadable"), "{table}");
    assert!(table.contains("nqn.2014-08.org.example:shared"), "{table}");
    assert_eq!(std::fs::read(host.path(NQN)).unwrap(), b"nqn.2014-08.org.example:shared\n");
}

#[test]
fn require_fails_for_false_and_for_unknown_and_refuses_a_typo() {
    let host = PlainHost::new();
    host.probe(&["--require", "nbd"]).success();

    let missing = host.probe(&["--json", "--require", "nbd,vdo", "--require", "iommu"]);
    assert_eq!(missing.code, Some(1));
    assert!(serde_json::from_str::<Value>(&missing.stdout).is_ok(), "{missing:?}");
    let says = |text| missing.stderr.contains(text);
    assert!(says("vdo is false") && says("iommu is unknown") && !says("nbd"), "{missing:?}");

    let typo = host.probe(&["--require", "vod"]);
    assert!(typo.code == Some(2) && typo.stderr.contains("nvme-tcp"), "{typo:?}");

    host.spoil(LOADED);
    assert_eq!(host.probe(&["--require", "nbd"]).code, Some(1));
}

#[test]
fn nothing_is_loaded_for_a_folder_of_plain_files() {
    let host = PlainHost::new();
    let finished = host.probe(&["--load"]);
    assert!(finished.stderr.contains("loading nothing"), "{finished:?}");
    assert!(finished.success().contains("dm_vdo is loadable") && !host.ran_modprobe());
}
