//! The change of the kubelet's CPU policy, and its way back.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::thread;

use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::{Agent, eventually};

use crate::machine::{CHECKPOINT, CONFIG, OLD_CONFIG, ROLLBACK, Temper, UNIT};
use crate::rig::{BRIEF_WAIT, GOES_ON, Rig, TOPOLOGY};

pub const MARKER: &str = ".cpu_topology_applied";
const JOURNAL: &str = "kubelet-change.json";
const NEW_CONFIG: &str = "# by kubeadm\r\nkind: KubeletConfiguration\r\n\
    cpuManagerReconcilePeriod: 5s # unset\r\nmaxPods: 99\r\ncpuManagerPolicy: static\r\n\
    topologyManagerPolicy: single-numa-node\r\ntopologyManagerScope: pod\r\n\
    reservedSystemCPUs: \"0,1\"";

pub fn one_restart_brings_the_policy_and_the_hugepages(cluster: &Cluster) {
    let rig = Rig::new(cluster, "policy");
    fs::set_permissions(rig.host.path(CONFIG), Permissions::from_mode(0o640)).unwrap();
    rig.assert_doctor(&[TOPOLOGY], "warning", "lacks `cpuManagerPolicy: static`");
    let _agent = rig.launch(&[TOPOLOGY]).switch("--restart-kubelet").spawn();
    rig.start().results();
    assert_settled(&rig, NEW_CONFIG, 1);
    assert_eq!(rig.host.path(CONFIG).metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(rig.text(&format!("{CONFIG}.pre-simplyblock.bak")), OLD_CONFIG);
    assert!(rig.has_state(MARKER));
    rig.assert_doctor(&[TOPOLOGY], "ok", "static");

    // An upgrade of the cluster writes the file anew, and the marker stays.
    fs::write(rig.host.path(CONFIG), OLD_CONFIG).unwrap();
    rig.machine().reboot();
    rig.assert_doctor(&[TOPOLOGY], "warning", "restarts the kubelet");
    rig.drop_pod();
    rig.start().results();
    assert_settled(&rig, NEW_CONFIG, 1);
}

pub fn a_kubelet_that_fails_gets_its_old_settings_back(cluster: &Cluster) {
    let rig = Rig::new(cluster, "failing");
    rig.machine().temper = Temper::Exits;
    let _agent = rig.launch(&[TOPOLOGY]).spawn();
    rig.start().assert_failed(200, "(kubelet.service has failed), and runs with its old settings");
    assert_rolled_back(&rig);
}

pub fn a_crash_loop_is_not_waited_out(cluster: &Cluster) {
    let rig = Rig::new(cluster, "looping");
    let _agent = begin_a_change(&rig);
    rig.machine().restarts = 3;
    rig.keep_starting().assert_failed(200, "has exited 3 times), and runs with its old settings");
    assert_rolled_back(&rig);
}

pub fn a_rollback_spares_what_somebody_else_has_written(cluster: &Cluster) {
    let rig = Rig::new(cluster, "meddled");
    let _agent = begin_a_change(&rig);
    let theirs = format!("{NEW_CONFIG}\r\nmaxPodz: 1");
    fs::write(rig.host.path(CONFIG), &theirs).unwrap();
    rig.machine().temper = Temper::Exits;
    rig.machine().restarts = 3;
    rig.keep_starting()
        .assert_failed(200, "nor with its old settings (kubelet.service has failed)");
    assert_eq!(rig.text(CONFIG), theirs);
}

pub fn a_stale_ready_is_no_sign_of_life(cluster: &Cluster) {
    let rig = Rig::new(cluster, "mute");
    rig.machine().temper = Temper::Mute;
    let _agent = rig.launch(&[TOPOLOGY]).flag("--kubelet-timeout", "4s").spawn();
    rig.start().assert_failed(200, "did not come back with the new CPU policy (after 4s");
    assert_eq!(rig.machine().stopped_with, [OLD_CONFIG, NEW_CONFIG]);
    assert_rolled_back(&rig);
}

pub fn the_health_check_stands_in_for_a_heartbeat(cluster: &Cluster) {
    let rig = Rig::with_pages(cluster, "healthy");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            assert_eq!(head[0], "GET /healthz HTTP/1.1");
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").ok();
        }
    });
    rig.machine().arguments += &format!(" --healthz-port {port}");
    rig.machine().reboot();
    rig.machine().temper = Temper::Mute;
    let _agent = rig.launch(&[TOPOLOGY]).spawn();
    rig.start().results();
    assert_settled(&rig, NEW_CONFIG, 1);
}

pub fn systemd_rolls_back_for_a_dead_agent(cluster: &Cluster) {
    let rig = Rig::new(cluster, "orphan");
    drop(begin_a_change(&rig));
    assert_eq!(rig.machine().rollback[0], ["/usr/bin/sleep", "181"]);
    rig.machine().run_rollback();
    assert_eq!(rig.machine().stopped_with, [OLD_CONFIG, NEW_CONFIG]);
    assert_eq!((&*rig.text(CONFIG), rig.machine().units[UNIT]), (OLD_CONFIG, "active"));
    assert!(rig.host.read(CHECKPOINT).contains("none"));
    rig.assert_doctor(&[TOPOLOGY], "warning", "cut off");

    rig.machine().temper = Temper::Willing;
    let _agent = rig.launch(&[TOPOLOGY]).spawn();
    rig.start().results();
    assert_settled(&rig, NEW_CONFIG, 3);
}

pub fn the_next_agent_keeps_a_change_that_has_worked(cluster: &Cluster) {
    let rig = Rig::new(cluster, "successor");
    drop(begin_a_change(&rig));
    rig.machine().report();
    let _agent = rig.launch(&[TOPOLOGY]).spawn();
    rig.start().results();
    // A rollback that is still armed would take the policy from under the pod.
    assert_settled(&rig, NEW_CONFIG, 1);
}

pub fn the_next_agent_starts_a_kubelet_that_was_left_stopped(cluster: &Cluster) {
    let rig = Rig::new(cluster, "stranded");
    drop(begin_a_change(&rig));
    // As if the agent had died before its write, and the unit were lost.
    rig.machine().stop(UNIT);
    rig.machine().stop(ROLLBACK);
    rig.machine().rollback.clear();
    fs::write(rig.host.path(CONFIG), OLD_CONFIG).unwrap();
    let agent = rig.launch(&[TOPOLOGY, BRIEF_WAIT]).spawn();
    // This keeps a new change off, so that the rollback is all that happens.
    rig.add_neighbour();
    rig.keep_starting().assert_failed(200, "could end the SPDK on port 9000");
    assert_settled(&rig, OLD_CONFIG, 2);
    assert!(!rig.machine().rollback.is_empty(), "unguarded:\n{}", agent.process.log());
}

pub fn a_failed_change_refuses_no_start_on_a_kubelet_that_will_do(cluster: &Cluster) {
    let rig = Rig::with_pages(cluster, "adequate");
    let adequate = NEW_CONFIG.replace("Scope: pod", "Scope: container");
    fs::write(rig.host.path(CONFIG), &adequate).unwrap();
    rig.machine().reboot();
    rig.host.remove("/usr/bin/mv");
    let agent = rig.launch(&[TOPOLOGY]).spawn();
    rig.start().results();
    assert_settled(&rig, &adequate, 0);
    assert!(agent.process.log().contains("the host has no mv") && !rig.has_state(MARKER));
}

pub fn a_retry_joins_the_change_and_learns_of_its_failure(cluster: &Cluster) {
    let rig = Rig::new(cluster, "patient");
    let agent = begin_a_change(&rig);
    rig.start().assert_failed(200, GOES_ON);
    assert_eq!(rig.machine().starts, 1);

    rig.machine().stop(UNIT);
    rig.machine().units.insert(UNIT.into(), "failed");
    eventually("the change ends", || agent.process.log().contains("cannot prepare the host"));
    assert_rolled_back(&rig);
    rig.start().assert_failed(200, "runs with its old settings again");

    rig.machine().temper = Temper::Willing;
    rig.start().assert_failed(200, GOES_ON);
    eventually("the change ends by itself", || rig.has_state(MARKER));
    assert!(rig.pod_path().is_none());
    rig.keep_starting().results();
    assert_settled(&rig, NEW_CONFIG, 3);
}

/// Returns an agent that waits for a kubelet which it has restarted.
fn begin_a_change(rig: &Rig) -> Agent {
    rig.machine().temper = Temper::Mute;
    let agent = rig.launch(&[TOPOLOGY, BRIEF_WAIT]).spawn();
    rig.start().assert_failed(200, GOES_ON);
    eventually("the kubelet is restarted", || rig.machine().starts == 1);
    assert!(rig.has_state(JOURNAL));
    agent
}

#[track_caller]
fn assert_rolled_back(rig: &Rig) {
    assert_settled(rig, OLD_CONFIG, 2);
    assert!(!rig.has_state(MARKER) && rig.pod_path().is_none());
}

/// The kubelet runs with `config`, after so many `starts`, and nothing is left of a change.
#[track_caller]
fn assert_settled(rig: &Rig, config: &str, starts: u32) {
    assert_eq!(rig.text(CONFIG), config);
    let (units, started) = {
        let machine = rig.machine();
        (machine.units.clone(), machine.starts)
    };
    assert_eq!((units, started), ([(UNIT.to_owned(), "active")].into(), starts));
    assert!(!rig.has_state(JOURNAL) && !rig.host.path(format!("{CONFIG}.spdk-agent-old")).exists());
}
