//! Passes open files and sockets to another process.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use tokio::io::Interest;
use tokio::net::UnixStream;

use crate::base::sys;

/// The most that Linux takes in one message.
const MAX_DESCRIPTORS: usize = 253;

/// Sends one byte, with `files` attached.
pub async fn send<T: AsRawFd>(link: &UnixStream, byte: u8, files: &[T]) -> io::Result<()> {
    let descriptors: Vec<_> = files.iter().map(T::as_raw_fd).collect();
    let attached = [ControlMessage::ScmRights(&descriptors)];
    let send = || {
        Ok(sendmsg::<()>(
            link.as_raw_fd(),
            &[IoSlice::new(&[byte])],
            &attached,
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?)
    };
    link.async_io(Interest::WRITABLE, send).await.map(drop)
}

pub async fn receive<T: From<OwnedFd>>(link: &UnixStream) -> io::Result<(u8, Vec<T>)> {
    let receive = || {
        let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]));
        let mut buffers = [IoSliceMut::new(&mut byte)];
        let message = recvmsg::<()>(
            link.as_raw_fd(),
            &mut buffers,
            Some(&mut space),
            MsgFlags::MSG_CMSG_CLOEXEC,
        )?;
        if message.bytes == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let mut files = Vec::new();
        for attachment in message.cmsgs()? {
            if let ControlMessageOwned::ScmRights(descriptors) = attachment {
                files.extend(
                    descriptors.into_iter().map(|descriptor| T::from(sys::adopt(descriptor))),
                );
            }
        }
        Ok((byte[0], files))
    };
    link.async_io(Interest::READABLE, receive).await
}
