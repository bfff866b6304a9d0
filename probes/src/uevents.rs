//! Hints that drives came or went. sysfs stays the truth, so rescan on a timer too.

use std::io;

use crate::Host;

/// Calls `hint` on a thread of its own after each burst of PCI, NVMe or block events,
/// until it returns false.
///
/// Returns whether hints will come: not for a folder that stands in for a host,
/// and not without the `udev` feature.
pub fn watch(host: &Host, hint: impl FnMut() -> bool + Send + 'static) -> io::Result<bool> {
    if host.is_live() { listen(hint) } else { Ok(false) }
}

#[cfg(not(feature = "udev"))]
fn listen(_: impl FnMut() -> bool) -> io::Result<bool> {
    Ok(false)
}

#[cfg(feature = "udev")]
fn listen(mut hint: impl FnMut() -> bool + Send + 'static) -> io::Result<bool> {
    use std::os::fd::AsFd;

    use nix::errno::Errno;
    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

    // The socket cannot move between threads, so the thread reports how opening it went.
    let (report, opened) = std::sync::mpsc::channel();
    std::thread::Builder::new().name("uevents".into()).spawn(move || {
        // udevd's own group can be silent in a container.
        let socket = match udev::MonitorBuilder::new_kernel().and_then(|it| it.listen()) {
            Ok(socket) => socket,
            Err(error) => return drop(report.send(Err(error))),
        };
        drop(report.send(Ok(true)));
        let is_drive = |event: &udev::Event| {
            event.subsystem().is_some_and(|it| it == "pci" || it == "nvme" || it == "block")
        };
        loop {
            let mut waiting = [PollFd::new(socket.as_fd(), PollFlags::POLLIN)];
            if poll(&mut waiting, PollTimeout::NONE).is_err_and(|error| error != Errno::EINTR) {
                return;
            }
            let overflowed = waiting[0].revents().is_some_and(|it| it.contains(PollFlags::POLLERR));
            if (socket.iter().filter(is_drive).count() > 0 || overflowed) && !hint() {
                return;
            }
        }
    })?;
    opened.recv().map_err(io::Error::other)?
}
