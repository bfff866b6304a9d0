//! The calls to dockerd. It can hang for minutes, so each has a deadline.

use std::collections::HashMap;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error as ClientError;
use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, ContainerSummary, SystemInfo,
};
use bollard::query_parameters::{
    CreateContainerOptions, CreateImageOptions, InspectImageOptions, ListContainersOptions,
    RemoveContainerOptions, RestartContainerOptions,
};
use futures::TryStreamExt;
use tokio::time::timeout;

const NOT_FOUND: Option<u16> = Some(404);
const CONFLICT: Option<u16> = Some(409);
const RESTART_GRACE_SECONDS: i32 = 3;

#[derive(Debug, Clone)]
pub struct Dockerd {
    pub address: String,
    pub(super) patience: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// Present if dockerd has answered. Otherwise it may still do what it was asked.
    pub status: Option<u16>,
    pub(super) message: String,
}

impl Dockerd {
    pub async fn info(&self) -> Result<SystemInfo, Failure> {
        self.ask(self.client()?.info()).await
    }

    /// The containers, ended ones too, that have one of `parts` in a name.
    pub async fn list(&self, parts: &[&str]) -> Result<Vec<ContainerSummary>, Failure> {
        let parts = parts.iter().map(ToString::to_string).collect();
        let filters = Some(HashMap::from([("name".into(), parts)]));
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        self.ask(self.client()?.list_containers(Some(options))).await
    }

    /// `None` if it is gone.
    pub async fn inspect(&self, id: &str) -> Result<Option<ContainerInspectResponse>, Failure> {
        unless_absent(self.ask(self.client()?.inspect_container(id, None)).await)
    }

    /// Returns its id.
    pub(super) async fn create(
        &self,
        name: &str,
        body: ContainerCreateBody,
    ) -> Result<String, Failure> {
        let options = CreateContainerOptions { name: Some(name.into()), ..Default::default() };
        Ok(self.ask(self.client()?.create_container(Some(options), body)).await?.id)
    }

    pub(super) async fn start(&self, id: &str) -> Result<(), Failure> {
        self.ask(self.client()?.start_container(id, None)).await.map(drop)
    }

    pub(super) async fn restart(&self, id: &str) -> Result<(), Failure> {
        let options = RestartContainerOptions { t: Some(RESTART_GRACE_SECONDS), signal: None };
        self.ask(self.client()?.restart_container(id, Some(options))).await
    }

    /// Sends SIGKILL first. By id, since a late removal by name would hit the next container.
    pub(super) async fn remove(&self, id: &str) -> Result<(), Failure> {
        self.delete(id, true).await
    }

    pub(super) async fn remove_unless_running(&self, id: &str) -> Result<(), Failure> {
        self.delete(id, false).await
    }

    async fn delete(&self, id: &str, force: bool) -> Result<(), Failure> {
        let options = RemoveContainerOptions { force, ..Default::default() };
        match self.ask(self.client()?.remove_container(id, Some(options))).await {
            // The conflict is with another removal, or without force with its running.
            Err(Failure { status: NOT_FOUND | CONFLICT, .. }) => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) async fn has_image(&self, image: &str) -> Result<bool, Failure> {
        let found =
            self.ask(self.client()?.inspect_image(image, None::<InspectImageOptions>)).await;
        Ok(unless_absent(found)?.is_some())
    }

    /// It takes as long as it takes.
    pub(super) async fn pull(&self, image: &str) -> Result<(), Failure> {
        // Without a tag, dockerd would pull all that the repository has.
        let has_tag = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
        let tag = (!has_tag).then(|| "latest".into());
        let options =
            CreateImageOptions { from_image: Some(image.into()), tag, ..Default::default() };
        let progress = self.client()?.create_image(Some(options), None, None);
        progress.try_for_each(async |_| Ok(())).await.map_err(|error| self.failure(error))
    }

    /// A new one for each call, since there is no socket while dockerd restarts.
    fn client(&self) -> Result<Docker, Failure> {
        let client =
            Docker::connect_with_host(&self.address).map_err(|error| self.failure(error))?;
        // Its own timeout covers only a reply's head, and must not come before ours.
        let longest = client.timeout().max(2 * self.patience);
        Ok(client.with_timeout(longest))
    }

    async fn ask<T>(
        &self,
        call: impl Future<Output = Result<T, ClientError>>,
    ) -> Result<T, Failure> {
        let Self { address, patience } = self;
        let message = format!("dockerd at {address} has not answered within {patience:?}");
        let answer =
            timeout(*patience, call).await.map_err(|_| Failure { status: None, message })?;
        answer.map_err(|error| self.failure(error))
    }

    fn failure(&self, error: ClientError) -> Failure {
        match error {
            ClientError::DockerResponseServerError { status_code, message } => {
                Failure { status: Some(status_code), message }
            }
            ClientError::DockerStreamError { error } => {
                Failure { status: Some(200), message: error }
            }
            other => {
                let cause = anyhow::Error::from(other).root_cause().to_string();
                Failure {
                    status: None,
                    message: format!("no answer from dockerd at {}: {cause}", self.address),
                }
            }
        }
    }
}

fn unless_absent<T>(outcome: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match outcome {
        Err(Failure { status: NOT_FOUND, .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}
