//! Look-ups at the cluster's CoreDNS, which caches nothing here: every gap shows.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::path::Path;

use super::{Cluster, NAMESPACE};
use crate::{PATIENCE, eventually};

const PORT: u16 = 15353;
const TYPE_A: u8 = 1;
const TYPE_AAAA: u8 = 28;

pub(super) fn corefile(kubeconfig: &Path) -> String {
    let plugin =
        format!("kubernetes cluster.local {{\nkubeconfig {} test\n}}", kubeconfig.display());
    format!("cluster.local:{PORT} {{\nbind 127.0.0.1\n{plugin}\n}}\n")
}

impl Cluster {
    /// The addresses of `<host>.<service>` in our namespace, IPv4 first. Any failure gives none.
    pub fn resolve(&self, host: &str, service: &str) -> Vec<String> {
        let name = format!("{host}.{service}.{NAMESPACE}.svc.cluster.local");
        let found = [TYPE_A, TYPE_AAAA].into_iter().filter_map(|kind| query(&name, kind));
        found.flatten().map(|address| address.to_string()).collect()
    }

    /// Waits until that name has exactly `addresses`.
    #[track_caller]
    pub fn await_addresses(&self, host: &str, service: &str, addresses: &[&str]) {
        eventually(&format!("{host}.{service} resolves to {addresses:?}"), || {
            self.resolve(host, service) == addresses
        });
    }
}

fn query(name: &str, kind: u8) -> Option<Vec<IpAddr>> {
    let mut question = vec![0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split('.') {
        question.push(label.len() as u8);
        question.extend(label.bytes());
    }
    question.extend([0, 0, kind, 0, 1]);

    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).expect("open a socket");
    socket.connect((Ipv4Addr::LOCALHOST, PORT)).expect("address the DNS server");
    socket.set_read_timeout(Some(PATIENCE)).expect("set a timeout");
    socket.send(&question).ok()?;
    let mut reply = [0; 4096];
    socket.recv(&mut reply).ok()?;

    let (answers, mut rest) = (reply[7], &reply[question.len()..]);
    let next_address = |_| {
        // A name is labels, up to an empty one or a pointer.
        while (1..0xc0).contains(&rest[0]) {
            rest = &rest[1 + usize::from(rest[0])..];
        }
        rest = &rest[if rest[0] == 0 { 1 } else { 2 }..];
        // Type, class, TTL and length come before the data.
        let data;
        (data, rest) = rest[10..].split_at(rest[9].into());
        let v4 = <[u8; 4]>::try_from(data).map(IpAddr::from);
        v4.or_else(|_| <[u8; 16]>::try_from(data).map(IpAddr::from)).ok()
    };
    (0..answers).map(next_address).collect()
}
