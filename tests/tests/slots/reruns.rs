//! What a run does with the file of an earlier one.

use std::net::TcpListener;

use serde_json::json;
use spdk_agent_tests::cluster::{Cluster, paths};
use spdk_agent_tests::{Process, run};

use crate::worker::{CONFIG, FIRST, RECORD, SECOND, TWIN, Worker, XFS, expect, fixture};

#[test]
fn the_same_inputs_keep_the_control_planes_sizes_though_spdk_has_the_drives() {
    let (worker, drives) = Worker::configured();
    worker.edit(&[CONFIG, TWIN], |it| it["nodes"][0]["huge_page_memory"] = json!(7_000_000_000u64));
    drives.iter().for_each(|(nvme, _)| _ = nvme.bind("vfio-pci"));
    worker.drive(3);
    let files = worker.files();
    expect(worker.configure("--max-lvol 10"), 0, &["Keeping"]);
    assert_eq!(worker.plan(""), worker.read(CONFIG));
    drives[0].0.unplug();
    expect(worker.configure("--max-lvol 10"), 0, &["Keeping", "(S1) of slot 0 is missing"]);
    assert_eq!(worker.files(), files);
}

#[test]
fn other_inputs_or_another_owner_replan_with_the_drives_that_were_ours() {
    let (worker, drives) = Worker::configured();
    let first = worker.read(CONFIG);
    drives[0].0.bind("vfio-pci");
    drives[1].1.content(0, XFS);
    let flags = "--max-lvol 20 --size-range 500G";
    expect(worker.configure(flags), 0, &["max_lvol was 10 and is 20"]);
    let second = worker.read(CONFIG);
    assert_eq!(second["nodes"][0]["max_lvol"], 20);
    assert_eq!(second["nodes"][0]["ssd_pcis"], json!([FIRST, SECOND]));

    expect(worker.configure(&format!("{flags} --owner green")), 0, &["belongs to \"default\""]);
    assert_eq!(worker.read(RECORD)["owner"], "green");
    assert_eq!(worker.set_aside(), [first, second]);
}

#[test]
fn a_failure_sets_the_earlier_file_aside_and_a_later_run_knows_its_drives() {
    let (worker, drives) = Worker::configured();
    let earlier = worker.read(CONFIG);
    drives.iter().for_each(|(nvme, _)| _ = nvme.bind("vfio-pci"));
    let (files, wrong) = (worker.files(), "--max-lvol 10 --sockets-to-use 3");
    expect(worker.configure(&format!("{wrong} --dry-run")), 1, &["no socket 3"]);
    assert_eq!(worker.files(), files);

    expect(worker.configure(wrong), 1, &["no socket 3", "set aside as"]);
    assert!([CONFIG, TWIN, RECORD].iter().all(|name| !worker.state(name).exists()));
    assert_eq!(worker.configure("--max-lvol 10 --json").json(), earlier);
    assert_eq!(worker.set_aside(), [earlier]);
}

#[test]
fn failing_to_set_the_file_aside_is_fatal() {
    let (worker, _) = Worker::configured();
    let files = worker.files();
    // A folder that has room for what is in it, and for nothing more.
    let folder = worker.state("").display().to_string();
    worker.sandbox.cover(&folder);
    files.iter().for_each(|(name, text)| worker.write(name, text));
    run(worker.sandbox.command("mount").args(["--no-mtab", "-o", "remount,nr_inodes=5", &folder]))
        .success();

    expect(
        worker.configure("--max-lvol 10 --sockets-to-use 3"),
        1,
        &["no socket 3", "cannot be set aside"],
    );
    expect(worker.configure("--max-lvol 20"), 1, &["cannot be set aside"]);
    assert_eq!(worker.files(), files);
    run(worker.sandbox.command("umount").args(["--no-mtab", &folder])).success();
}

#[test]
fn nothing_changes_while_an_instance_lives() {
    let (worker, drives) = Worker::configured();
    let files = worker.files();
    let assert_untouched = |evidence| {
        for flags in ["--max-lvol 20 --force --yes", "--max-lvol 10 --sockets-to-use 3"] {
            expect(worker.configure(flags), 0, &["warning: SPDK is running", evidence]);
        }
        expect(worker.configure("--upgrade"), 1, &["--upgrade has changed nothing", evidence]);
        expect(worker.configure("--max-lvol 10 --owner green"), 1, &["belongs to \"default\""]);
        assert_eq!(worker.files(), files);
    };
    let spdk = worker.start_spdk();
    assert_untouched("spdk_4420/spdk.sock");
    drop(spdk);

    worker.host.process(4242, "reactor_1", &drives[1].0.bind("vfio-pci").vfio_node());
    assert_untouched("process 4242");
    worker.host.remove("/proc/4242");
    expect(worker.configure("--max-lvol 20"), 0, &["Wrote"]);
}

#[test]
fn nothing_changes_while_this_node_has_an_spdk_pod() {
    let (worker, _) = Worker::configured();
    let (files, cluster) = (worker.files(), Cluster::bare(&worker.sandbox));
    let account = json!({"metadata": {"name": "spdk"}});
    cluster.admin.create("/api/v1/namespaces/simplyblock/serviceaccounts", account);
    for (name, node) in
        [("snode-spdk-pod-4420-abcdef", "a"), ("snode-spdk-pod-4422-abcdef", "b"), ("web", "a")]
    {
        let containers = json!([{"name": "main", "image": "none"}]);
        let spec =
            json!({"nodeName": node, "serviceAccountName": "spdk", "containers": containers});
        cluster.admin.create(paths::PODS, json!({"metadata": {"name": name}, "spec": spec}));
    }
    let flags = format!(
        "--max-lvol 20 --node-name a --kubeconfig {}",
        cluster.admin_kubeconfig().display()
    );
    expect(worker.configure(&flags), 0, &["SPDK is running (in pod snode-spdk-pod-4420-abcdef)"]);
    expect(worker.configure(&format!("{flags} --owner green")), 1, &["belongs to"]);
    assert_eq!(worker.files(), files);

    let status = format!("{}/snode-spdk-pod-4420-abcdef/status", paths::PODS);
    cluster.admin.patch(&status, json!({"status": {"phase": "Failed"}}));
    expect(worker.configure(&flags), 0, &["Wrote"]);
}

#[test]
fn nothing_changes_while_the_pods_cannot_be_listed() {
    let (worker, _) = Worker::configured();
    let files = worker.files();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let kubeconfig = json!({"current-context": "c", "users": [{"name": "u", "user": {}}],
        "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
        "clusters": [{"name": "k", "cluster": {"server": format!("http://127.0.0.1:{port}")}}]});
    worker.sandbox.write("kubeconfig", kubeconfig.to_string());
    let flags = "--max-lvol 20 --node-name worker-1 --kubeconfig kubeconfig";
    expect(worker.configure(flags), 0, &["cannot tell whether SPDK is running"]);
    assert_eq!(worker.files(), files);

    std::fs::remove_file(worker.state(CONFIG)).unwrap();
    expect(worker.configure(flags), 1, &["no config is planned"]);
}

#[test]
fn simplyblocks_own_file_is_adopted_if_it_fits() {
    let worker = Worker::bare();
    let drives = [worker.drive(1), worker.drive(2)];
    drives[0].0.bind("vfio-pci");
    let theirs = fixture("simplyblock.json");
    let install = || {
        let _ = std::fs::remove_file(worker.state(RECORD));
        [CONFIG, TWIN].into_iter().for_each(|name| worker.write(name, &theirs));
    };
    install();
    let spdk = worker.start_spdk();
    expect(worker.configure("--max-lvol 10 --owner blue"), 0, &["Adopting"]);
    drop(spdk);
    expect(worker.configure("--max-lvol 10 --owner blue"), 0, &["Keeping"]);
    assert_eq!((&worker.files()[CONFIG], worker.set_aside().len()), (&theirs, 0));

    for (flags, misfit) in [
        ("--max-lvol 20", "its max_lvol is 10"),
        ("--max-lvol 10 --nodes-per-socket 2", "its slots are on the sockets [0]"),
        ("--max-lvol 10 --pci-blocked 02:00.0", "rule out its drive 0000:02:00.0"),
    ] {
        install();
        expect(worker.configure(flags), 0, &[misfit, "Wrote"]);
    }
    install();
    drives[1].1.mount("/data");
    expect(worker.configure("--max-lvol 10"), 0, &["cannot be adopted", "mounted on /data"]);
    assert_eq!(worker.read(CONFIG)["nodes"][0]["ssd_pcis"], json!([FIRST]));
}

#[test]
fn a_record_of_version_1_is_read_and_a_newer_one_is_left_alone() {
    let (worker, _) = Worker::configured();
    worker.write(RECORD, fixture("record-v1.json"));
    expect(worker.configure("--max-lvol 10 --owner blue"), 0, &["Keeping"]);
    worker.write(RECORD, "{");
    expect(worker.configure("--max-lvol 10"), 0, &["sn_config_record is corrupt", "Adopting"]);
    worker.write(RECORD, r#"{"version": 2}"#);
    let files = worker.files();
    expect(worker.configure("--max-lvol 10"), 1, &["a newer spdk-agent"]);
    assert_eq!(worker.files(), files);
}

#[test]
fn a_journal_of_version_1_is_finished_by_the_next_read() {
    let (worker, _) = Worker::configured();
    std::fs::remove_file(worker.state(TWIN)).unwrap();
    worker.write(CONFIG, fixture("simplyblock.json"));
    worker.write("sn_config_journal", fixture("journal-v1.json"));
    assert_eq!(worker.slots("--json").json()["config"], worker.read(TWIN));
    assert_eq!(Vec::from_iter(worker.files().into_keys()), [CONFIG, TWIN, RECORD]);
}

#[test]
fn a_corrupt_file_is_kept_under_another_name_and_mended() {
    let (worker, _) = Worker::configured();
    let planned = worker.read(CONFIG);
    worker.edit(&[CONFIG, TWIN], |it| it["nodes"][0]["huge_page_memory"] = json!(7_000_000_000u64));
    let good = worker.read(CONFIG);
    worker.write(CONFIG, "{\"nodes\": [");
    expect(worker.configure("--max-lvol 10"), 0, &["is corrupt", "line 1"]);
    assert_eq!(worker.read(CONFIG), good);
    assert!(worker.files().values().any(|text| text == "{\"nodes\": ["));

    [CONFIG, TWIN].into_iter().for_each(|name| worker.write(name, ""));
    assert_eq!(worker.configure("--max-lvol 10 --json").json(), planned);
}

#[test]
fn runs_at_the_same_time_plan_once() {
    let worker = Worker::bare();
    worker.drive(1);
    let start = |_| Process::spawn(&mut worker.command("configure --max-lvol 10"));
    let mut runs = Vec::from_iter((0..8).map(start));
    assert!(runs.iter_mut().all(|run| run.wait().success()));
    assert_eq!(runs.iter().filter(|run| run.stdout().contains("Wrote")).count(), 1);
}
