//! What a change of drives leaves to do in the control plane, as of sbctl 26.3 and 26.4.
//!
//! It reads the config only when it adds a node. From then on it goes by its own list of addresses,
//! which `restart --ssd-pcie` extends and nothing shortens, and it knows a device by its serial.
//! A partition, though, keeps the bdev name that it got from its drive's first address.

use crate::host::slots::KnownDrive;
use crate::host::slots::amend::{Edit, Leaver, Request};

const PUT_BACK: &str =
    "put the drives back where the node has had them, and run follow-moves again";

/// The steps for `edits`, which are those of one slot among `all`.
pub fn follow_up(edits: &[Edit], all: &[Edit], request: &Request) -> String {
    let Some(Edit { slot, owner, .. }) = edits.first() else { return String::new() };
    let mut steps = Steps(vec![match owner {
        Some(owner) => format!(
            "Left to do in the control plane, for slot {slot} (cluster {}, RPC port {}):",
            owner.cluster, owner.rpc_port
        ),
        None => format!(
            "Left to do in the control plane: nothing, if slot {slot} has no storage node yet. \
             If it has one:"
        ),
    }]);
    steps.run("list", "gives NODE_ID");

    let changes = || edits.iter().filter(|edit| !edit.is_move());
    let leavers = || changes().filter_map(|edit| edit.old.as_ref());
    for Leaver { drive, .. } in leavers().filter(|_| !request.is_migrated) {
        steps.run("list-devices NODE_ID", &format!("gives OLD_ID, of {drive}"));
        steps.run("remove-device OLD_ID", "unless its status is removed already");
        steps.run("set-failed-device OLD_ID", "rebuilds its data: wait for failed_and_migrated");
    }

    let newcomers = Vec::from_iter(edits.iter().filter_map(|edit| edit.new.as_ref()));
    let addresses = Vec::from_iter(newcomers.iter().map(|new| new.entry.id()));
    let release = request.settings.command(&format!("slots release {slot}"));
    if let Some((other, drive)) = intruder(edits, all) {
        steps.0.push(format!(
            "Unless this has undone a move, no restart can work: the node asks for the address of \
             slot {other}'s {drive}. Either {PUT_BACK}, or:"
        ));
        steps.add_anew("only an add forgets an address", &release);
        return steps.0.join("\n");
    }
    if newcomers.iter().any(|new| new.entry.block().is_some()) {
        steps.add_anew("in lblk mode, only an add takes new devices", &release);
    } else if !newcomers.is_empty() {
        if edits.iter().any(Edit::is_move) {
            steps.0.push(format!(
                "A restart looks for a moved drive's partitions at its first address. So \
                 {PUT_BACK}, or:"
            ));
            steps.add_anew("only an add names partitions anew", &release);
            steps.0.push(
                "Only if this has undone a move, or the node was added with \
                 --enable-journal-device, a restart will do instead:"
                    .into(),
            );
        }
        steps.run("shutdown NODE_ID", "unless it is offline");
        let restart = format!("restart NODE_ID --ssd-pcie {}", addresses.join(" "));
        steps.run(&restart, "unless the node has the drive already");
        for new in changes().filter_map(|edit| edit.new.as_ref()) {
            steps.run("list-devices NODE_ID", &format!("gives NEW_ID, of {}", new.known()));
            steps.run("add-device NEW_ID", "erases it, and moves data onto it");
        }
    } else if request.is_migrated {
        steps.0 = vec![format!("Nothing is left to do in the control plane for slot {slot}.")];
    }

    let is_vacated = |old: &&Leaver| !addresses.contains(&old.drive.id.as_str());
    for old in edits.iter().filter_map(|edit| edit.old.as_ref()).filter(is_vacated) {
        let is_left_in = old.is_present && leavers().any(|it| it.drive == old.drive);
        steps.0.push(caution(old, is_left_in));
    }
    steps.0.join("\n")
}

/// Another slot, and its drive that is now at an address which `edits` have left.
fn intruder(edits: &[Edit], all: &[Edit]) -> Option<(usize, KnownDrive)> {
    let mut arrivals = all.iter().filter_map(|it| Some((it.slot, it.new.as_ref()?.known())));
    arrivals.find(|(slot, new)| {
        let mut left = edits.iter().filter(|edit| edit.slot != *slot).flat_map(|edit| &edit.old);
        left.any(|old| old.drive.is_in_place_of(new))
    })
}

fn caution(Leaver { drive, block_name, .. }: &Leaver, is_left_in: bool) -> String {
    match block_name {
        Some(name) => format!(
            "Until its device is failed, a restart that misses {drive} takes any disk called {}.",
            name.escape_debug()
        ),
        None if is_left_in => format!(
            "Pull {drive} out before the node restarts: it still asks for that address, and is \
             refused a drive that is in no slot and holds data."
        ),
        None => format!(
            "The node asks for {} at every restart, so put no other slot's drive there.",
            drive.id
        ),
    }
}

struct Steps(Vec<String>);

impl Steps {
    fn add_anew(&mut self, reason: &str, release: &str) {
        self.run("remove NODE_ID", &format!("{reason}; first move its volumes and snapshots"));
        self.run("list", "wait until the node is removed, which may take hours");
        self.0.push(format!("  {release}"));
        self.run("add-node CLUSTER_ID NODE_ADDRESS INTERFACE", "with the options of its first add");
    }

    fn run(&mut self, command: &str, comment: &str) {
        self.0.push(format!("  sbctl storage-node {command:26}  # {comment}"));
    }
}
