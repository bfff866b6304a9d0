//! The pool: what it keeps, what it counts, and what it never sends.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use spdk_client::api::SpdkClient;
use spdk_client::sim::{Flavor, Options, Simulator};
use spdk_client::{
    CallOptions, Client, Config, Error, NotSent, OutcomeUnknown, Reply, Request, Stage,
};
use tokio::task::{JoinHandle, JoinSet};

use crate::rig::{Folder, PATIENCE, slow, until, version};

fn spawn(client: &Client, request: Request) -> JoinHandle<Result<Reply, Error>> {
    let client = client.clone();
    tokio::spawn(async move { client.call(&request).await })
}

/// Sends a slow call whenever its turn comes, and gives up on it at once.
async fn abandon_a_call(client: &Client) {
    let mut options = CallOptions::within(PATIENCE);
    options.reply_within = Duration::ZERO;
    let error = client.call_with(&slow(), options).await.unwrap_err();
    assert!(matches!(error, Error::OutcomeUnknown(OutcomeUnknown::TimedOut)), "{error}");
}

async fn end_slow_calls(folder: &Folder) {
    folder.client(|_| {}).bdev_malloc_create("late", 256, 4096).await.unwrap();
}

#[tokio::test]
async fn many_callers_share_sixteen_connections_and_each_gets_its_own_reply() {
    let folder = Folder::new();
    let (simulator, client) = (folder.simulator(), folder.client(|_| {}));
    let mut calls = JoinSet::new();
    for name in (0..200).map(|number| format!("disk{number}")) {
        let client = client.clone();
        calls.spawn(async move {
            assert_eq!(client.bdev_malloc_create(&name, 256, 4096).await.unwrap(), name)
        });
    }
    calls.join_all().await;
    assert_eq!(simulator.stats().accepted, 16);
    assert_eq!(simulator.executed().len(), 200);
}

#[tokio::test]
async fn abandoned_calls_free_their_place_but_count_until_they_end() {
    let folder = Folder::new();
    let (simulator, client) = (folder.simulator(), folder.client(|config| config.pool_size = 2));
    for _ in 0..Config::MAX_POOL_SIZE {
        abandon_a_call(&client).await;
    }
    let next = spawn(&client, version());
    until(|| client.snapshot().count(Stage::Waiting) == 1).await;
    until(|| simulator.executed().len() == 55).await;
    assert_eq!(client.snapshot().count(Stage::Abandoned), 55);
    assert_eq!(simulator.stats().open_connections, 55);

    end_slow_calls(&folder).await;
    let reply = next.await.unwrap().unwrap();
    assert!(
        reply.result::<serde_json::Value>().unwrap().get("version").is_some(),
        "a late reply reached it"
    );
    until(|| client.snapshot().calls.is_empty()).await;
    assert_eq!(simulator.stats().lost_slots, 0);
}

#[tokio::test]
async fn a_waiting_call_that_expires_is_dropped_or_is_withdrawn_is_never_sent() {
    let folder = Folder::new();
    let (simulator, client) = (folder.simulator(), folder.client(|config| config.pool_size = 1));
    let blocker = spawn(&client, slow());
    until(|| simulator.executed().len() == 1).await;

    let expired =
        client.call_with(&version(), CallOptions::within(Duration::from_millis(10))).await;
    assert!(matches!(expired, Err(Error::NotSent(NotSent::TimedOut))), "{expired:?}");

    let dropped = spawn(&client, version());
    until(|| client.snapshot().count(Stage::Waiting) == 1).await;
    dropped.abort();

    let (request, mut unwanted) = (version(), CallOptions::within(PATIENCE));
    unwanted.still_wanted = &|| false;
    let (withdrawn, ()) =
        tokio::join!(client.call_with(&request, unwanted), end_slow_calls(&folder));
    assert!(matches!(withdrawn, Err(Error::NotSent(NotSent::CallerLeft))), "{withdrawn:?}");

    blocker.await.unwrap().unwrap();
    client.bdev_get_bdevs(None).await.unwrap();
    assert_eq!(simulator.executed(), ["bdev_get_bdevs", "bdev_malloc_create", "bdev_get_bdevs"]);
}

#[tokio::test]
async fn a_full_queue_refuses_at_once() {
    let folder = Folder::new();
    let _simulator = folder.simulator();
    let client = folder.client(|config| (config.pool_size, config.max_waiting) = (1, 2));
    let _calls = [(); 3].map(|()| spawn(&client, slow()));
    until(|| client.snapshot().calls.len() == 3).await;
    let refused = client.call(&version()).await;
    assert!(matches!(refused, Err(Error::NotSent(NotSent::QueueFull(2)))), "{refused:?}");
}

#[tokio::test]
async fn a_dead_idle_connection_is_noticed_before_it_is_used() {
    let folder = Folder::new();
    let (simulator, client) = (folder.simulator(), folder.client(|_| {}));
    client.call(&version()).await.unwrap();
    simulator.kill();
    let _simulator = folder.simulator();
    client.call(&version()).await.unwrap();
}

#[tokio::test]
async fn a_crash_leaves_a_sent_call_unknown_and_a_later_one_unsent() {
    let folder = Folder::new();
    let (simulator, client) = (folder.simulator(), folder.client(|_| {}));
    let sent = spawn(&client, slow());
    until(|| simulator.executed().len() == 1).await;
    simulator.kill();
    let (sent, later) = (sent.await.unwrap(), client.call(&version()).await);
    assert!(
        matches!(sent, Err(Error::OutcomeUnknown(OutcomeUnknown::Closed { received: 0 }))),
        "{sent:?}"
    );
    assert!(matches!(later, Err(Error::NotSent(NotSent::Unreachable(_)))), "{later:?}");
}

#[tokio::test]
async fn a_connection_is_not_used_again_after_a_notification() {
    let folder = Folder::new();
    let (simulator, client) = (folder.simulator(), folder.client(|config| config.pool_size = 1));
    client.set_version(Some(client.spdk_get_version().await.unwrap()));
    let notification = Request::notification("spdk_get_version", None).unwrap();
    client.notify(&notification, CallOptions::within(PATIENCE)).await.unwrap();
    client.call(&version()).await.unwrap();
    until(|| client.snapshot().calls.is_empty()).await;
    assert_eq!((simulator.stats().accepted, simulator.executed().len()), (2, 3));
}

#[tokio::test]
async fn notifications_count_until_they_end_even_where_spdk_does_not_answer_them() {
    let folder = Folder::new();
    let options = Options { flavor: Flavor::Modern, ..Options::default() };
    let (simulator, client) =
        (Simulator::start(folder.socket(), options).unwrap(), folder.client(|_| {}));
    client.set_version(Some(client.spdk_get_version().await.unwrap()));
    let slow =
        Request::parse(r#"{"method":"bdev_get_bdevs","params":{"name":"late","timeout":3600000}}"#)
            .unwrap();
    for _ in 0..Config::MAX_POOL_SIZE {
        client.notify(&slow, CallOptions::within(PATIENCE)).await.unwrap();
    }
    until(|| simulator.executed().len() == 56).await;
    let one_more = client.notify(&slow, CallOptions::within(Duration::from_millis(300))).await;
    assert!(matches!(one_more, Err(NotSent::TimedOut)), "{one_more:?}");

    end_slow_calls(&folder).await;
    until(|| client.snapshot().calls.is_empty()).await;
}

#[tokio::test]
async fn a_reply_cut_off_at_32_mib_fails_without_waiting_for_the_timeout() {
    let folder = Folder::new();
    let (_simulator, client) = (folder.simulator(), folder.client(|_| {}));
    let request =
        Request::parse(r#"{"id":1,"method":"simulator_reply","params":{"bytes":34000000}}"#)
            .unwrap();
    let reply = client.call(&request).await;
    assert!(matches!(reply, Err(Error::OutcomeUnknown(OutcomeUnknown::CutOff))), "{reply:?}");
}

/// These traits are part of the interface, and a private field can take them away.
#[test]
fn a_config_may_cross_threads_and_panics() {
    fn crosses<T: Send + Sync + UnwindSafe + RefUnwindSafe>() {}
    crosses::<Config>();
}
