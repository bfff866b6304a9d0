//! `spdk-agent cleanup`

use std::time::Duration;

use anyhow::{Context, ensure};

use super::output::print;
use crate::base::settings::{Flags, Setting, Settings, Sources};
use crate::controller::remediation::marks::{Marks, annotate, full_name};
use crate::k8s::client::Worker;
use crate::k8s::client::connection::{Connection, ConnectionSettings};
use crate::k8s::client::names::NodeName;
use crate::k8s::client::node::NODE_NAME;
use crate::k8s::publish::cleanup;

/// A running agent puts its objects back within this time.
const REPAIR_TIME: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Cleanup {
    /// Remove the capability labels too. That breaks a CSI plugin which has registered them as topology
    #[arg(long)]
    labels: bool,
    /// Only print what would be removed
    #[arg(long)]
    dry_run: bool,
    /// Remove the conditions even if the namespace has no slice or Lease of the Node
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    settings: Flags<CleanupSettings>,
}

struct CleanupSettings {
    /// `None` after an error.
    connection: Option<Connection>,
    node: Option<NodeName>,
    marks: Marks,
}

impl Settings for CleanupSettings {
    fn read(sources: &mut Sources) -> Self {
        let marks = Marks::read(sources);
        if marks.namespaces.is_empty() {
            sources.require(&NODE_NAME);
        }
        let node = sources.optional(&NODE_NAME);
        let connection = ConnectionSettings::read(sources).open_or_complain(sources);
        Self { connection, node, marks }
    }
}

impl Cleanup {
    pub fn settings() -> Vec<&'static Setting> {
        CleanupSettings::declared()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        let CleanupSettings { connection, node, marks } =
            self.settings.resolve(&super::all_settings())?;
        let connection = connection.context("there are no Kubernetes credentials")?;
        let node = node.map(|NodeName(name)| name);
        if !marks.namespaces.is_empty() {
            remove_marks(&connection, &marks, node.as_deref(), self.dry_run).await?;
        }
        let Some(name) = node else { return Ok(()) };
        let worker = Worker { name, connection };
        let (name, namespace) = (&worker.name, &worker.connection.namespace);
        let find = async |warn: fn(&str)| {
            cleanup::find(&worker, self.labels, warn).await.context("cannot see what is published")
        };
        let Some(published) = find(|it| eprintln!("warning: {it}")).await? else {
            return print(format!("there is no Node {name}, and nothing of it in {namespace}"));
        };
        if published.is_empty() {
            return print(format!("nothing is published for {name} in {namespace}"));
        }
        ensure!(
            self.force || !cleanup::has_stray_conditions(&published),
            "the Node {name} has the agent's conditions, but no EndpointSlice or Lease in the \
             namespace {namespace}. Give the agent's --namespace, or --force if they are gone"
        );
        if self.dry_run {
            return published.iter().try_for_each(|item| print(format!("would remove {item}")));
        }
        for item in published {
            item.remove(&worker).await.with_context(|| format!("cannot remove the {item}"))?;
            print(format!("removed {item}"))?;
        }
        tokio::time::sleep(REPAIR_TIME).await;
        let left = Vec::from_iter(find(|_| ()).await?.iter().flatten().map(ToString::to_string));
        ensure!(
            left.is_empty(),
            "still there: {}. Stop the agent on {name} first",
            left.join(", ")
        );
        Ok(())
    }
}

/// Removes the controller's marks from claims: all, or those that are stuck on `node`.
async fn remove_marks(
    connection: &Connection,
    marks: &Marks,
    node: Option<&str>,
    is_dry_run: bool,
) -> anyhow::Result<()> {
    let find = async || marks.find(&connection.client, node).await.context("cannot see the claims");
    let claims = find().await?;
    if claims.is_empty() {
        return print(format!("no claim is marked in {}", marks.namespaces.join(", ")));
    }
    let describe = |claim: &_| format!("the marks of claim {}", full_name(claim));
    if is_dry_run {
        return claims.iter().try_for_each(|it| print(format!("would remove {}", describe(it))));
    }
    for claim in &claims {
        let removal = annotate(&connection.client, claim, marks.replacement(None)).await;
        removal.with_context(|| format!("cannot remove {}", describe(claim)))?;
        print(format!("removed {}", describe(claim)))?;
    }
    tokio::time::sleep(REPAIR_TIME).await;
    let left = Vec::from_iter(find().await?.iter().map(full_name));
    ensure!(left.is_empty(), "marked again: {}. Stop the controller first", left.join(", "));
    Ok(())
}
