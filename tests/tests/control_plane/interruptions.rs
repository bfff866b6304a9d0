//! One add, whose agent is replaced at each of five moments.

use std::fs::{self, File};
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::two_slots::waits_for_a_lock;
use spdk_agent_tests::{Agent, Process, eventually};

use self::Moment::{Attaching, Binding, Booting, Partitioning, Starting};
use crate::evidence::list;
use crate::plane::{ADD, done};
use crate::site::{ADDED, Mode, Shape, Site};

const MOMENTS: [Moment; 5] = [Binding, Starting, Booting, Attaching, Partitioning];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Moment {
    /// A drive has left the kernel's driver, and does not have SPDK's yet.
    Binding,
    /// The start waits for a cordon to end.
    Starting,
    /// The pod runs, and SPDK does not listen yet.
    Booting,
    /// SPDK has the call that attaches a drive.
    Attaching,
    /// The agent waits for the lock of an nbd device.
    Partitioning,
}

pub fn an_add_recovers_from_killed_agents_under_our_chart(cluster: &Cluster) {
    let failures = add(Site::new(cluster, "killch", Mode::Chart, Shape::OneSlot), kill);
    // After the last two, one more attempt only clears the half-made node away.
    let expected = [Binding, Starting, Booting, Attaching, Attaching, Partitioning, Partitioning];
    assert_eq!(failures, expected);
}

pub fn an_add_goes_on_through_handovers(cluster: &Cluster) {
    assert_eq!(add(Site::new(cluster, "handov", Mode::Chart, Shape::OneSlot), hand_over), []);
}

pub fn an_add_recovers_from_killed_agents_in_the_daemon_set(cluster: &Cluster) {
    let failures = add(Site::new(cluster, "killho", Mode::Hosted, Shape::OneSlot), kill);
    // RPC does not depend on the agent here.
    assert_eq!(failures, [Binding, Starting, Partitioning, Partitioning]);
}

/// That DaemonSet has no handover: it ends the old pod before it starts the new one.
pub fn an_add_goes_on_through_roll_outs_of_the_daemon_set(cluster: &Cluster) {
    assert_eq!(add(Site::new(cluster, "rollou", Mode::Hosted, Shape::OneSlot), roll_out), []);
}

fn kill(site: &Site, old: Agent, hold: Hold) -> Agent {
    drop(old);
    hold.release(site);
    site.launch().spawn()
}

fn hand_over(site: &Site, mut old: Agent, hold: Hold) -> Agent {
    let (launch, has_handed_over) = (site.launch(), || old.process.log().contains("standing by"));
    let new = Process::spawn(&mut launch.command());
    if hold.moment.is_in_the_node_api() {
        eventually("the new agent asks", || new.log().contains("taking over"));
    } else {
        eventually("the old agent stands by", has_handed_over);
    }
    hold.release(site);
    eventually("the old agent stands by", has_handed_over);
    let new = launch.attach(new);
    old.process.signal(Signal::SIGTERM);
    assert!(old.process.wait().success());
    let log = old.process.log();
    let (_, afterwards) = log.split_once("standing by").expect("it has handed over");
    assert!(!afterwards.contains(r#"outcome="ok""#), "two agents have changed the worker at once");
    new
}

fn roll_out(site: &Site, mut old: Agent, hold: Hold) -> Agent {
    old.process.signal(Signal::SIGTERM);
    eventually("the old agent stops", || old.process.log().contains("stopping"));
    // Only an operation of the node API may keep it from ending.
    let mut hold = Some(hold);
    hold.take_if(|it| it.moment.is_in_the_node_api()).into_iter().for_each(|it| it.release(site));
    assert!(old.process.wait().success());
    site.configure();
    let new = site.launch().spawn();
    hold.into_iter().for_each(|it| it.release(site));
    new
}

/// Tries until the node is there. Returns the latest moment before each attempt that failed.
fn add(mut site: Site, replace: fn(&Site, Agent, Hold) -> Agent) -> Vec<Moment> {
    let mut agent = site.launch().spawn();
    let holds = MOMENTS.map(|moment| Hold::new(&site, moment));
    let (mut failures, mut latest) = (Vec::new(), None);
    let mut retry = |site: &mut Site, outcome: Value, latest: Option<Moment>| {
        let moment = latest.unwrap_or_else(|| panic!("the add has ended by itself: {outcome}"));
        assert_eq!(outcome["status"], "suspended", "after {moment:?}: {outcome}");
        failures.push(moment);
        site.plane.begin(json!(["attempt", ADD]));
    };

    site.queue_add();
    site.plane.begin(json!(["attempt", ADD]));
    for hold in holds {
        loop {
            eventually(&format!("the add comes to {:?}, or fails", hold.moment), || {
                site.plane.has_finished() || hold.is_reached(&site, &agent)
            });
            if !site.plane.has_finished() {
                break;
            }
            let outcome = site.plane.finish();
            retry(&mut site, outcome, latest);
        }
        latest = Some(hold.moment);
        agent = replace(&site, agent, hold);
    }
    loop {
        match site.plane.finish() {
            outcome if outcome == done(ADDED) => break,
            outcome => retry(&mut site, outcome, latest),
        }
    }
    site.assert_all_online();
    failures
}

impl Moment {
    fn is_in_the_node_api(self) -> bool {
        matches!(self, Binding | Starting | Partitioning)
    }
}

/// What keeps an add at a moment.
struct Hold {
    moment: Moment,
    /// Of `gates.py`.
    gate: Option<PathBuf>,
    _lock: Option<File>,
}

impl Hold {
    fn new(site: &Site, moment: Moment) -> Self {
        let close = |name| {
            let gate = site.path("gates").join(name);
            fs::write(&gate, "").expect("close a gate");
            Some(gate)
        };
        let (mut gate, mut lock) = (None, None);
        match moment {
            Binding => gate = close("unbound"),
            Starting => cordon(site, true),
            Booting => gate = close("boot"),
            Attaching => gate = close("bdev_nvme_attach_controller"),
            Partitioning => {
                let folder = File::open(site.host.path("/sys/block/nbd1"));
                lock = Some(folder.and_then(|it| it.lock().map(|()| it)).expect("lock nbd1"));
            }
        }
        Self { moment, gate, _lock: lock }
    }

    fn is_reached(&self, site: &Site, agent: &Agent) -> bool {
        let is_at_gate = self.gate.as_ref().is_some_and(|it| it.with_extension("reached").exists());
        let has_a_call = || {
            let status = agent.ops.get("/status").json();
            list(&status["instances"]).iter().any(|it| !list(&it["calls"]).is_empty())
        };
        // The last thing that an add asks before its first RPC call.
        let is_past_the_start = || {
            let (name, route) = ("spdk_agent_node_api_requests_total", ("route", "ifc_is_tcp"));
            agent.metrics().values(name, &[route]).iter().any(|count| *count > 0.0)
        };
        match self.moment {
            Starting => agent.process.log().contains("uncordoned"),
            Booting if site.mode == Mode::Chart => is_at_gate && has_a_call(),
            Booting => is_at_gate && is_past_the_start(),
            Binding | Attaching => is_at_gate,
            Partitioning => waits_for_a_lock(agent),
        }
    }

    fn release(self, site: &Site) {
        if self.moment == Binding {
            assert_eq!(site.driver("0000:01:00.0"), "");
        }
        if self.moment == Starting {
            cordon(site, false);
        }
        self.gate.iter().for_each(|gate| fs::remove_file(gate).expect("open a gate"));
    }
}

fn cordon(site: &Site, is_on: bool) {
    site.cluster.admin.patch(&site.worker.path(), json!({"spec": {"unschedulable": is_on}}));
}
