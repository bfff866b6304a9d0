//! Owns an instance's state, and keeps its port in step with it.

use std::sync::Arc;

use spdk_client::{Client, Link, Monitor};
use tokio::sync::watch;

use super::{Health, Instance, InstanceSpec, Instances, Record, State};
use crate::proxy::{Proxy, RpcPort};

pub struct Supervisor {
    instance: Arc<Instance>,
    health: watch::Sender<Health>,
    port: RpcPort,
    instances: Instances,
}

impl Supervisor {
    /// Starts to watch a static instance, until the agent stops.
    pub fn start(spec: InstanceSpec, proxy: &Proxy, instances: &Instances) -> anyhow::Result<()> {
        let state = if spec.hold { State::Starting } else { State::Stopped };
        let (health, published) = watch::channel(Health { state, link: None, port_error: None });
        let mut config = proxy.settings.client.clone();
        config.hold = spec.hold;
        let client = Client::new(&spec.socket, config);
        let monitor = Monitor::new(&client, proxy.settings.stall_timeout);
        let record = Record::new(spec.address.port());
        let instance = Arc::new(Instance { spec, client, health: published, record });

        let mut port = proxy.port_for(&instance);
        if state == State::Stopped { port.check_free() } else { port.open() }?;
        instances.insert(Arc::clone(&instance));
        let mut supervisor = Self { instance, health, port, instances: instances.clone() };
        tokio::spawn(monitor.run(move |link| supervisor.follow(link)));
        Ok(())
    }

    /// The port opens before the new state is published, so whoever sees "up" can connect.
    fn follow(&mut self, link: Link) {
        let old = self.health.borrow().clone();
        let state = old.state.after(&link, self.instance.spec.hold);
        let opened = if state == State::Stopped { Ok(()) } else { self.port.open() };
        let new = Health {
            state,
            link: Some(link),
            port_error: opened.err().map(|error| format!("{error:#}")),
        };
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
        match new.check() {
            Ok(()) => {
                let version = self.instance.client.version().map(|version| version.version);
                tracing::info!(port, %socket, version, "instance is up");
            }
            Err(cause) => tracing::warn!(port, %socket, link, "instance is {cause}"),
        }
    }
}
