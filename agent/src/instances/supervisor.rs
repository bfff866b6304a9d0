//! Owns an instance's state, and keeps its port in step with it.

use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use spdk_client::{Client, Link};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::marker::{Marker, MarkerFolder};
use super::persistence::{Barrier, Persistence};
use super::state::Kind;
use super::{CallLog, Health, Instance, InstanceSpec, Instances, State};
use crate::base::http::Ports;
use crate::base::tasks;

/// The port on which an instance's callers arrive.
pub trait RpcPort: Send {
    fn set_open(&self, open: bool) -> anyhow::Result<()>;
}

/// Watches an SPDK for ever, and reports each finding to the function that it is given.
pub type Watcher = Box<dyn FnOnce(Box<dyn FnMut(Link) + Send>) -> BoxFuture<'static, ()>>;

/// What stands between the callers and each SPDK.
pub trait Frontend: Send + Sync {
    /// The pool of connections to the SPDK of `spec`, and what watches that SPDK.
    fn connect(&self, spec: &InstanceSpec) -> (Client, Watcher);

    /// The port of `instance`, still closed.
    fn port_for(&self, instance: &Arc<Instance>) -> Box<dyn RpcPort>;
}

/// Dropping it changes nothing: the instance is served until the agent stops, or until [`Self::remove`].
pub struct Supervisor {
    inner: Arc<Mutex<Inner>>,
    monitor: AbortHandle,
}

struct Inner {
    instance: Arc<Instance>,
    kind: Kind,
    /// A static instance's, while this agent is in charge.
    marker: Option<Marker>,
    health: watch::Sender<Health>,
    /// `None` if a sidecar has it.
    port: Option<Box<dyn RpcPort>>,
    instances: Instances,
}

impl Supervisor {
    /// Serves an instance that the settings name. Its state follows SPDK alone.
    pub fn start_static(
        spec: InstanceSpec,
        markers: &MarkerFolder,
        ports: &Ports,
        frontend: &dyn Frontend,
        instances: &Instances,
    ) -> anyhow::Result<Self> {
        ports.check_free(spec.address)?;
        let marker = (!spec.hold).then(|| Marker::new(markers, &spec));
        let (kind, state) = match (spec.hold, ports.inherited(spec.address)) {
            (true, _) => (Kind::Held, State::Starting),
            // An agent opens a port once SPDK has answered.
            (false, Some(true)) => (Kind::Static, State::Up),
            // The monitor finds a crash at once.
            _ if marker.as_ref().is_some_and(Marker::is_found) => (Kind::Static, State::Up),
            // A port that systemd has opened cannot refuse, so its calls wait.
            (false, Some(false)) => (Kind::Static, State::Starting),
            (false, None) => (Kind::Static, State::Stopped),
        };
        Ok(Self::start(spec, kind, marker, state, frontend, instances))
    }

    /// Serves an instance that we start and kill ourselves, from `state` on. See [`Self::enter`].
    pub fn start_managed(
        spec: InstanceSpec,
        state: State,
        frontend: &dyn Frontend,
        instances: &Instances,
    ) -> Self {
        Self::start(spec, Kind::Managed, None, state, frontend, instances)
    }

    fn start(
        spec: InstanceSpec,
        kind: Kind,
        marker: Option<Marker>,
        state: State,
        frontend: &dyn Frontend,
        instances: &Instances,
    ) -> Self {
        let (health, published) =
            watch::channel(Health { state, link: None, port_error: None, config_error: None });
        let (client, watch_spdk) = frontend.connect(&spec);
        let (calls, task) =
            (CallLog::new(spec.address.port()), format!("monitor of {}", spec.address));
        let persistence = (spec.persist_in.as_ref())
            .map(|folder| Persistence::new(folder, spec.address.port(), &spec.socket));
        let history = instances.histories.of(&spec);
        history.note_change();
        let instance =
            Arc::new(Instance { spec, client, health: published, calls, history, persistence });
        instances.insert(Arc::clone(&instance));

        let port = (!instance.spec.has_sidecar).then(|| frontend.port_for(&instance));
        let (persistence, client) = (instance.persistence.clone(), instance.client.clone());
        let mut inner =
            Inner { instance, kind, marker, health, port, instances: instances.clone() };
        inner.settle(state, None);
        let inner = Arc::new(Mutex::new(inner));
        if let Some(persistence) = persistence.clone() {
            let (task, inner) =
                (format!("persistence of {}", client.socket().display()), Arc::clone(&inner));
            tasks::spawn(task, persistence.keep(client, move || inner.lock().settle_again()));
        }
        let watcher = Arc::clone(&inner);
        let report = Box::new(move |link| {
            if let (Link::Connected, Some(persistence)) = (&link, &persistence) {
                persistence.note_answer();
            }
            let mut inner = watcher.lock();
            inner.instance.history.note_link(&link);
            let state = inner.instance.state();
            inner.settle(state, Some(link));
        });
        Self { inner, monitor: tasks::spawn(task, watch_spdk(report)) }
    }

    pub fn instance(&self) -> Arc<Instance> {
        Arc::clone(&self.inner.lock().instance)
    }

    /// Tells a managed instance what became of its process. Its port has followed on return.
    ///
    /// It stays `Stopped` until told otherwise. From any other state it goes `Up`
    /// when SPDK answers, and from there to `Crashed` when SPDK is gone.
    pub fn enter(&self, state: State) {
        let mut inner = self.inner.lock();
        let link = inner.health.borrow().link.clone();
        inner.settle(state, link);
    }

    /// Tells a static instance that its SPDK is gone on purpose. It is stopped until SPDK answers again.
    pub fn note_kill(&self) {
        let mut inner = self.inner.lock();
        if inner.kind == Kind::Static {
            inner.instance.history.note_kill();
            // The monitor may be behind.
            let link = inner.health.borrow().link.clone().filter(|link| *link != Link::Connected);
            inner.settle(State::Stopped, link);
        }
    }

    /// Leaves the marker to a successor.
    pub fn retire(&self) {
        self.inner.lock().marker = None;
    }

    /// Tells it that the agent stops, with no successor.
    pub fn shut_down(&self) {
        let mut inner = self.inner.lock();
        if let Some(marker) = inner.marker.take() {
            marker.leave(inner.instance.state());
        }
    }

    /// Closes a managed instance's port, and forgets it.
    pub fn remove(self) {
        self.enter(State::Stopped);
        self.monitor.abort();
        let inner = self.inner.lock();
        inner.instances.remove(inner.instance.port());
    }
}

impl Inner {
    fn settle_again(&mut self) {
        let Health { state, link, .. } = self.health.borrow().clone();
        self.settle(state, link);
    }

    /// The port moves before the new state is published, so whoever sees "up" can connect.
    fn settle(&mut self, state: State, link: Option<Link>) {
        let old = self.health.borrow().clone();
        let persistence = self.instance.persistence.as_ref();
        let barrier =
            persistence.filter(|_| link == Some(Link::Connected)).and_then(|it| it.check().err());
        // Until its restore has ended, a new SPDK counts as not there.
        let finding = link.as_ref().filter(|_| barrier != Some(Barrier::Restoring));
        let state = finding.map_or(state, |link| state.after(link, self.kind));
        self.instance.client.set_hold(state == State::Starting || self.kind == Kind::Held);
        if let Some(marker) = &mut self.marker {
            marker.set(matches!(state, State::Up | State::Crashed));
        }
        // A removed instance's last word must not close the port of its replacement.
        let stays_closed = (old.state, state) == (State::Stopped, State::Stopped);
        let port = self.port.as_ref().filter(|_| !stays_closed);
        let moved = port.map_or(Ok(()), |port| port.set_open(state != State::Stopped));
        let port_error = moved.err().map(|error| format!("{error:#}"));
        let new = Health { state, link, port_error, config_error: barrier.map(|it| it.summary()) };
        if (new.state, new.is_stalled()) != (old.state, old.is_stalled()) {
            self.instance.history.note_change();
        }
        // No start tells us that a static instance is wanted again.
        if self.kind == Kind::Static && (old.state, state) == (State::Stopped, State::Up) {
            self.instance.history.set_killed(false);
        }
        if new != old {
            self.log(&old, &new);
            self.health.send_replace(new);
            self.instances.announce_change();
        }
    }

    fn log(&self, old: &Health, new: &Health) {
        if (old.state, old.link_name(), &old.port_error, &old.config_error)
            == (new.state, new.link_name(), &new.port_error, &new.config_error)
        {
            return;
        }
        let (port, link) = (self.instance.port(), new.link_name());
        let socket = self.instance.spec.socket.display();
        let is_as_ordered =
            self.kind == Kind::Managed && matches!(new.state, State::Stopped | State::Starting);
        match new.check() {
            Ok(()) => {
                let version = self.instance.client.version().map(|version| version.version);
                tracing::info!(port, %socket, version, "instance is up");
            }
            // The keeper tells of the restore.
            Err(_) if new.config_error.is_some() && new.port_error.is_none() => {}
            Err(_) if is_as_ordered && new.port_error.is_none() => {
                if old.state != new.state {
                    tracing::info!(port, %socket, "instance is {}", new.state.name());
                }
            }
            Err(cause) => tracing::warn!(port, %socket, link, "instance is {cause}"),
        }
    }
}
