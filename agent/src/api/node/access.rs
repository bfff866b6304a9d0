//! Who may call an API that can start a privileged container and wipe a disk.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::settings::Parse;

#[derive(Debug, Clone, Default)]
pub struct Access {
    /// Whether the handshake fails without a client certificate.
    pub mutual_tls: bool,
    /// If there are any, only callers within them are served.
    pub networks: Vec<IpNet>,
    pub insecure: bool,
    /// Whether anyone may call `check`: simplyblock's DaemonSet has the kubelet do so.
    pub has_open_check: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Guarded,
    /// To anyone, as the admin asked.
    Open(&'static str),
    Shut(&'static str),
}

impl Access {
    /// Whether the port may open on `address`.
    pub fn judge(&self, address: IpAddr) -> Verdict {
        let admits_all = self.networks.iter().any(|network| network.prefix_len() == 0);
        let has_bounds = !self.networks.is_empty() && !admits_all;
        if address.to_canonical().is_loopback() || self.mutual_tls || has_bounds {
            Verdict::Guarded
        } else if self.insecure || admits_all {
            Verdict::Open(
                "the node API is open to anyone who can reach it, \
                 and it can start a privileged container and wipe a disk",
            )
        } else {
            Verdict::Shut(
                "the node API stays shut, because anyone could use it to start a privileged container \
                 or wipe a disk. Require client certificates (SB_TLS_SERVE=true and \
                 SB_TLS_CLIENT_AUTH=required), list the callers' networks with --node-api-allow, \
                 or give --insecure-node-api",
            )
        }
    }

    pub fn admits(&self, caller: IpAddr) -> bool {
        // A port on `::` sees an IPv4 caller as `::ffff:a.b.c.d`.
        let caller = caller.to_canonical();
        self.networks.is_empty() || self.networks.iter().any(|network| network.contains(&caller))
    }
}

impl Parse for IpNet {
    fn parse(text: &str) -> Result<Self, String> {
        let single = || text.trim().parse::<IpAddr>().map(|it| Self::from(it.to_canonical()));
        (text.trim().parse().or_else(|_| single()))
            .map_err(|_| "expected an address, or a network such as 10.0.0.0/24".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowing(networks: &str) -> Access {
        Access { networks: Parse::parse(networks).unwrap(), ..Access::default() }
    }

    #[test]
    fn only_loopback_needs_no_guard() {
        let judge = |access: Access, address: &str| access.judge(address.parse().unwrap());
        for address in ["127.0.0.2", "::1", "::ffff:127.0.0.1"] {
            assert_eq!(judge(allowing(""), address), Verdict::Guarded, "{address}");
        }
        for address in ["0.0.0.0", "::", "192.0.2.1"] {
            assert!(matches!(judge(allowing(" , "), address), Verdict::Shut(_)), "{address}");
            assert!(matches!(judge(allowing("0.0.0.0/0"), address), Verdict::Open(_)), "{address}");
            assert_eq!(judge(allowing("192.0.2.0/24"), address), Verdict::Guarded);
        }
    }

    #[test]
    fn callers_must_be_within_a_listed_network() {
        let access = allowing("192.0.2.9/24, 198.51.100.7,2001:db8::/32");
        for caller in ["192.0.2.200", "::ffff:192.0.2.1", "198.51.100.7", "2001:db8::1"] {
            assert!(access.admits(caller.parse().unwrap()), "{caller}");
        }
        for caller in ["192.0.3.1", "198.51.100.8", "127.0.0.1", "2001:db9::1"] {
            assert!(!access.admits(caller.parse().unwrap()), "{caller}");
        }
        assert!(IpNet::parse("10.0.0/8").is_err() && IpNet::parse("10.0.0.0/33").is_err());
    }
}
