//! The other names of interfaces, which only netlink tells.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsRawFd;

use nix::libc::{
    IFLA_ALT_IFNAME, IFLA_IFNAME, IFLA_PROP_LIST, NLA_TYPE_MASK, NLM_F_DUMP, NLM_F_REQUEST,
    RTM_GETLINK, RTM_NEWLINK,
};
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

/// A message header and the link header after it.
const HEADERS: usize = 32;
/// The kernel sends at most half of this at a time.
const BUFFER: usize = 64 << 10;

pub fn by_interface() -> io::Result<HashMap<String, Vec<String>>> {
    let (family, flags) = (AddressFamily::Netlink, SockFlag::SOCK_CLOEXEC);
    let socket = socket(family, SockType::Raw, flags, SockProtocol::NetlinkRoute)?;
    let mut request = [0; HEADERS];
    request[..4].copy_from_slice(&(HEADERS as u32).to_ne_bytes());
    request[4..6].copy_from_slice(&RTM_GETLINK.to_ne_bytes());
    request[6..8].copy_from_slice(&((NLM_F_REQUEST | NLM_F_DUMP) as u16).to_ne_bytes());
    send(socket.as_raw_fd(), &request, MsgFlags::empty())?;

    let (mut altnames, mut buffer) = (HashMap::new(), vec![0; BUFFER]);
    loop {
        let received = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
        let mut rest = &buffer[..received];
        while let [a, b, c, d, e, f, ..] = *rest {
            let length = u32::from_ne_bytes([a, b, c, d]) as usize;
            let is_link = u16::from_ne_bytes([e, f]) == RTM_NEWLINK;
            let Some(link) = rest.get(HEADERS..length).filter(|_| is_link) else {
                return Ok(altnames);
            };
            let others = attributes(link, IFLA_PROP_LIST).into_iter();
            let others = others.flat_map(|list| attributes(list, IFLA_ALT_IFNAME));
            if let Some(name) = attributes(link, IFLA_IFNAME).first() {
                altnames.insert(text(name), others.map(text).collect());
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// The values of the attributes of one kind.
fn attributes(mut rest: &[u8], wanted: u16) -> Vec<&[u8]> {
    let mut values = Vec::new();
    while let [a, b, c, d, ..] = *rest {
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let Some(value) = rest.get(4..length) else { break };
        if u16::from_ne_bytes([c, d]) & NLA_TYPE_MASK as u16 == wanted {
            values.push(value);
        }
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    values
}

fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value).trim_end_matches('\0').to_owned()
}
