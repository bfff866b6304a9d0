//! ICMP echoes.

use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::time::Duration;

use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::UdpSocket;
use tokio::time::timeout;
use uuid::Uuid;

const ECHOES: u8 = 3;
const WAIT: Duration = Duration::from_secs(1);
const ECHO_REQUEST: u8 = 8;
const ECHO_REPLY: u8 = 0;
const HEADER: usize = 8;

pub struct Pinger {
    /// Tokio has no type for ICMP, and this one makes the same calls.
    socket: UdpSocket,
    /// Our echoes' payload. A raw socket also gets the replies to everyone else's.
    token: Uuid,
}

impl Pinger {
    /// Takes an unprivileged ping socket where the host allows those, or else a raw one.
    pub fn open() -> io::Result<Self> {
        let open =
            |kind: Type| Socket::new(Domain::IPV4, kind.nonblocking(), Some(Protocol::ICMPV4));
        let socket = open(Type::DGRAM).or_else(|_| open(Type::RAW))?;
        Ok(Self { socket: UdpSocket::from_std(socket.into())?, token: Uuid::new_v4() })
    }

    /// Succeeds with the first reply.
    pub async fn reach(&self, address: Ipv4Addr) -> io::Result<()> {
        if address.is_unspecified() || address.is_multicast() || address.is_broadcast() {
            return Err(io::Error::other("it is not the address of one host"));
        }
        let mut outcome = Ok(());
        for sequence in 0..ECHOES {
            outcome = self.echo(address, sequence).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn echo(&self, address: Ipv4Addr, sequence: u8) -> io::Result<()> {
        self.socket.send_to(&request(sequence, self.token.as_bytes()), (address, 0)).await?;
        let silence =
            |_| io::Error::new(ErrorKind::TimedOut, format!("no reply to {ECHOES} echoes"));
        timeout(WAIT, self.reply()).await.map_err(silence)?
    }

    async fn reply(&self) -> io::Result<()> {
        let mut packet = [0; 128];
        loop {
            let length = self.socket.recv(&mut packet).await?;
            // Read from the end, since only a raw socket puts the IP header first.
            let head = packet[..length].strip_suffix(self.token.as_bytes());
            if let Some([ECHO_REPLY, 0, ..]) = head.and_then(<[u8]>::last_chunk::<HEADER>) {
                return Ok(());
            }
        }
    }
}

fn request(sequence: u8, payload: &[u8; 16]) -> Vec<u8> {
    let mut packet =
        [&[ECHO_REQUEST, 0, 0, 0, payload[0], payload[1], 0, sequence], &payload[..]].concat();
    let words = packet.as_chunks().0.iter().map(|word| u32::from(u16::from_be_bytes(*word)));
    let fold = |sum: u32| (sum & 0xffff) + (sum >> 16);
    let checksum = !fold(fold(words.sum())) as u16;
    packet[2..4].copy_from_slice(&checksum.to_be_bytes());
    packet
}
