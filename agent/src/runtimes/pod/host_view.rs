//! Gives a container that has neither hostPID nor the host's /proc a view of the whole host.
//!
//! A pod of our image that has hostPID opens /proc, passes us the open folder, and ends. Its
//! `1/root` is the host's root. So every guard looks for itself at the moment of its change, as
//! under our own chart, and needs no API server for it. Unlike a mount, the folder keeps none of
//! the host's file systems busy.

use std::fs::{self, File};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::api::{DeleteParams, ObjectMeta};
use kube::{Api, Resource, ResourceExt};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use probes::Host;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{Instant, sleep};

use super::parts::{map, pinned_to, privileged, words};
use crate::base::settings::hosted::HOST_VIEW;
use crate::daemon::descriptors;
use crate::k8s::client::Worker;
use crate::k8s::client::own_pod::{OwnImage, own_pod};
use crate::k8s::client::request::{Failure, Retry, post_params, send};

/// The version of the one message.
const PROC_FOLDER: u8 = 1;
const PATIENCE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const WHAT: &str = "see the host, without which no drive is changed";

/// Makes the link. For now it leads to the container's own root, where the guards cannot tell.
pub fn open() -> anyhow::Result<()> {
    point_at("/")
}

/// Has the link lead to the host, trying until it does.
pub async fn keep_borrowing(worker: &Worker) {
    let mut retry = Retry::default();
    while let Err(error) = borrow(worker).await {
        // After an outage the view should come soon, but a pod that fails is not made every moment.
        if error.downcast_ref::<Failure>().is_none() {
            retry.slow_down();
        }
        sleep(retry.failed(WHAT, Failure::new(format!("{error:#}")))).await;
    }
    tracing::info!("the host is in view");
}

/// Has the link lead to the host.
pub async fn borrow(worker: &Worker) -> anyhow::Result<()> {
    // Both pods have the host's network, and so its abstract sockets.
    let socket = format!("spdk-agent-host-view-{}", uuid::Uuid::new_v4());
    let listener = UnixListener::bind(format!("\0{socket}")).context("cannot listen")?;
    let own = own_pod(&worker.connection).await.context("cannot read the agent's own pod")?;
    let (pods, lender) = (worker.connection.namespaced(), lender(&own, &worker.name, &socket));
    let name = lender.name_any();

    remove(&pods, &name).await?;
    (send(pods.create(&post_params(), &lender)).await)
        .with_context(|| format!("cannot create pod {name}"))?;
    let received = tokio::select! {
        folder = receive(&listener) => folder,
        cause = failure_of(&pods, &name) => Err(anyhow::anyhow!("pod {name} {cause}")),
    };
    let adopted = received.and_then(adopt);
    // One that is left has ended, and goes with our own pod.
    if let Err(error) = remove(&pods, &name).await {
        tracing::warn!("{error:#}");
    }
    adopted
}

/// The other pod's part.
pub async fn lend(socket: &str) -> anyhow::Result<()> {
    let folder = File::open("/proc").context("cannot open /proc")?;
    let link = (UnixStream::connect(format!("\0{socket}")).await)
        .context("the agent that asked for this pod is gone")?;
    Ok(descriptors::send(&link, PROC_FOLDER, &[folder]).await?)
}

fn lender(own: &Pod, node: &str, socket: &str) -> Pod {
    let (image, own_spec) = (OwnImage::of(own), own.spec.clone().unwrap_or_default());
    let container = Container {
        name: "host-view".into(),
        image: Some(image.name),
        image_pull_policy: Some(OwnImage::PULL_POLICY.into()),
        command: words(&["spdk-agent", "lend-host", socket]),
        // Under SELinux, no other container may connect to a privileged one.
        security_context: privileged(),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        ..Container::default()
    };
    let metadata = ObjectMeta {
        name: Some(format!("{}-host-view", own.name_any())),
        labels: map([
            ("app.kubernetes.io/name", "spdk-agent"),
            ("app.kubernetes.io/component", "host-view"),
        ]),
        owner_references: own.owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    let spec = PodSpec {
        host_pid: Some(true),
        host_network: Some(true),
        service_account_name: own_spec.service_account_name,
        priority_class_name: own_spec.priority_class_name,
        image_pull_secrets: image.pull_secrets,
        containers: vec![container],
        ..pinned_to(node)
    };
    Pod { metadata, spec: Some(spec), status: None }
}

/// Anyone on the host can connect, but only root is believed.
async fn receive(listener: &UnixListener) -> anyhow::Result<File> {
    loop {
        let (link, _) = listener.accept().await?;
        if link.peer_cred()?.uid() != 0 {
            continue;
        }
        let (kind, mut files) = descriptors::receive::<File>(&link).await?;
        let folder = files.pop().filter(|_| kind == PROC_FOLDER).context("it passed no folder")?;
        ensure!(fstatfs(&folder)?.filesystem_type() == PROC_SUPER_MAGIC, "it passed no /proc");
        return Ok(folder);
    }
}

/// Ends only if the pod has failed, or is late.
async fn failure_of(pods: &Api<Pod>, name: &str) -> String {
    let (deadline, mut reason) = (Instant::now() + PATIENCE, String::new());
    while Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
        let Ok(Pod { status: Some(status), .. }) = send(pods.get(name)).await else { continue };
        let state = status.container_statuses.into_iter().flatten().find_map(|it| it.state);
        let of_container = state.and_then(|state| match (state.waiting, state.terminated) {
            (Some(waiting), _) => waiting.message.or(waiting.reason),
            (_, ended) => ended?.message,
        });
        reason = status.message.or(of_container).unwrap_or_default();
        if status.phase.as_deref() == Some("Failed") {
            return format!("has failed: {}", reason.trim());
        }
    }
    format!("has not answered within {PATIENCE:?}: {}", reason.trim())
}

async fn remove(pods: &Api<Pod>, name: &str) -> anyhow::Result<()> {
    match send(pods.delete(name, &DeleteParams::default().grace_period(0))).await {
        Ok(_) | Err(Failure { code: Failure::NOT_FOUND, .. }) => Ok(()),
        Err(failure) => Err(failure).with_context(|| format!("cannot delete pod {name}")),
    }
}

fn adopt(proc_folder: File) -> anyhow::Result<()> {
    // It stays open for good. By our id, so that the programs that we run can follow the link too.
    let root = format!("/proc/{}/fd/{}/1/root", std::process::id(), proc_folder.into_raw_fd());
    fs::read_dir(&root).context("cannot look into the host's root")?;
    point_at(&root)?;
    // modprobe follows absolute links, such as those in weak-updates, in the container's own root.
    let modules = Path::new("/lib/modules");
    if modules.symlink_metadata().is_err() {
        symlink(Host::new(HOST_VIEW).path(modules), modules).ok();
    }
    Ok(())
}

/// In one step, so that nobody finds the link missing.
fn point_at(target: &str) -> anyhow::Result<()> {
    let link = Path::new(HOST_VIEW);
    let draft = link.with_added_extension(uuid::Uuid::new_v4().to_string());
    (link.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| symlink(target, &draft))
        .and_then(|()| fs::rename(&draft, link))
        .with_context(|| format!("cannot make the link {HOST_VIEW}"))
}
