//! Writes lines on a thread of its own, so that a stuck reader stops nobody.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::{Condvar, Mutex, MutexGuard};

/// What a queued line takes beside its text.
const LINE_OVERHEAD: usize = 48;
/// A flush gives up on a reader that takes no line for this long.
const STALL: Duration = Duration::from_secs(1);
const LONGEST_FLUSH: Duration = Duration::from_secs(4);

/// A queue of lines in front of a file, pipe or socket. Clones share it.
///
/// When it is full the oldest lines go, since the last ones tell why a process ended.
#[derive(Clone)]
pub struct LineWriter(Arc<Shared>);

struct Shared {
    capacity: usize,
    output: Mutex<Arc<File>>,
    queue: Mutex<Queue>,
    filled: Condvar,
    progressed: Condvar,
}

#[derive(Default)]
struct Queue {
    lines: VecDeque<Box<[u8]>>,
    bytes: usize,
    is_writing: bool,
    lost: u64,
}

impl LineWriter {
    /// Starts the thread `name`, which lasts as long as the process.
    ///
    /// It queues up to `capacity` bytes. `gap_notice` makes the line that stands for so many lost ones.
    pub fn start(
        name: &str,
        output: File,
        capacity: usize,
        gap_notice: impl Fn(u64) -> String + Send + 'static,
    ) -> io::Result<Self> {
        let (filled, progressed) = (Condvar::new(), Condvar::new());
        let (output, queue) = (Mutex::new(Arc::new(output)), Mutex::default());
        let shared = Arc::new(Shared { capacity, output, queue, filled, progressed });
        let writer = Self(Arc::clone(&shared));
        std::thread::Builder::new()
            .name(name.into())
            .spawn(move || shared.write_for_ever(gap_notice))?;
        Ok(writer)
    }

    /// Queues `line`, which has its own line break. It never waits for the reader.
    pub fn send(&self, line: &[u8]) {
        let (capacity, size) = (self.0.capacity, line.len() + LINE_OVERHEAD);
        let mut queue = self.0.queue.lock();
        if size > capacity {
            queue.lost += 1;
            return;
        }
        if queue.bytes + size > capacity {
            // Many at once, or a slow reader would get a notice before every line.
            while queue.bytes + size > capacity / 4 * 3 && queue.pop().is_some() {
                queue.lost += 1;
            }
        }
        queue.bytes += size;
        queue.lines.push_back(line.into());
        drop(queue);
        self.0.filled.notify_one();
    }

    pub fn output(&self) -> Arc<File> {
        Arc::clone(&self.0.output.lock())
    }

    /// Sends the lines from now on to another file.
    pub fn redirect(&self, output: File) {
        *self.0.output.lock() = Arc::new(output);
    }

    /// How many lines found no room, or could not be written.
    pub fn lost(&self) -> u64 {
        self.0.queue.lock().lost
    }

    /// Waits until all lines are written, unless the reader is stuck or very slow.
    pub fn flush(&self) {
        let (mut queue, began) = (self.0.queue.lock(), Instant::now());
        while (queue.is_writing || !queue.lines.is_empty()) && began.elapsed() < LONGEST_FLUSH {
            if self.0.progressed.wait_for(&mut queue, STALL).timed_out() {
                return;
            }
        }
    }
}

impl Queue {
    fn pop(&mut self) -> Option<Box<[u8]>> {
        self.lines.pop_front().inspect(|line| self.bytes -= line.len() + LINE_OVERHEAD)
    }
}

impl Shared {
    fn write_for_ever(&self, gap_notice: impl Fn(u64) -> String) {
        let (mut queue, mut reported, mut is_mid_line) = (self.queue.lock(), 0, false);
        loop {
            let Some(line) = queue.pop() else {
                self.filled.wait(&mut queue);
                continue;
            };
            let lost = queue.lost;
            queue.is_writing = true;
            // One write for each line keeps it whole in a pipe that another process shares.
            let written = MutexGuard::unlocked(&mut queue, || {
                let output = Arc::clone(&self.output.lock());
                // A disk that filled up within a line must not cost the next one too.
                if is_mid_line {
                    write_whole(&output, b"\n", &mut is_mid_line)?;
                }
                if lost > reported {
                    write_whole(&output, gap_notice(lost - reported).as_bytes(), &mut is_mid_line)?;
                    reported = lost;
                }
                write_whole(&output, &line, &mut is_mid_line)
            });
            queue.lost += u64::from(written.is_err());
            queue.is_writing = false;
            self.progressed.notify_all();
        }
    }
}

/// Like `write_all`, also where whoever shares `output` has made it non-blocking.
fn write_whole(mut output: &File, mut bytes: &[u8], is_mid_line: &mut bool) -> io::Result<()> {
    while !bytes.is_empty() {
        match output.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(length) => (bytes, *is_mid_line) = (&bytes[length..], length < bytes.len()),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                let mut writable = [PollFd::new(output.as_fd(), PollFlags::POLLOUT)];
                let _ = poll(&mut writable, PollTimeout::NONE);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn writer(output: impl Into<OwnedFd>) -> LineWriter {
        let notice = |lost| format!("lost {lost}\n");
        LineWriter::start("test", output.into().into(), 10_000, notice).unwrap()
    }

    #[test]
    fn each_line_arrives_in_order_or_is_counted_in_its_place() {
        const LINES: u64 = 100_000;
        for is_nonblocking in [false, true] {
            let (ours, theirs) = UnixStream::pair().unwrap();
            ours.set_nonblocking(is_nonblocking).unwrap();
            let writer = writer(ours);
            (0..LINES).for_each(|number| writer.send(format!("{number}\n").as_bytes()));
            assert!(writer.lost() > 0 && writer.0.queue.lock().bytes <= 10_000);

            let (mut lines, mut next, mut told) = (BufReader::new(theirs).lines(), 0, 0);
            while next < LINES {
                let line = lines.next().unwrap().unwrap();
                if let Some(lost) = line.strip_prefix("lost ") {
                    let lost: u64 = lost.parse().unwrap();
                    (next, told) = (next + lost, told + lost);
                } else {
                    assert_eq!(line, next.to_string());
                    next += 1;
                }
            }
            assert_eq!(told, writer.lost());
        }
    }

    #[test]
    fn a_line_that_the_disk_refuses_is_counted() {
        let writer = writer(File::options().write(true).open("/dev/full").unwrap());
        writer.send(b"line\n");
        while writer.0.queue.lock().bytes > 0 || writer.0.queue.lock().is_writing {
            writer.flush();
        }
        assert_eq!(writer.lost(), 1);
    }
}
