//! The pods on the worker.

use serde_json::Value;
use spdk_agent_tests::cluster::paths;

use crate::worker::{Worker, fixture, wait_for};

/// Selects the pod of simplyblock's DaemonSet, in either shape.
pub const STORAGE_NODE: &str = "app=storage-node";

impl Worker {
    pub fn apply(&self, name: &str) {
        let file = fixture(name);
        self.kubectl(&["apply", "--server-side", "--filename", file.to_str().unwrap()]).success();
    }

    pub fn pods(&self, selector: &str) -> Vec<Value> {
        self.cluster.admin.list(&format!("{}?labelSelector={selector}", paths::PODS))
    }

    /// Waits for a ready pod that is not called `old`, and returns its name.
    #[track_caller]
    pub fn await_ready(&mut self, selector: &str, old: &str) -> String {
        wait_for(&format!("a pod with {selector} is ready"), || {
            self.guest.assert_running();
            let pod = self.pods(selector).into_iter().find(|pod| name(pod) != old)?;
            assert_nothing_failed(&pod);
            let mut conditions = pod["status"]["conditions"].as_array()?.iter();
            conditions.any(|it| it["type"] == "Ready" && it["status"] == "True").then(|| name(&pod))
        })
    }

    #[track_caller]
    pub fn await_none(&self, selector: &str) {
        wait_for(&format!("no pod has {selector}"), || {
            self.pods(selector).is_empty().then_some(())
        });
    }

    /// The name of the one pod that `selector` picks.
    #[track_caller]
    pub fn pod_name(&self, selector: &str) -> String {
        let pods = self.pods(selector);
        assert_eq!(pods.len(), 1, "pods with {selector}");
        name(&pods[0])
    }

    #[track_caller]
    pub fn log(&self, pod: &str, container: &str) -> String {
        self.kubectl(&["logs", pod, "--container", container]).success()
    }

    /// The /proc folder of a container's first process, for the guest's shell to expand.
    pub fn process(&self, selector: &str, container: &str) -> String {
        let pod = self.pods(selector).pop().expect("a pod");
        let status = statuses(&pod).find(|it| it["name"] == container).expect("the container");
        let id = status["containerID"].as_str().unwrap().trim_start_matches("containerd://");
        format!("/proc/$(</run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/init.pid)")
    }

    /// For a failing test, so it must not fail itself.
    pub fn show_pods(&self) {
        let show = |arguments: &str| {
            let words = arguments.split(' ').chain(["--request-timeout=30s"]);
            let finished = self.kubectl(&words.collect::<Vec<_>>());
            eprintln!("\n--- kubectl {arguments}\n{}{}", finished.stdout, finished.stderr);
        };
        show("get events --field-selector=type=Warning");
        show("get pods");
        show("logs --selector=!none --all-containers --prefix --ignore-errors --tail=40");
    }
}

fn name(pod: &Value) -> String {
    pod["metadata"]["name"].as_str().unwrap().to_owned()
}

fn statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["initContainerStatuses", "containerStatuses"].map(|it| &pod["status"][it]);
    lists.into_iter().filter_map(Value::as_array).flatten()
}

/// A container that works only at its second try is a failure too.
#[track_caller]
pub fn assert_nothing_failed(pod: &Value) {
    assert_ne!(pod["status"]["phase"], "Failed", "{:#}", pod["status"]);
    for status in statuses(pod) {
        let code = status["state"]["terminated"]["exitCode"].as_i64().unwrap_or(0);
        assert!(code == 0 && status["restartCount"] == 0, "{status:#}");
    }
}
