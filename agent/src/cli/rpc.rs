//! `spdk-agent rpc`

use anyhow::{anyhow, bail};
use serde_json::Value;
use serde_json::value::RawValue;
use spdk_client::{Request, known_methods};

use super::BadUsage;
use super::output::{describe, print_json};
use super::remote::Failure;
use super::target::{Caller, Target};
use crate::base::settings::Flags;

const METHOD_NOT_FOUND: i32 = -32601;
/// A name with more wrong letters than this, or than one in four, is not a misspelling.
const MAX_TYPOS: usize = 4;

#[derive(clap::Args)]
pub struct Rpc {
    /// Such as bdev_get_bdevs
    method: String,
    /// A JSON object or array; - reads it from standard input
    params: Option<String>,
    #[command(flatten)]
    settings: Flags<Target>,
}

impl Rpc {
    pub async fn execute(self) -> anyhow::Result<()> {
        let mut caller = self.settings.resolve(&super::all_settings())?.caller();
        let params = self.params.map(read_params).transpose()?;
        let request = Request::new(&self.method, params.as_deref())
            .map_err(|error| BadUsage(error.to_string()))?;
        let (error, offered) = match caller.call(&request).await {
            Ok(reply) => match reply.result::<Value>() {
                Ok(result) => return print_json(&result),
                Err(error) if reply.refusal().is_some_and(|it| it.code == METHOD_NOT_FOUND) => {
                    (error.into(), methods_of(&mut caller).await)
                }
                Err(error) => bail!(error),
            },
            // Asking SPDK might only put a second refusal in the audit trail.
            Err(error) if Failure::is(&error, "forbidden") => (error, None),
            Err(error) => return Err(error),
        };
        let methods = offered.unwrap_or_else(|| known_methods().map(String::from).collect());
        Err(match nearest(&self.method, &methods) {
            Some(nearest) => anyhow!("{}; did you mean {nearest}?", describe(&error)),
            None => error,
        })
    }
}

fn read_params(argument: String) -> anyhow::Result<Box<RawValue>> {
    let text = if argument == "-" { std::io::read_to_string(std::io::stdin())? } else { argument };
    let params: Box<RawValue> = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| BadUsage(format!("PARAMS is not valid JSON: {error}")))?;
    if !params.get().starts_with(['{', '[']) {
        bail!(BadUsage(
            r#"PARAMS must be a JSON object or array, such as '{"name": "Malloc0"}'"#.into()
        ));
    }
    Ok(params)
}

async fn methods_of(caller: &mut Caller) -> Option<Vec<String>> {
    caller.call(&Request::new("rpc_get_methods", None).ok()?).await.ok()?.result().ok()
}

/// `None` if `typed` is one of the `methods`, or far from all.
fn nearest<'a>(typed: &str, methods: &'a [String]) -> Option<&'a String> {
    let plain = typed.trim().to_lowercase().replace(['-', ' '], "_");
    let distances = methods.iter().map(|method| (strsim::osa_distance(&plain, method), method));
    let (typos, nearest) = distances.min()?;
    let is_near = typos <= MAX_TYPOS.min(plain.len() / 4);
    (is_near && !methods.iter().any(|method| method == typed)).then_some(nearest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_misspelling_gets_a_suggestion() {
        let methods = Vec::from_iter(known_methods().map(String::from));
        for (typed, expected) in [
            ("bdev_get_bdev", Some("bdev_get_bdevs")),
            ("bdev_lvol_craete", Some("bdev_lvol_create")),
            ("BDEV-GET-IOSTAT", Some("bdev_get_iostat")),
            ("bdev_lvol_delete", None),
            ("make_me_a_volume", None),
            ("", None),
        ] {
            assert_eq!(nearest(typed, &methods).map(String::as_str), expected, "{typed}");
        }
    }
}
