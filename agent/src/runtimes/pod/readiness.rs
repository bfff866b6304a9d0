//! Gets the worker ready for a pod. Whatever can refuse it comes before the host is prepared.

use super::amounts::Amounts;
use super::{PodRuntime, room};
use crate::lifecycle::Error;
use crate::lifecycle::runtime::Start;
use crate::runtimes::preparation::Order;

impl PodRuntime {
    pub(super) async fn make_room(&self, start: Start<'_>, needs: &Amounts) -> Result<(), Error> {
        let (Self { api, preparation, .. }, launch) = (self, &start.instance.launch);
        let (port, settings) = (launch.port(), &self.settings.preparation);
        let mut order = Order::new(start.config);
        (order.cluster, order.parallel_adds) =
            (Some(launch.cluster.clone()), launch.parallel_adds.0);
        let mut others = start.workloads.iter().filter(|pod| pod.is_live() && pod.port != port);
        order.neighbour = others.next().map(|pod| pod.port);

        let deadline = preparation.deadline();
        let mut done = preparation.join(&order, deadline).await?;
        let due = preparation.assess(&order).await?;
        let (_, mut room) = api.survey(port).await?;
        if let Some(due) = due {
            room::foresee(&room, needs, due.cpus)?;
        }
        // Before a restart of the kubelet, so that one will do for the pages and the policy.
        let is_restarted = done.has_restarted_kubelet || due.is_some_and(|it| it.restarts_kubelet);
        self.reserve_hugepages(start, &room, is_restarted).await?;
        if due.is_some() {
            done = preparation.run(order, deadline).await?;
        }
        if due.is_some() || settings.uses_machine_pool {
            room = room::await_uncordoned(api, port).await?.1;
        }
        self.advertise_hugepages(launch, &room, done.has_restarted_kubelet).await?;

        // Last, since a kubelet that restarts counts its memory and its devices anew.
        let is_new = done.has_restarted_kubelet || settings.uses_machine_pool;
        let patience = if is_new { settings.kubelet_timeout } else { room::PATIENCE };
        room::await_room(api, port, needs, patience).await
    }
}
