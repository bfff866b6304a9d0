//! Assertions that several tiers make.

use serde_json::Value;

use crate::Finished;

/// The program must have failed, and named `cause`.
#[track_caller]
pub fn assert_fails(finished: Finished, cause: &str) {
    assert!(
        finished.code == Some(1) && finished.stderr.contains(cause),
        "{cause:?}: {finished:#?}"
    );
}

/// The element of `list` whose `key` is `value`.
#[track_caller]
pub fn find<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    let found = list.as_array().into_iter().flatten().find(|element| element[key] == value);
    found.unwrap_or_else(|| panic!("no {key} {value} in {list:#}"))
}

/// `actual` must have each member of `expected`.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    for (key, value) in expected.as_object().expect("an object") {
        assert_eq!(actual.get(key), Some(value), "{key} of {actual:#}");
    }
}
