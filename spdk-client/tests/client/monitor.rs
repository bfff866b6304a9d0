//! The monitor, and the proof of death.

use std::fs::File;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use spdk_client::sim::{Flavor, Options, Simulator};
use spdk_client::{Client, Limits, Link, Monitor, Stage, is_provably_dead};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::rig::{Folder, PATIENCE, until, version};

struct Findings(UnboundedReceiver<Link>);

impl Findings {
    fn of(client: &Client) -> Self {
        let (report, findings) = unbounded_channel();
        tokio::spawn(
            Monitor::new(client, Duration::from_millis(200))
                .run(move |link| drop(report.send(link))),
        );
        Self(findings)
    }

    async fn next(&mut self) -> Link {
        tokio::time::timeout(PATIENCE, self.0.recv()).await.unwrap().unwrap()
    }

    async fn skip_to(&mut self, wanted: fn(&Link) -> bool) -> Link {
        let skipping = async {
            loop {
                let link = self.next().await;
                if wanted(&link) {
                    return link;
                }
            }
        };
        tokio::time::timeout(PATIENCE, skipping).await.unwrap()
    }
}

#[tokio::test]
async fn the_link_fails_after_three_retries_and_still_recovers() {
    let folder = Folder::new();
    let mut findings = Findings::of(&folder.client(|_| {}));
    for expected in 1..=3 {
        let link = findings.next().await;
        assert!(
            matches!(link, Link::Retrying { attempts, .. } if attempts == expected),
            "{link:?}"
        );
    }
    let link = findings.next().await;
    assert!(
        matches!(&link, Link::Failed { attempts: 4, error } if error.contains("No such file")),
        "{link:?}"
    );

    let simulator = folder.simulator();
    findings.skip_to(|link| *link == Link::Connected).await;
    simulator.freeze();
    findings.skip_to(|link| *link == Link::Stalled).await;
    simulator.thaw();
    assert_eq!(findings.next().await, Link::Connected);
    simulator.kill();
    let link = findings.skip_to(|link| !matches!(link, Link::Connected | Link::Stalled)).await;
    assert!(matches!(link, Link::Retrying { attempts: 1, .. }), "{link:?}");
}

#[tokio::test]
async fn limits_follow_the_version() {
    let folder = Folder::new();
    let client = folder.client(|_| {});
    let mut findings = Findings::of(&client);
    for (flavor, limits) in
        [(Flavor::Modern, Limits::MODERN), (Flavor::Simplyblock, Limits::SIMPLYBLOCK)]
    {
        findings.skip_to(|link| matches!(link, Link::Retrying { .. })).await;
        let _simulator =
            Simulator::start(folder.socket(), Options { flavor, ..Options::default() }).unwrap();
        findings.skip_to(|link| *link == Link::Connected).await;
        assert_eq!(client.limits(), limits);
    }
}

#[tokio::test]
async fn a_held_call_waits_for_spdk() {
    let folder = Folder::new();
    let client = folder.client(|_| {});
    client.set_hold(true);
    let _findings = Findings::of(&client);
    let start_later = async {
        until(|| client.snapshot().count(Stage::Waiting) == 1).await;
        folder.simulator()
    };
    let request = version();
    let (reply, _simulator) = tokio::join!(client.call(&request), start_later);
    assert_eq!(reply.unwrap().refusal(), None);
}

#[tokio::test]
async fn death_is_proven_only_when_the_socket_refuses_and_the_lock_is_free() {
    let folder = Folder::new();
    let socket = folder.socket();
    let simulator = folder.simulator();
    simulator.freeze();
    assert!(!is_provably_dead(&socket).await, "frozen");
    simulator.kill();
    assert!(is_provably_dead(&socket).await, "killed");

    let simulator = folder.simulator();
    std::fs::remove_file(&socket).unwrap();
    assert!(!is_provably_dead(&socket).await, "alive without its socket");
    let link = socket.with_file_name("link.sock");
    std::os::unix::fs::symlink("spdk.sock", &link).unwrap();
    assert!(!is_provably_dead(&link).await, "alive behind a link");
    simulator.stop();
    assert!(is_provably_dead(&socket).await, "stopped");
}

#[tokio::test]
async fn looking_for_proof_never_keeps_spdk_from_its_lock() {
    let folder = Folder::new();
    let socket = folder.socket();
    folder.simulator().kill();
    let lock = socket.with_added_extension("lock");
    let starts = std::thread::spawn(move || {
        let start = || File::options().read(true).write(true).open(&lock).unwrap().try_lock();
        (0..200_000).filter(|_| start().is_err()).count()
    });
    while !starts.is_finished() {
        is_provably_dead(&socket).await;
    }
    assert_eq!(starts.join().unwrap(), 0, "starts failed");
    assert!(is_provably_dead(&socket).await);
}

/// The kernel's list of locks shifts between two reads when an earlier lock is released.
#[tokio::test]
async fn other_locks_that_come_and_go_never_hide_spdks() {
    let folder = Folder::new();
    let socket = folder.socket();
    let lock = socket.with_added_extension("lock");
    let held = Arc::new(Barrier::new(2));
    let others = std::thread::spawn({
        let held = Arc::clone(&held);
        move || {
            let spdks = File::create(&lock).unwrap();
            spdks.lock().unwrap();
            held.wait();
            let files = ["a", "b"].map(|it| File::create(lock.with_file_name(it)).unwrap());
            for _ in 0..300_000 {
                files.iter().for_each(|file| file.lock().unwrap());
                files.iter().for_each(|file| file.unlock().unwrap());
            }
            spdks
        }
    });
    held.wait();
    while !others.is_finished() {
        assert!(!is_provably_dead(&socket).await);
    }
}
