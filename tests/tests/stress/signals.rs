//! No signal ends a daemon without a word.

use nix::sys::signal::Signal::*;
use spdk_agent_tests::{Process, Sandbox, eventually};

use crate::fixtures::{DAEMONS, await_ok, daemon, simulator};

#[test]
fn a_signal_without_a_job_is_logged_and_survived() {
    let sandbox = Sandbox::enter();
    let spdk = simulator(&sandbox);
    for name in DAEMONS {
        let mut process = Process::spawn(&mut daemon(name, &sandbox, &spdk));
        await_ok("/livez");
        for signal in [SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGIO, SIGPWR, SIGXCPU, SIGXFSZ] {
            process.signal(signal);
            eventually("the signal is logged", || {
                process.assert_running();
                process.log().contains(signal.as_str())
            });
        }
        await_ok("/livez");
        process.signal(SIGQUIT);
        assert_eq!(process.wait().code(), Some(0), "{name}");
        assert!(process.log().contains("SIGQUIT"), "{name}");
    }
}
