//! What pods need of the link between the guest and the sandbox.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::thread;

use spdk_agent_tests::cluster::{API_PORT, API_SERVICE_ADDRESS};
use spdk_agent_tests::qemu::link;
pub use spdk_agent_tests::qemu::link::{
    GATEWAY, GUEST_ADDRESS as NODE_ADDRESS, INTERFACE, TAP, join,
};
use spdk_agent_tests::{Sandbox, run};

/// As the guest's CNI config has it.
const POD_NETWORK: &str = "192.0.2.0/24";

pub fn lay(sandbox: &Sandbox) {
    link::lay(sandbox);
    for command in [
        format!("route add {POD_NETWORK} via {NODE_ADDRESS}"),
        format!("address add {API_SERVICE_ADDRESS} dev lo"),
    ] {
        run(sandbox.command("ip").args(command.split(' '))).success();
    }
    serve_the_api_service();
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
