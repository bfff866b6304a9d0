//! `spdk-agent config`, with no agent running.

use super::*;

#[test]
fn save_diff_and_restore_need_no_agent() {
    let sandbox = Sandbox::enter();
    let mut spdk = Spdk::running(&sandbox);
    assert!(config(&sandbox, &spdk, &["diff"]).stderr.contains("nothing is saved"));
    ["gone", "grown"].into_iter().for_each(|name| spdk.create_bdev(name));
    config(&sandbox, &spdk, &["save"]).success();
    let before = live(&spdk);
    assert_eq!(config(&sandbox, &spdk, &["diff"]).success(), "");

    for name in ["gone", "grown"] {
        spdk.call("bdev_null_delete", json!({"name": name}));
    }
    spdk.call("bdev_null_create", json!({"name": "grown", "num_blocks": 16, "block_size": 512}));
    spdk.create_bdev("new");
    let diff = config(&sandbox, &spdk, &["diff"]);
    let lines = "- bdev_null_create gone\n+ bdev_null_create new\n\
                 ~ bdev_null_create grown: num_blocks, uuid\n";
    assert_eq!((diff.code, &*diff.stdout), (Some(1), lines));
    assert!(config(&sandbox, &spdk, &["restore"]).stderr.contains("a configuration of its own"));
    assert_eq!(spdk.bdevs(), ["grown", "new"]);

    spdk.kill();
    assert!(config(&sandbox, &spdk, &["save"]).stderr.contains("cannot reach SPDK"));
    spdk.start();
    assert!(config(&sandbox, &spdk, &["save"]).stderr.contains("new and empty"));
    config(&sandbox, &spdk, &["restore"]).success();
    assert_eq!(live(&spdk), before);
    assert_eq!(config(&sandbox, &spdk, &["restore"]).success(), "Nothing was missing.\n");
}

#[test]
fn a_file_may_have_batches_and_its_keys_are_never_shown() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let bdev = |name| json!({"method": "bdev_null_create", "params": creation(name)});
    // SPDK quotes a serial number that it refuses.
    let params = json!({"nqn": NQN, "serial_number": "SECRET".repeat(5)});
    let calls =
        json!([[bdev("a"), bdev("b")], {"method": "nvmf_create_subsystem", "params": params}]);
    let file = json!({"subsystems": [{"subsystem": "bdev", "config": calls}]});
    let file = sandbox.write("typed.json", format!("\u{feff}{file}\r\n"));
    for verb in ["diff", "restore"] {
        let outcome = config(&sandbox, &spdk, &[verb, "--file", file.to_str().unwrap()]);
        assert!(outcome.code == Some(1) && outcome.stdout.contains(NQN), "{outcome:?}");
        assert!(!format!("{outcome:?}").contains("SECRET"), "{outcome:?}");
    }
    assert_eq!(spdk.bdevs(), ["a", "b"]);
    assert!(saved_text(&sandbox).contains("SECRET"));
}

#[test]
fn a_socket_is_never_paired_with_another_instances_folder() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let save = |port, socket: &std::path::Path| {
        let entry = format!("[[instances]]\nport = {port}\nsocket = '{}'\n", socket.display());
        let settings = sandbox.write("agent.toml", entry);
        config(&sandbox, &spdk, &["save", "--config", settings.to_str().unwrap()])
    };
    assert_eq!(save(4422, &sandbox.path("other.sock")).code, Some(2));
    assert!(save(4430, spdk.socket()).success().contains("4430/config.json"));
    assert!(!sandbox.path(SAVED).exists());
}

#[test]
fn what_spdk_has_beyond_a_restored_file_is_saved() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let old = sandbox.path("old.json");
    spdk.create_bdev("old");
    config(&sandbox, &spdk, &["save", "--file", old.to_str().unwrap()]).success();
    spdk.call("bdev_null_delete", json!({"name": "old"}));
    spdk.create_bdev("new");
    config(&sandbox, &spdk, &["restore", "--force", "--file", old.to_str().unwrap()]).success();
    assert_eq!((spdk.bdevs(), saved(&sandbox)), (vec!["new".into(), "old".into()], live(&spdk)));
}
