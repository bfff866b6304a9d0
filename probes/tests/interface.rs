//! Traits that the compiler derives are part of the interface, and a private field can take them away.

use std::panic::{RefUnwindSafe, UnwindSafe};

use probes::processes::OpenNodes;
use probes::usage::{KernelUsage, Usage};

#[test]
fn findings_may_cross_threads_and_panics() {
    fn crosses<T: Send + Sync + UnwindSafe + RefUnwindSafe>() {}
    crosses::<(OpenNodes, KernelUsage, Usage<'_>)>();
}
