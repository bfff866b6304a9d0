//! systemd's protocols: readiness, the watchdog, and sockets that outlive the process.
//!
//! Without systemd's variables, all of this does nothing.

use std::os::fd::AsFd;

use sd_notify::NotifyState;
use socket2::Socket;

use super::liveness::Liveness;
use crate::base::http::Inherited;
use crate::base::sys;

/// The name of our sockets in the descriptor store.
const STORED: &str = "served";

/// The sockets of a socket unit, and those that an earlier agent stored. Call it once.
pub(super) fn inherited_sockets() -> Vec<Inherited> {
    let names = std::env::var("LISTEN_FDNAMES").unwrap_or_default();
    let mut names = names.split(':');
    let inherit = |descriptor| Inherited {
        socket: sys::adopt(descriptor).into(),
        was_served: names.next() == Some(STORED),
    };
    sd_notify::listen_fds().into_iter().flatten().map(inherit).collect()
}

/// Has systemd keep a port open across a restart or a crash. It lets go when we shut the socket down.
pub(super) fn store(socket: &Socket) {
    if let Err(error) = sd_notify::notify_with_fds(
        &[NotifyState::FdStore, NotifyState::FdName(STORED)],
        &[socket.as_fd()],
    ) {
        tracing::warn!(%error, "cannot store a socket with systemd");
    }
}

pub(super) fn report_ready() {
    notify(NotifyState::Ready);
}

pub(super) fn report_stopping() {
    notify(NotifyState::Stopping);
}

pub(super) async fn feed_watchdog(liveness: Liveness) {
    while let Some(patience) = sd_notify::watchdog_enabled() {
        if liveness.check().await.is_ok() {
            notify(NotifyState::Watchdog);
        }
        tokio::time::sleep(patience / 3).await;
    }
}

fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
