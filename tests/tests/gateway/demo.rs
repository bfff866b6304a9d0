//! What the demo tells its user to try.

use serde_json::{Value, json};
use spdk_agent_tests::{Process, Sandbox, agent_binary, run, wait_for};

use crate::rig::gist;

#[test]
fn its_lines_show_top_a_read_only_user_and_the_audit_trail() {
    let sandbox = Sandbox::enter();
    let demo = Process::spawn(sandbox.command(agent_binary()).args(["demo", "--rpc-port=4430"]));
    let greeting =
        wait_for("the greeting", || Some(demo.stdout()).filter(|it| it.contains("Ctrl-C")));
    let lines = greeting.lines().filter(|line| line.contains(" -"));
    let outputs = lines.map(|line| run(sandbox.command("sh").args(["-c", line])).success());
    let [_, _, top, refused, deleted] = &Vec::from_iter(outputs)[..] else { panic!("{greeting}") };

    let mut rows = top.lines().skip_while(|line| !line.starts_with("BDEV")).skip(1);
    let busiest = Vec::from_iter(rows.next().unwrap().split_whitespace());
    let iops: u32 = busiest[1].replace(',', "").parse().unwrap();
    assert!(busiest[0] == "lvs0/vol1" && iops.abs_diff(140_000) < 10, "{top}");
    assert!(top.contains("Reactors  0: 32%"), "{top}");
    assert!(refused.contains("viewer may not call bdev_lvol_delete"), "{refused}");
    assert!(deleted.contains(r#""result":true"#), "{deleted}");

    let audited = wait_for("two audit lines", || {
        let output = demo.stdout();
        let lines = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Some(Vec::from_iter(lines.map(|line| gist(&line)))).filter(|lines| lines.len() == 2)
    });
    let line = |user, outcome| json!([user, "bdev_lvol_delete", ["lvs0/vol2"], outcome]);
    assert_eq!(audited, [line("viewer", "forbidden"), line("demo", "ok")]);
}
