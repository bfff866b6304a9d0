//! The names that an audit line gives for a call.

use spdk_client::{Reply, Request};

const MAX_NAMES: usize = 64;
/// More than the longest NQN, or the name of a volume in its store.
const MAX_NAME_BYTES: usize = 256;

/// Those in the parameters, and those of the bdevs that it made: a volume's uuid is in the reply.
pub fn names(call: &Request, reply: Option<&Reply>) -> Vec<String> {
    let mut names = call.object_names();
    let verbs = ["create", "attach", "clone", "snapshot"];
    let makes_bdevs = call.method().starts_with("bdev_")
        && call.method().split('_').any(|word| verbs.contains(&word));
    if let Some(reply) = reply.filter(|_| makes_bdevs) {
        let made = reply.result().map(|name| vec![name]).or_else(|_| reply.result());
        names.extend(made.unwrap_or_default());
    }
    let mut kept = Vec::new();
    for mut name in names {
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        if kept.len() < MAX_NAMES && !kept.contains(&name) {
            kept.push(name);
        }
    }
    kept
}
