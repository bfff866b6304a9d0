//! The link between the guest and the sandbox, which is all that the guest can reach.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::thread;

use spdk_agent_tests::cluster::{API_PORT, API_SERVICE_ADDRESS};
use spdk_agent_tests::qemu::Guest;
use spdk_agent_tests::{Sandbox, run};

pub const TAP: &str = "tap0";
/// The sandbox's end, from which the control plane calls.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
pub const NODE_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 2);
pub const INTERFACE: &str = "eth0";
/// As the guest's CNI config has it.
const POD_NETWORK: &str = "192.0.2.0/24";

pub fn lay(sandbox: &Sandbox) {
    for command in [
        format!("tuntap add {TAP} mode tap"),
        format!("address add {GATEWAY}/24 dev {TAP}"),
        format!("link set {TAP} up"),
        format!("route add {POD_NETWORK} via {NODE_ADDRESS}"),
        format!("address add {API_SERVICE_ADDRESS} dev lo"),
    ] {
        run(sandbox.command("ip").args(command.split(' '))).success();
    }
    serve_the_api_service();
}

pub fn join(guest: &mut Guest) {
    guest.output(&format!(
        "modprobe virtio_net
         ip address add {NODE_ADDRESS}/24 dev {INTERFACE}; ip link set {INTERFACE} up
         ip route add default via {GATEWAY}"
    ));
}

/// Does what kube-proxy would, so that pods need no variables beyond the kubelet's.
fn serve_the_api_service() {
    let service = TcpListener::bind((API_SERVICE_ADDRESS, 443)).unwrap();
    thread::spawn(move || {
        for client in service.incoming().flatten() {
            let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, API_PORT)) else { continue };
            forward(client.try_clone().unwrap(), server.try_clone().unwrap());
            forward(server, client);
        }
    });
}

fn forward(mut from: TcpStream, mut to: TcpStream) {
    // Either side may hang up at any time.
    thread::spawn(move || {
        let _ = to.set_nodelay(true).and_then(|()| io::copy(&mut from, &mut to));
        let _ = to.shutdown(Shutdown::Write);
    });
}
