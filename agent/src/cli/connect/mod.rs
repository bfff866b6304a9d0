//! `spdk-agent connect`

mod conversation;
mod framing;
mod replies;
mod socket;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::socket::LocalSocket;
use super::remote::Remote;
use crate::base::folders::SocketPath;
use crate::base::logging::{self, LogSettings};
use crate::base::settings::{Flags, Parse, Settings, Sources};
use crate::daemon::signals::StopSignals;

/// As with SPDK, any more wait to be accepted.
const MAX_CONNECTIONS: usize = 64;
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);
/// Time for the tools to take their last replies.
const STOP_GRACE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Connect {
    /// The socket to create, for SPDK's tools
    #[arg(long, value_name = "PATH", value_parser = |text: &str| SocketPath::parse(text).map(|it| it.0))]
    socket: PathBuf,
    #[command(flatten)]
    settings: Flags<ConnectSettings>,
}

pub struct ConnectSettings(Remote, LogSettings);

impl Settings for ConnectSettings {
    fn read(sources: &mut Sources) -> Self {
        Self(Remote::read(sources), LogSettings::read(sources))
    }
}

impl Connect {
    pub async fn execute(self) -> anyhow::Result<()> {
        let ConnectSettings(remote, log) = self.settings.resolve(&super::all_settings())?;
        if remote.url.is_https() {
            remote.tls.load()?;
        }
        logging::never_block().context("cannot start the log")?;
        log.install();
        let mut signals = StopSignals::catch()?;
        let socket = LocalSocket::bind(&self.socket)
            .with_context(|| format!("cannot listen on {}", self.socket.display()))?;
        tracing::info!(socket = ?self.socket, url = %remote.url, "ready for SPDK's tools");

        let (mut conversations, stop) = (JoinSet::new(), CancellationToken::new());
        loop {
            tokio::select! {
                () = signals.next() => break,
                Some(_) = conversations.join_next() => {}
                accepted = socket.accept(), if conversations.len() < MAX_CONNECTIONS => match accepted {
                    Ok(stream) => {
                        conversations.spawn(conversation::serve(stream, remote.session(), stop.clone()));
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
        drop(socket);
        stop.cancel();
        _ = timeout(STOP_GRACE, conversations.join_all()).await;
        Ok(())
    }
}
