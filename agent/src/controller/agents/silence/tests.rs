use serde_json::json;

use super::*;

const DELAY: Duration = Duration::from_secs(5);
const VERSION_1: &str = include_str!("../../../../../tests/fixtures/controller/attempts-v1.json");
const WITH_ERROR: &str =
    include_str!("../../../../../tests/fixtures/controller/attempts-v1-error.json");

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn lease(renewed: i64, record: Option<&str>) -> Heartbeat {
    let annotations = record.map(|record| json!({ATTEMPTS_ANNOTATION: record}));
    let spec = json!({"renewTime": at(renewed), "leaseDurationSeconds": 40});
    let lease = json!({"metadata": {"annotations": annotations}, "spec": spec});
    Heartbeat::of(&serde_json::from_value(lease).unwrap())
}

/// The step of a controller that has just started.
fn step(lease: &Heartbeat, now: i64) -> Step {
    Step::decide(lease, Heard::update(None, lease, at(now)), DELAY, at(now))
}

#[test]
fn the_waits_double_and_are_read_back_from_the_lease() {
    assert_eq!(step(&lease(0, None), 39), Step::Alive(at(40)));
    assert_eq!(step(&lease(0, None), 40), Step::Begin);
    let after = |failed, now| {
        let record = Attempts::after(failed, &lease(0, None), DELAY, at(now));
        lease(0, Some(&json!(record).to_string()))
    };
    for (failed, now, next) in [(0, 40, 45), (1, 45, 55), (2, 55, 75)] {
        assert_eq!(step(&after(failed, now), next - 1), Step::Wait(at(next)));
        assert_eq!(step(&after(failed, now), next), Step::Try { failed });
    }
    assert_eq!(step(&after(3, 75), 75), Step::GiveUp);
}

#[test]
fn a_record_counts_for_its_own_silence_only() {
    assert_eq!(step(&lease(0, Some(VERSION_1)), 50), Step::Wait(at(55)));
    assert_eq!(step(&lease(20, Some(VERSION_1)), 50), Step::Forget);
    assert_eq!(step(&lease(1, Some(VERSION_1)), 50), Step::Begin);
}

#[test]
fn the_last_error_is_an_optional_and_bounded_part_of_format_1() {
    let plain = Attempts::after(1, &lease(0, None), DELAY, at(45));
    let explained = plain.clone().with_error("connection refused");
    for (attempts, stored) in [(plain, VERSION_1), (explained, WITH_ERROR)] {
        assert_eq!(json!(attempts).to_string(), stored.trim());
        assert_eq!(lease(0, Some(stored)).attempts, Some(attempts));
    }
    let long = lease(0, Some(&WITH_ERROR.replace("refused", &"é".repeat(9000))));
    assert_eq!(long.attempts.unwrap().error.unwrap().chars().count(), MAX_ERROR_LENGTH);
}

#[test]
fn a_record_that_makes_no_sense_starts_the_count_afresh() {
    let edits = [("\"version\":1", "\"version\":2"), ("\"failed\":1", "\"failed\":99")];
    for (old, new) in edits.into_iter().chain([("T00:00:55", "T09:00:55"), ("{", "")]) {
        assert_eq!(step(&lease(0, Some(&VERSION_1.replace(old, new))), 50), Step::Begin);
    }
}

#[test]
fn a_workers_wrong_clock_neither_kills_it_nor_keeps_it_alive() {
    for skew in [-3600, 3600] {
        let first = Heard::update(None, &lease(skew, None), at(0));
        let renewed = lease(skew + 10, None);
        let heard = Heard::update(Some(first), &renewed, at(10));
        assert_eq!(Step::decide(&renewed, heard, DELAY, at(49)), Step::Alive(at(50)));
        assert_eq!(Step::decide(&renewed, heard, DELAY, at(50)), Step::Begin);
    }
}
