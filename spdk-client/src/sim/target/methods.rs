//! The table of methods: when each may be called, and how it refuses bad parameters.

use self::Handler::{Bare, Quick, Slow};
use self::When::{Always, Runtime, Startup};
use super::{
    Progress, Request, Target, aio, bdev, bdev_listing, config, framework, iostat, listener, lvol,
    lvstore, namespace, startup, subsystem, threads, transport,
};
use crate::sim::members::Members;
use crate::sim::reply::{Answer, Error, encode};

#[derive(Clone, Copy)]
enum When {
    Startup,
    Runtime,
    Always,
}

enum Handler {
    /// Takes no parameters, and refuses even `{}`.
    Bare(fn(&mut Target) -> Answer),
    Quick(fn(&mut Target, Members) -> Answer),
    /// May outlast the round.
    Slow(fn(&mut Target, Members) -> Result<Progress, Error>),
}

const INVALID: Error = Error::INVALID_PARAMS;
const UNDECODED: Error = undecoded(-32603);

const fn undecoded(code: i32) -> Error {
    Error::fixed(code, "spdk_json_decode_object failed")
}

const fn invalid(message: &'static str) -> Error {
    Error::fixed(-32602, message)
}

#[rustfmt::skip]
static METHODS: &[(&str, When, Handler, Error)] = &[
    ("rpc_get_methods",                Always,  Quick(list),                   INVALID),
    ("spdk_get_version",               Always,  Bare(framework::version),      invalid("spdk_get_version method requires no parameters")),
    ("simulator_reply",                Always,  Quick(framework::sized_reply), INVALID),
    ("framework_start_init",           Startup, Bare(framework::start_init),   invalid("framework_start_init requires no parameters")),
    ("framework_wait_init",            Always,  Slow(framework::wait_init),    INVALID),

    ("accel_set_options",              Startup, Quick(startup::accel),          undecoded(-32700)),
    ("bdev_set_options",               Startup, Quick(startup::bdev),           INVALID),
    ("iobuf_set_options",              Startup, Quick(startup::iobuf),          undecoded(-32602)),
    ("nvmf_set_config",                Startup, Quick(startup::nvmf),           INVALID),
    ("nvmf_set_max_subsystems",        Startup, Quick(startup::max_subsystems), INVALID),
    ("sock_impl_set_options",          Startup, Quick(startup::sock),           INVALID),

    ("framework_get_subsystems",       Runtime, Bare(config::subsystems),    invalid("'framework_get_subsystems' requires no arguments")),
    ("framework_get_config",           Runtime, Quick(config::of_subsystem), invalid("Invalid arguments")),
    ("framework_get_reactors",         Runtime, Bare(threads::reactors),     invalid("`framework_get_reactors` requires no arguments")),
    ("thread_get_stats",               Runtime, Bare(threads::stats),        invalid("'thread_get_stats' requires no arguments")),
    ("thread_get_pollers",             Runtime, Bare(threads::pollers),      invalid("'thread_get_pollers' requires no arguments")),
    ("iobuf_get_stats",                Runtime, Quick(threads::iobuf_stats), INVALID),

    ("bdev_null_create",               Runtime, Quick(bdev::create_null),     UNDECODED),
    ("bdev_null_delete",               Runtime, Quick(bdev::delete_null),     UNDECODED),
    ("bdev_malloc_create",             Runtime, Quick(bdev::create_malloc),   UNDECODED),
    ("bdev_malloc_delete",             Runtime, Quick(bdev::delete_malloc),   UNDECODED),
    ("bdev_aio_create",                Runtime, Quick(aio::create),           UNDECODED),
    ("bdev_aio_delete",                Runtime, Quick(bdev::delete_aio),      UNDECODED),
    ("bdev_wait_for_examine",          Runtime, Bare(bdev::wait_for_examine), invalid("bdev_wait_for_examine requires no parameters")),
    ("bdev_get_bdevs",                 Runtime, Slow(bdev_listing::list),     UNDECODED),
    ("bdev_get_iostat",                Runtime, Quick(iostat::list),          UNDECODED),
    ("bdev_reset_iostat",              Runtime, Quick(iostat::reset),         UNDECODED),

    ("bdev_lvol_create_lvstore",       Runtime, Quick(lvstore::create), UNDECODED),
    ("bdev_lvol_delete_lvstore",       Runtime, Quick(lvstore::delete), UNDECODED),
    ("bdev_lvol_get_lvstores",         Runtime, Quick(lvstore::list),   UNDECODED),
    ("bdev_lvol_create",               Runtime, Quick(lvol::create),    UNDECODED),
    ("bdev_lvol_resize",               Runtime, Quick(lvol::resize),    UNDECODED),
    ("bdev_lvol_delete",               Runtime, Quick(lvol::delete),    UNDECODED),
    ("bdev_lvol_get_lvols",            Runtime, Quick(lvol::list),      UNDECODED),

    ("nvmf_create_transport",          Runtime, Quick(transport::create), INVALID),
    ("nvmf_get_transports",            Runtime, Quick(transport::list),   INVALID),
    ("nvmf_get_stats",                 Runtime, Quick(transport::stats),  INVALID),
    ("nvmf_create_subsystem",          Runtime, Quick(subsystem::create), INVALID),
    ("nvmf_delete_subsystem",          Runtime, Quick(subsystem::delete), INVALID),
    ("nvmf_get_subsystems",            Runtime, Quick(subsystem::list),   INVALID),
    ("nvmf_subsystem_add_ns",          Runtime, Quick(namespace::add),    INVALID),
    ("nvmf_subsystem_remove_ns",       Runtime, Quick(namespace::remove), INVALID),
    ("nvmf_subsystem_add_listener",    Runtime, Quick(listener::add),     INVALID),
    ("nvmf_subsystem_remove_listener", Runtime, Quick(listener::remove),  INVALID),
    ("nvmf_subsystem_get_listeners",   Runtime, Quick(listener::list),    INVALID),
];

pub fn dispatch(target: &mut Target, request: &Request) -> Result<Progress, Error> {
    let (name, when, handler, rejection) =
        METHODS.iter().find(|(name, ..)| *name == request.method).ok_or(Error::METHOD_NOT_FOUND)?;
    when.check(target)?;
    let params = || Members::parse(request.params.unwrap_or("{}"), rejection);
    match handler {
        Bare(_) if request.params.is_some() => Err(rejection.clone()),
        Bare(run) => Ok(Progress::Ended(run(target))),
        Quick(run) => {
            let answer = run(target, params()?)?;
            if matches!(when, Startup) {
                let given = request.params.and_then(|text| serde_json::from_str(text).ok());
                target.options.extend(given.map(|given| (*name, given)));
            } else if name.starts_with("bdev_lvol_") && !name.starts_with("bdev_lvol_get_") {
                aio::write_stores(target)?;
            }
            Ok(Progress::Ended(Ok(answer)))
        }
        Slow(run) => run(target, params()?),
    }
}

impl When {
    fn check(self, target: &Target) -> Result<(), Error> {
        let message = match (self, target.initialized) {
            (Runtime, false) => {
                "Method may only be called after framework is initialized using \
                 framework_start_init RPC."
            }
            (Startup, true) => {
                "Method may only be called before framework is initialized. Use --wait-for-rpc \
                 command line parameter and then issue this RPC before the framework_start_init RPC."
            }
            _ => return Ok(()),
        };
        Err(Error::fixed(-1, message))
    }
}

fn list(target: &mut Target, mut params: Members) -> Answer {
    let current = params.optional("current")?.unwrap_or(false);
    params.ignore::<bool>(&["include_aliases"])?;
    params.finish()?;

    let listed = METHODS.iter().filter(|(_, when, ..)| !current || when.check(target).is_ok());
    encode(listed.map(|(name, ..)| name).collect::<Vec<_>>())
}
