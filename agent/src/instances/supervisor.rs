//! Owns an instance's state, and keeps its port in step with it.

use std::sync::Arc;

use parking_lot::Mutex;
use spdk_client::{Client, Link, Monitor};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::state::Kind;
use super::{Health, Instance, InstanceSpec, Instances, Record, State};
use crate::proxy::{Proxy, RpcPort};

/// Dropping it changes nothing: the instance is served until the agent stops, or until [`Self::remove`].
pub struct Supervisor {
    keeper: Arc<Mutex<Keeper>>,
    monitor: AbortHandle,
}

struct Keeper {
    instance: Arc<Instance>,
    kind: Kind,
    health: watch::Sender<Health>,
    port: RpcPort,
    instances: Instances,
}

impl Supervisor {
    /// Serves an instance that the settings name. Its state follows SPDK alone.
    pub fn start_static(
        spec: InstanceSpec,
        proxy: &Proxy,
        instances: &Instances,
    ) -> anyhow::Result<()> {
        proxy.ports.check_free(spec.address)?;
        let (kind, state) = match (spec.hold, proxy.ports.inherited(spec.address)) {
            (true, _) => (Kind::Held, State::Starting),
            // An agent opens a port once SPDK has answered.
            (false, Some(true)) => (Kind::Static, State::Up),
            // A port that systemd has opened cannot refuse, so its calls wait.
            (false, Some(false)) => (Kind::Static, State::Starting),
            (false, None) => (Kind::Static, State::Stopped),
        };
        Self::start(spec, kind, state, proxy, instances);
        Ok(())
    }

    /// Serves an instance that we start and kill ourselves, from `state` on. See [`Self::enter`].
    pub fn start_managed(
        spec: InstanceSpec,
        state: State,
        proxy: &Proxy,
        instances: &Instances,
    ) -> Self {
        Self::start(spec, Kind::Managed, state, proxy, instances)
    }

    fn start(
        spec: InstanceSpec,
        kind: Kind,
        state: State,
        proxy: &Proxy,
        instances: &Instances,
    ) -> Self {
        let (health, published) = watch::channel(Health { state, link: None, port_error: None });
        let client = Client::new(&spec.socket, proxy.settings.client.clone());
        let monitor = Monitor::new(&client, proxy.settings.stall_timeout);
        // Before the port opens, or a crowd of callers would be ahead of them in SPDK's backlog.
        client.open_reserve();
        let record = Record::new(spec.address.port());
        let instance = Arc::new(Instance { spec, client, health: published, record });
        instances.insert(Arc::clone(&instance));

        let port = proxy.port_for(&instance);
        let keeper = Keeper { instance, kind, health, port, instances: instances.clone() };
        keeper.settle(state, None);
        let keeper = Arc::new(Mutex::new(keeper));
        let watcher = Arc::clone(&keeper);
        let monitor = tokio::spawn(monitor.run(move |link| {
            let keeper = watcher.lock();
            keeper.settle(keeper.instance.state(), Some(link));
        }));
        Self { keeper, monitor: monitor.abort_handle() }
    }

    pub fn instance(&self) -> Arc<Instance> {
        Arc::clone(&self.keeper.lock().instance)
    }

    /// Tells a managed instance what became of its process. Its port has followed on return.
    ///
    /// It stays `Stopped` until told otherwise. From any other state it goes `Up`
    /// when SPDK answers, and from there to `Crashed` when SPDK is gone.
    pub fn enter(&self, state: State) {
        let keeper = self.keeper.lock();
        let link = keeper.health.borrow().link.clone();
        keeper.settle(state, link);
    }

    /// Closes a managed instance's port, and forgets it.
    pub fn remove(self) {
        self.enter(State::Stopped);
        self.monitor.abort();
        let keeper = self.keeper.lock();
        keeper.instances.remove(keeper.instance.port());
    }
}

impl Keeper {
    /// The port moves before the new state is published, so whoever sees "up" can connect.
    fn settle(&self, state: State, link: Option<Link>) {
        let old = self.health.borrow().clone();
        let state = link.as_ref().map_or(state, |link| state.after(link, self.kind));
        self.instance.client.set_hold(state == State::Starting || self.kind == Kind::Held);
        // A removed instance's last word must not close the port of its replacement.
        let stays_closed = (old.state, state) == (State::Stopped, State::Stopped);
        let moved = if stays_closed { Ok(()) } else { self.port.set_open(state != State::Stopped) };
        let new = Health { state, link, port_error: moved.err().map(|error| format!("{error:#}")) };
        if new != old {
            self.log(&old, &new);
            self.health.send_replace(new);
            self.instances.announce_change();
        }
    }

    fn log(&self, old: &Health, new: &Health) {
        if (old.state, old.link_name(), &old.port_error)
            == (new.state, new.link_name(), &new.port_error)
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
            Err(_) if is_as_ordered && new.port_error.is_none() => {
                if old.state != new.state {
                    tracing::info!(port, %socket, "instance is {}", new.state.name());
                }
            }
            Err(cause) => tracing::warn!(port, %socket, link, "instance is {cause}"),
        }
    }
}
