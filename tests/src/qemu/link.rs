//! The link between a guest and its sandbox, which is all that the guest can reach.

use std::net::Ipv4Addr;

use super::Guest;
use crate::{Sandbox, run};

/// For [`Machine::tap`](super::Machine::tap). `tests/python/isolation.py` knows it by this name.
pub const TAP: &str = "to-test-guest";
/// The sandbox's end, from which the control plane calls.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
/// The guest's end.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 2);
/// What the guest calls it.
pub const INTERFACE: &str = "eth0";

/// Makes the tap, before the guest boots.
pub fn lay(sandbox: &Sandbox) {
    for command in [
        format!("tuntap add {TAP} mode tap"),
        format!("address add {GATEWAY}/24 dev {TAP}"),
        format!("link set {TAP} up"),
    ] {
        run(sandbox.command("ip").args(command.split(' '))).success();
    }
}

/// Gives the guest its address.
pub fn join(guest: &mut Guest) {
    guest.output(&format!(
        "modprobe virtio_net
         ip address add {GUEST_ADDRESS}/24 dev {INTERFACE}; ip link set {INTERFACE} up
         ip route add default via {GATEWAY}"
    ));
}
