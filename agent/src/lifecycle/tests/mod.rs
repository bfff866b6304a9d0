//! Start, kill and `is_up` in seeded orders of events, against a fake runtime and in paused time.

mod world;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use probes::Host;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use tokio::time::sleep;

use self::world::{Truth, World};
use super::{Error, Manager, Parts, StartRequest};
use crate::base::folders::HostSettings;
use crate::host::drives::Reach;

const PORTS: [u16; 2] = [44_420, 44_422];
const CLUSTERS: [&str; 2] = ["blue", "green"];

#[derive(Debug, Clone, Copy)]
enum Event {
    /// With the drive of one of two slots. A caller may hang up before the answer.
    Start {
        cluster: &'static str,
        slot: u8,
        hangs_up: bool,
    },
    Kill {
        cluster: Option<&'static str>,
    },
    IsUp,
    Run,
    Boot,
    Crash,
    Reap,
    /// Someone removes the workload at once, and its process runs on.
    ForceDelete,
    /// The watch catches up. It has missed all in between.
    Deliver,
    FlipOutage,
    FlipLostReplies,
    /// The agent is killed, and a new one starts on its files.
    RestartAgent,
}

/// An event, its port, and the milliseconds until the next.
type Step = (Event, u16, u64);

fn step() -> impl Strategy<Value = Step> {
    let cluster = || prop_oneof![4 => Just(CLUSTERS[0]), 1 => Just(CLUSTERS[1])];
    let start = (cluster(), 0..2_u8, any::<bool>())
        .prop_map(|(cluster, slot, hangs_up)| Event::Start { cluster, slot, hangs_up });
    let event = prop_oneof![
        8 => start,
        4 => proptest::option::of(cluster()).prop_map(|cluster| Event::Kill { cluster }),
        3 => Just(Event::IsUp),
        8 => Just(Event::Run),
        5 => Just(Event::Boot),
        1 => Just(Event::Crash),
        4 => Just(Event::Reap),
        2 => Just(Event::ForceDelete),
        4 => Just(Event::Deliver),
        1 => prop_oneof![Just(Event::FlipOutage), Just(Event::FlipLostReplies)],
        1 => Just(Event::RestartAgent),
    ];
    (event, proptest::sample::select(&PORTS[..]), prop_oneof![0..100_u64, 0..6000_u64])
}

fn request(port: u16, cluster: &str, slot: u8) -> StartRequest {
    let body = json!({
        "server_ip": "127.0.44.22", "rpc_port": port, "rpc_username": "u", "rpc_password": "p",
        "l_cores": "0@1", "cluster_id": cluster, "cluster_mode": "kubernetes", "spdk_image": "i",
        "ssd_pcie": [format!("0000:4{slot}:00.0")],
    });
    serde_json::from_value(body).unwrap()
}

/// Runs one agent on the files in `folder`. Whatever it has in flight dies when `script` ends.
fn with_agent(world: &World, folder: &Path, script: impl AsyncFnOnce(Manager)) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let manager = Manager::new(Parts {
            runtime: Some(Arc::new(world.clone())),
            evidence: Arc::new(world.clone()),
            frontend: Arc::new(world.clone()),
            instances: Default::default(),
            supervisors: Arc::default(),
            change_lock: Default::default(),
            socket_dir: folder.join("run"),
            host: HostSettings {
                host: Host::new(folder),
                state_dir: folder.join("state"),
                run_dir: folder.join("run"),
            },
            kill_timeout: Duration::from_secs(40),
        });
        tokio::spawn(manager.clone().follow());
        script(manager).await;
    });
}

/// In memory, since each stored record is synced.
fn folder() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

async fn checked_kill(world: World, manager: Manager, port: u16, cluster: Option<&str>) {
    let Ok(()) = manager.kill(port, cluster).await else { return };
    world.0.send_modify(|Truth { workloads, processes, violations, .. }| {
        let is_named = |it: &str| cluster.is_none_or(|cluster| cluster == it);
        let process = processes.iter().find(|it| it.port == port && is_named(&it.cluster));
        let workload = workloads.iter().find(|it| it.is_instance(port, cluster) && it.is_live());
        if process.is_some() || workload.is_some() {
            violations.push(format!("a kill succeeded beside {process:?} and {workload:?}"));
        }
    });
}

async fn checked_is_up(world: World, manager: Manager, port: u16) {
    let booted = || world.0.borrow().booted_on(port).cloned();
    let (before, answer) = (booted(), manager.is_up(port, None).await);
    if before.is_some() && before == booted() && answer != Ok(true) {
        world.0.send_modify(|it| it.violations.push(format!("{answer:?} for {before:?}")));
    }
}

async fn play(world: &World, manager: &Manager, (event, port, pause): Step) {
    let (caller_world, manager) = (world.clone(), manager.clone());
    match event {
        Event::Start { cluster, slot, hangs_up } => {
            let patience = Duration::from_millis(if hangs_up { 40 } else { 300_000 });
            let start =
                async move { manager.start(request(port, cluster, slot), Reach::Everything).await };
            tokio::spawn(tokio::time::timeout(patience, start));
        }
        Event::Kill { cluster } => {
            tokio::spawn(checked_kill(caller_world, manager, port, cluster));
        }
        Event::IsUp => drop(tokio::spawn(checked_is_up(caller_world, manager, port))),
        _ => world.0.send_modify(|truth| match event {
            Event::Run => truth.run(port),
            Event::Boot => truth.boot(port),
            Event::Crash => truth.processes.retain(|it| it.port != port),
            Event::Reap => truth.reap(port),
            Event::ForceDelete => truth.workloads.retain(|it| it.port != port),
            Event::Deliver => truth.delivered = truth.workloads.clone(),
            Event::FlipOutage => truth.is_runtime_down ^= true,
            Event::FlipLostReplies => truth.loses_replies ^= true,
            _ => {}
        }),
    }
    sleep(Duration::from_millis(pause)).await;
}

/// From now on the runtime does its work, a step a second.
fn let_runtime_work(world: &World) {
    let world = world.clone();
    world.0.send_modify(|truth| (truth.is_runtime_down, truth.loses_replies) = (false, false));
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(1)).await;
            world.0.send_modify(|truth| {
                for port in PORTS {
                    truth.reap(port);
                    truth.boot(port);
                    truth.run(port);
                }
                truth.delivered = truth.workloads.clone();
            });
        }
    });
}

/// Whatever came before, a worker that is well again can be emptied and filled.
async fn assert_recovers(world: &World, manager: &Manager) {
    let settle = || sleep(Duration::from_secs(5));
    let_runtime_work(world);
    sleep(Duration::from_secs(60)).await;
    for port in PORTS {
        assert_eq!(manager.kill(port, None).await, Ok(()));
        settle().await;
        assert_eq!(manager.is_up(port, None).await, Ok(false));
    }
    for (port, slot) in PORTS.into_iter().zip(0..) {
        manager.start(request(port, CLUSTERS[0], slot), Reach::Everything).await.unwrap();
        settle().await;
        assert_eq!(manager.is_up(port, Some(CLUSTERS[0])).await, Ok(true));
        assert_eq!(manager.is_up(port, Some(CLUSTERS[1])).await, Ok(false));
    }
    assert_eq!(world.0.borrow().processes.len(), PORTS.len());
}

/// Returns the promises that were broken.
fn violations(steps: &[Step]) -> Vec<String> {
    let (world, folder) = (World::default(), folder());
    let mut lives = steps.split(|(event, ..)| matches!(event, Event::RestartAgent)).peekable();
    while let Some(life) = lives.next() {
        with_agent(&world, folder.path(), async |manager| {
            for step in life {
                play(&world, &manager, *step).await;
            }
            if lives.peek().is_none() {
                assert_recovers(&world, &manager).await;
            }
        });
    }
    world.0.borrow().violations.clone()
}

proptest! {
    #![proptest_config(Config {
        cases: 600,
        rng_seed: RngSeed::Fixed(4422),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn no_slot_has_two_spdks_and_no_answer_hides_a_live_one(
        steps in proptest::collection::vec(step(), 0..60),
    ) {
        prop_assert_eq!(violations(&steps), [""; 0]);
    }
}

#[test]
fn an_spdk_that_boots_after_a_forced_delete_keeps_its_drive() {
    let start = Event::Start { cluster: CLUSTERS[0], slot: 0, hangs_up: false };
    let [first, second] = PORTS;
    let events = [
        (start, first),
        (Event::Run, first),
        (Event::ForceDelete, first),
        (start, second),
        (Event::Run, second),
    ];
    assert_eq!(violations(&events.map(|(event, port)| (event, port, 1000))), [""; 0]);
}

#[test]
fn with_proc_hidden_a_kill_takes_the_runtimes_word_and_nothing_less() {
    for is_forced in [false, true] {
        let (world, folder, port) = (World::default(), folder(), PORTS[0]);
        with_agent(&world, folder.path(), async |manager| {
            let_runtime_work(&world);
            manager.start(request(port, CLUSTERS[0], 0), Reach::Everything).await.unwrap();
            sleep(Duration::from_secs(5)).await;
            world.0.send_modify(|truth| {
                truth.is_proc_hidden = true;
                truth.workloads.retain(|_| !is_forced);
            });
            let unproven = Err(Error::Fault("/proc is hidden".into()));
            assert_eq!(manager.kill(port, None).await, if is_forced { unproven } else { Ok(()) });
        });
    }
}
