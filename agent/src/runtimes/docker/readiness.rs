//! Gets the worker ready for a container, while the port's present one still runs.

use std::fs::DirBuilder;
use std::io::ErrorKind::ConnectionRefused;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::unistd::geteuid;
use probes::Host;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};

use super::{DockerRuntime, log_address};
use crate::base::folders::RAMDISK;
use crate::base::tasks::blocking;
use crate::lifecycle::runtime::Start;
use crate::lifecycle::{Error, socket_folder};
use crate::runtimes::preparation::Order;

const LOG_PATIENCE: Duration = Duration::from_secs(5);

impl DockerRuntime {
    pub(super) async fn get_ready(&self, start: Start<'_>) -> Result<(), Error> {
        let (launch, preparation) = (&start.instance.launch, &self.preparation);
        let deadline = preparation.deadline();
        // dockerd would find that out only after we have killed the present SPDK.
        let replaces = start.workloads.iter().any(|it| it.port == launch.port() && it.is_live());
        if let Some(address) = log_address(launch).filter(|_| replaces)
            && let Ok(Err(error)) = timeout(LOG_PATIENCE, TcpStream::connect(address)).await
            && error.kind() == ConnectionRefused
        {
            return Err(Error::Refused(format!(
                "dockerd could not send SPDK's log to {address}: {error}"
            )));
        }
        self.fetch(&launch.image, deadline).await?;

        let order = Order::new(start.config);
        preparation.join(&order, deadline).await?;
        if preparation.assess(&order).await?.is_some() {
            preparation.run(order, deadline).await?;
        }
        Ok(())
    }

    async fn fetch(&self, image: &str, deadline: Instant) -> Result<(), Error> {
        if self.dockerd.has_image(image).await? {
            return Ok(());
        }
        tracing::info!(image, "pulling SPDK's image");
        // A task of its own, since dockerd drops a pull whose caller leaves. It joins repeats itself.
        let (dockerd, name) = (self.dockerd.clone(), image.to_owned());
        let pulling = tokio::spawn(async move { dockerd.pull(&name).await });
        let pulled = timeout_at(deadline, pulling).await.map_err(|_| {
            Error::Refused(format!(
                "dockerd has not pulled {image} yet. That goes on in the background: start again"
            ))
        })?;
        pulled.map_err(anyhow::Error::from)?.map_err(|failure| match failure.status {
            Some(_) => Error::Refused(format!("cannot pull {image}: {failure}")),
            None => failure.into(),
        })
    }

    pub(super) async fn make_socket_folder(&self, port: u16) -> Result<(), Error> {
        let host = self.host.host.clone();
        blocking(move || make_socket_folder(&host, port))
            .await
            .map_err(|error| Error::Refused(format!("{error:#}")))
    }
}

/// Through the host's own mounts: in our unit the folder is read-only, and may not exist yet.
fn make_socket_folder(host: &Host, port: u16) -> anyhow::Result<()> {
    let name = socket_folder(RAMDISK.as_ref(), port);
    let folder = socket_folder(&host.whole()?.path(RAMDISK), port);
    (DirBuilder::new().recursive(true).mode(0o700).create(&folder))
        .with_context(|| format!("cannot create {}", name.display()))?;
    // simplyblock lets every user write to the ramdisk, and a socket of theirs would get our calls.
    let found = folder.symlink_metadata()?;
    ensure!(
        found.is_dir() && found.uid() == geteuid().as_raw(),
        "{} is a link, or another user's folder: remove it",
        name.display()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_planted_link_is_no_socket_folder() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(root.path());
        make_socket_folder(&host, 4420).unwrap();
        make_socket_folder(&host, 4420).unwrap();
        std::os::unix::fs::symlink("spdk_4420", root.path().join("mnt/ramdisk/spdk_4422")).unwrap();
        let refusal = make_socket_folder(&host, 4422).unwrap_err().to_string();
        assert!(refusal.starts_with("/mnt/ramdisk/spdk_4422 is a link"), "{refusal}");
    }
}
