//! What this worker is called, and which names are valid.

use super::settings::{Parse, Setting, Sources};

pub const NODE_NAME: Setting =
    Setting::value("node-name", "NAME", "This worker's Node; it turns the Kubernetes features on")
        .env(&["NODE_NAME"]);
const HOSTNAME: Setting = Setting::value(
    "hostname",
    "NAME",
    "This worker's name in cluster DNS; by default the Node's, up to its first dot",
);

pub const MAX_LABEL: usize = 63;
const MAX_NAME: usize = 253;

/// The `<host>` of `<host>.<service>`, if the settings give one. It may be too long for DNS.
pub fn read_host(sources: &mut Sources) -> Option<String> {
    let (chosen, node) = (sources.optional(&HOSTNAME), sources.optional(&NODE_NAME));
    let derived = node.map(|NodeName(node)| first_segment(&node).to_owned());
    chosen.map(|DnsLabel(host)| host).or(derived)
}

/// What the operator takes for a Node's host name. It neither shortens nor hashes it, so we must not.
pub fn first_segment(name: &str) -> &str {
    name.split_once('.').map_or(name, |(first, _)| first)
}

pub fn is_dns_label(text: &str) -> bool {
    text.len() <= MAX_LABEL && is_segment(text)
}

fn is_segment(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !text.is_empty() && text.bytes().all(is_allowed) && text.trim_matches('-') == text
}

/// The name of a namespace, a Service or a host.
#[derive(Clone)]
pub struct DnsLabel(pub String);

impl Parse for DnsLabel {
    fn parse(text: &str) -> Result<Self, String> {
        (is_dns_label(text.trim()).then(|| Self(text.trim().to_owned())))
            .ok_or("expected up to 63 lowercase letters, digits and inner dashes".into())
    }
}

/// The name of a Node. Unlike in DNS, a segment may be of any length.
pub struct NodeName(pub String);

impl Parse for NodeName {
    fn parse(text: &str) -> Result<Self, String> {
        let name = text.trim();
        ((name.len() <= MAX_NAME && name.split('.').all(is_segment)).then(|| Self(name.to_owned())))
            .ok_or("expected a Node's name: lowercase letters, digits, dashes and dots".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_name_cannot_smuggle_a_selector_or_a_path() {
        for text in ["", "a,b=c", "../x", "Worker", "a..b", "-a"] {
            assert!(NodeName::parse(text).is_err(), "{text}");
        }
        assert!(NodeName::parse(&"w".repeat(70)).is_ok());
        assert!(DnsLabel::parse(&"w".repeat(64)).is_err());
    }
}
