//! A static instance's password changes while it serves.

use spdk_agent_tests::http::basic_auth;
use spdk_agent_tests::{Agent, Launch, PASSWORD, Sandbox, Spdk, USERNAME, eventually, under_load};

use crate::fixtures::ping;

fn takes(agent: &Agent, password: &str) -> bool {
    let call = ping().header("Authorization", basic_auth(USERNAME, password));
    agent.send(&call).status == 200
}

#[test]
fn an_entrys_password_follows_the_file_and_no_call_is_refused() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let entry =
        format!("[[instances]]\nport = 4422\nsocket = 'spdk.sock'\nusername = '{USERNAME}'");
    let write = |passwords: &str| sandbox.write("agent.toml", format!("{entry}\n{passwords}"));
    let file = write(&format!("password = '{PASSWORD}'"));
    let agent = Launch::daemon(&sandbox).flag("--config", file).start();
    assert!(!takes(&agent, "fresh") && agent.instance()["rotation"].is_null());

    let calls = under_load(&agent.rpc, || {
        write(&format!("password = 'fresh'\r\nprevious_password = '{PASSWORD}'\r\n"));
        eventually("the new password works", || takes(&agent, "fresh"));
        eventually("status sees the previous one in use", || {
            agent.instance()["rotation"]["previous_used_at"].is_string()
        });
        write("password = 'third'\nprevious_password = ''");
        eventually("the bad file is noticed", || {
            agent.metrics().sum("spdk_agent_settings_file_bad", &[]) == 1.0
        });
        assert!(takes(&agent, "fresh") && !takes(&agent, "third") && !takes(&agent, ""));
    });
    assert!(calls > 0);

    let good = format!("{entry}\npassword = 'fresh'\nprevious_password = '{PASSWORD}'");
    for keyless in [good.replace("4422", "4424"), entry.replace("username", "# username")] {
        sandbox.write("agent.toml", &good);
        agent.await_troubles(&[]);
        sandbox.write("agent.toml", keyless);
        agent.await_troubles(&["SettingsFileBad"]);
        eventually("the log has the cause", || agent.process.log().contains("port 4422 is served"));
    }

    write("password = 'fresh'");
    eventually("the previous password is refused", || !takes(&agent, PASSWORD));
    assert!(takes(&agent, "fresh"));
    assert!(!agent.process.log().contains("fresh") && !agent.process.log().contains(PASSWORD));
    drop(spdk);
}

#[test]
fn a_variable_still_beats_the_file() {
    let sandbox = Sandbox::enter();
    let (spdk, file) = (Spdk::running(&sandbox), sandbox.write("agent.toml", ""));
    let agent = Launch::proxy(&sandbox, spdk.socket()).flag("--config", file).start();
    sandbox.write("agent.toml", "rpc_password = 'loses'\nrpc_previous_password = 'second'");
    eventually("the second password works", || takes(&agent, "second"));
    assert!(takes(&agent, PASSWORD) && !takes(&agent, "loses"));
}
