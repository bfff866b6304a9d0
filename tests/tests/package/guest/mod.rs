//! The .deb, installed in a guest whose first process is systemd.

mod caller;
mod hardening;

use std::{fs, thread};

use serde_json::json;
use spdk_agent_tests::http::Request;
use spdk_agent_tests::qemu::{Disk, Guest, Kernel, Machine};
use spdk_agent_tests::{OPS_PORT, PASSWORD, RPC_PORT, Scenario, USERNAME, package, scenarios};

use self::caller::assert_never_refused_across;

const CONFIG: &str = "/etc/spdk-agent/config.toml";
const SOCKET: &str = "/run/simplyblock/spdk_4422/spdk.sock";

pub const SCENARIOS: &[Scenario<fn(&mut Guest)>] = scenarios![
    installing_starts_nothing,
    a_start_returns_once_the_agent_is_ready,
    hardening::the_confined_agent_does_its_work,
    a_restart_finishes_the_calls_in_flight_while_new_ones_wait,
    no_call_is_refused_across_a_restart_a_crash_or_an_upgrade,
    a_restart_moves_the_ports_to_another_address,
    stopping_closes_the_ports_and_leaves_spdk_running,
    the_watchdog_replaces_a_frozen_agent,
    bad_settings_are_not_tried_again,
    removing_stops_the_agent_and_leaves_spdk_running,
];

pub fn boot_with_package() -> Option<Guest> {
    let packing = thread::spawn(package::for_guest);
    let machine = Machine::new(Kernel::Linux6_12).systemd();
    let guest = machine.disk(Disk::new("FREE")).disk(Disk::new("USED")).boot();
    let packed = packing.join().expect("pack the agent");
    guest.inspect(|guest| {
        fs::copy(packed.path(package::FOR_GUEST), guest.shared("agent.deb"))
            .expect("share the package");
    })
}

fn installing_starts_nothing(guest: &mut Guest) {
    // The guest has the libraries, but no record of their packages.
    guest.output("dpkg --force-depends --install /share/agent.deb");
    assert_eq!(property(guest, "spdk-agent", "ActiveState"), "inactive");
}

fn a_start_returns_once_the_agent_is_ready(guest: &mut Guest) {
    let instance = format!(
        "[[instances]]\nport = {RPC_PORT}\nsocket = {SOCKET:?}\n\
         username = {USERNAME:?}\npassword = {PASSWORD:?}"
    );
    guest.output(&format!(
        r#"echo '{instance}' >>{CONFIG}
           printf '#!/bin/sh\nexec spdk-agent simulator "$@"\n' >/opt/spdk_tgt; chmod +x /opt/spdk_tgt
           printf 'SPDK_TGT=/opt/spdk_tgt\nSPDK_ARGS=--journal /run/calls\n' >/etc/spdk-agent/spdk-4422.env"#
    ));
    let readyz = guest.share_request(Request::get("/readyz"));
    let reply = guest.output(&format!(
        "systemctl enable --now spdk-agent
         exec 4<>/dev/tcp/127.0.0.1/{OPS_PORT}; cat {readyz} >&4; cat <&4"
    ));
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    assert_eq!(property(guest, "spdk-agent", "WatchdogUSec"), "30s");

    guest.output("systemctl enable --now spdk@4422");
    guest.eventually(&format!(": <>/dev/tcp/127.0.0.1/{RPC_PORT}"));
    assert_the_unit_tells_of_a_crash(guest);
    let volume = json!({"name": "volume", "num_blocks": 8, "block_size": 512});
    let created = guest.send(RPC_PORT, Request::call("bdev_null_create", volume));
    assert_eq!(created.envelope["result"], "volume");
}

fn assert_the_unit_tells_of_a_crash(guest: &mut Guest) {
    guest.output("kill -KILL $(systemctl show --value -p MainPID spdk@4422)");
    let status = guest.eventually(
        r#"status=$(spdk-agent status --check --json) && [[ $status == *'"restarts": 1'* ]] && echo "$status""#,
    );
    let instance = &serde_json::from_str::<serde_json::Value>(&status).unwrap()["instances"][0];
    assert_eq!(instance["last_end"]["signal"], "SIGKILL", "{status}");
    assert_eq!(instance["pid"].to_string(), property(guest, "spdk@4422", "MainPID"));
}

/// In one script, since the old agent waits no longer than its `--shutdown-timeout`.
fn a_restart_finishes_the_calls_in_flight_while_new_ones_wait(guest: &mut Guest) {
    let [old, new] = [json!({"name": "gate", "timeout": 3_600_000}), json!({"name": "gate"})]
        .map(|params| guest.share_request(Request::call("bdev_get_bdevs", params)));
    let gate = json!({"name": "gate", "num_blocks": 8, "block_size": 512});
    // The new call finds the gate only if it has waited for the old one to end.
    let replies = guest.output(&format!(
        "exec 4<>/dev/tcp/127.0.0.1/{RPC_PORT}; cat {old} >&4
         exec 6<>/dev/tcp/127.0.0.1/{OPS_PORT}; printf 'GET /livez HTTP/1.1\\r\\n\\r\\n' >&6; read <&6
         until grep -q gate /run/calls; do sleep 0.1; done
         systemctl restart spdk-agent 4<&- 6<&- &
         # The end of an idle connection shows that the agent accepts no more.
         cat <&6 >/dev/null
         exec 5<>/dev/tcp/127.0.0.1/{RPC_PORT}; cat {new} >&5
         spdk-agent rpc --spdk-socket {SOCKET} bdev_null_create '{gate}' >/dev/null
         cat <&4; cat <&5; wait $!"
    ));
    assert_eq!(replies.matches(r#""result":[{"name":"gate""#).count(), 2, "{replies}");
}

fn no_call_is_refused_across_a_restart_a_crash_or_an_upgrade(guest: &mut Guest) {
    // What dpkg runs in an upgrade. Unpacking again would take long.
    let upgrade = "scripts=/var/lib/dpkg/info/spdk-agent
                   $scripts.prerm upgrade 2; $scripts.postrm upgrade 2; $scripts.postinst configure 1";
    for event in ["systemctl restart spdk-agent", "kill -KILL $agent", upgrade] {
        let agent = property(guest, "spdk-agent", "MainPID");
        let fates = assert_never_refused_across(guest, |guest| {
            guest.output(&format!("agent={agent}; {event}"));
            await_end(guest, &agent);
        });
        // Only the call that the old agent had accepted can be lost.
        assert!(fates.matches("dropped").count() <= 1, "{event}: {fates}");
        guest.eventually("systemctl is-active spdk-agent");
    }
}

/// The stored sockets stand in the way of the new ones. The guest has only a loopback.
fn a_restart_moves_the_ports_to_another_address(guest: &mut Guest) {
    for (edit, is_wide) in [(r#"1i listen = "0.0.0.0""#, true), ("1d", false)] {
        guest.output(&format!("sed -i '{edit}' {CONFIG}; systemctl restart spdk-agent"));
        guest.eventually(&format!(": <>/dev/tcp/127.0.0.1/{RPC_PORT}"));
        let elsewhere = guest.run(&format!(": <>/dev/tcp/127.0.0.2/{RPC_PORT}"));
        assert_eq!(elsewhere.code == Some(0), is_wide);
    }
}

fn stopping_closes_the_ports_and_leaves_spdk_running(guest: &mut Guest) {
    guest.output("systemctl stop spdk-agent");
    assert_eq!(property(guest, "spdk-agent", "Result"), "success");
    assert_only_spdk_answers(guest);
}

fn the_watchdog_replaces_a_frozen_agent(guest: &mut Guest) {
    guest.output(
        "cd /run/systemd; mkdir -p system/spdk-agent.service.d
         printf '[Service]\\nWatchdogSec=3\\n' >system/spdk-agent.service.d/impatient.conf
         systemctl daemon-reload; systemctl start spdk-agent",
    );
    // A sound agent goes on feeding it.
    guest.eventually(
        "eval $(systemctl show spdk-agent -p ActiveState -p{Watchdog,ActiveEnter}TimestampMonotonic)
         [[ $ActiveState == active ]]
         ((WatchdogTimestampMonotonic > ActiveEnterTimestampMonotonic + 1500000))",
    );
    guest.eventually(&format!(": <>/dev/tcp/127.0.0.1/{RPC_PORT}"));
    assert_never_refused_across(guest, |guest| {
        // On a busy machine the watchdog may be replacing it already.
        let agent = guest.eventually(
            "agent=$(systemctl show --value -p MainPID spdk-agent); ((agent)); kill -STOP $agent; echo $agent",
        );
        await_end(guest, &agent);
    });
    guest.eventually("journalctl --grep \"Failed with result 'watchdog'\"");
    guest.output("rm -r /run/systemd/system/spdk-agent.service.d; systemctl daemon-reload");
}

fn bad_settings_are_not_tried_again(guest: &mut Guest) {
    guest.output(&format!("sed -i '1i timeout = \"soon\"' {CONFIG}"));
    assert_eq!(guest.run("systemctl restart spdk-agent").code, Some(1));
    assert_eq!(property(guest, "spdk-agent", "ExecMainStatus"), "2");
    assert_eq!(property(guest, "spdk-agent", "ActiveState"), "failed");
    assert_only_spdk_answers(guest);
    guest.eventually("journalctl --grep soon");
    guest.output(&format!("sed -i 1d {CONFIG}; systemctl start spdk-agent"));
}

fn removing_stops_the_agent_and_leaves_spdk_running(guest: &mut Guest) {
    // The link keeps `spdk-agent rpc` at hand.
    guest.output("ln /usr/bin/spdk-agent /usr/sbin; dpkg --remove spdk-agent");
    assert_only_spdk_answers(guest);
    assert_eq!(property(guest, "spdk-agent", "LoadState"), "not-found");
    guest.output("test ! -L /etc/systemd/system/multi-user.target.wants/spdk-agent.service");
}

/// A port that stayed open with no agent to come would keep its callers waiting.
#[track_caller]
fn assert_only_spdk_answers(guest: &mut Guest) {
    guest.eventually(&format!("! : <>/dev/tcp/127.0.0.1/{RPC_PORT}"));
    let call =
        format!(r#"spdk-agent rpc --spdk-socket {SOCKET} bdev_get_bdevs '{{"name": "volume"}}'"#);
    assert_eq!(guest.run(&call).json()[0]["name"], "volume");
}

#[track_caller]
fn await_end(guest: &mut Guest, agent: &str) {
    guest.eventually(&format!("test ! -e /proc/{agent}"));
}

#[track_caller]
fn property(guest: &mut Guest, unit: &str, name: &str) -> String {
    guest.output(&format!("systemctl show --value --property {name} {unit}"))
}
