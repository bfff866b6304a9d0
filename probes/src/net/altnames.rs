//! The other names of interfaces, which only netlink tells.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsRawFd;

use netlink_packet_core::{
    Emitable, NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NetlinkMessage, NlasIterator,
    ParseableParametrized,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::link::{LinkAttribute, LinkHeader, LinkMessage, Prop};
use nix::libc::RTM_NEWLINK;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

/// The kernel sends at most half of this at a time.
const BUFFER: usize = 64 << 10;

pub fn by_interface() -> io::Result<HashMap<String, Vec<String>>> {
    let (family, flags) = (AddressFamily::Netlink, SockFlag::SOCK_CLOEXEC);
    let socket = socket(family, SockType::Raw, flags, SockProtocol::NetlinkRoute)?;
    let mut request = NetlinkMessage::from(RouteNetlinkMessage::GetLink(LinkMessage::default()));
    request.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    request.finalize();
    let (mut altnames, mut buffer) = (HashMap::new(), vec![0; BUFFER]);
    request.serialize(&mut buffer);
    send(socket.as_raw_fd(), &buffer[..request.buffer_len()], MsgFlags::empty())?;

    loop {
        let received = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
        let mut rest = &buffer[..received];
        while !rest.is_empty() {
            let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
            if message.message_type() != RTM_NEWLINK {
                return Ok(altnames);
            }
            altnames.extend(names(message.payload()));
            rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// Attribute by attribute, since a whole `LinkMessage` fails on any that a newer kernel has changed.
fn names(link: &[u8]) -> Option<(String, Vec<String>)> {
    let header = LinkHeader::default();
    let (mut name, mut others) = (None, Vec::new());
    for attribute in NlasIterator::new(link.get(header.buffer_len()..)?).flatten() {
        match LinkAttribute::parse_with_param(&attribute, header.interface_family) {
            Ok(LinkAttribute::IfName(own)) => name = Some(own),
            Ok(LinkAttribute::PropList(properties)) => others.extend(properties),
            _ => {}
        }
    }
    let altname = |property| if let Prop::AltIfName(name) = property { Some(name) } else { None };
    Some((name?, others.into_iter().filter_map(altname).collect()))
}
