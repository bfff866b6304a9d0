//! systemd's interface on the bus, in front of a [`Machine`].

use std::collections::HashMap;
use std::sync::Mutex;

use zbus::{Connection, Message, ObjectPath, OwnedVariant, Variant};

use crate::machine::{Machine, ROLLBACK, UNIT};

type Properties = Vec<(String, OwnedVariant)>;

enum Answer {
    Job,
    Nothing,
    Count(u32),
    State(String, &'static str),
    Error(&'static str),
}

pub async fn answer(
    machine: &Mutex<Machine>,
    bus: &Connection,
    call: &Message,
) -> zbus::Result<()> {
    let (header, path) = (call.header(), ObjectPath::try_from("/org/freedesktop/systemd1/any")?);
    let answer = act(&mut machine.lock().unwrap(), call);
    match answer {
        Answer::Job => bus.reply(&header, &path).await,
        Answer::Nothing => bus.reply(&header, &()).await,
        Answer::Count(count) => bus.reply(&header, &Variant::from(count)).await,
        Answer::State(unit, state) => {
            let entry = (unit, "", "loaded", state, "", "", &path, 0_u32, "", &path);
            bus.reply(&header, &vec![entry]).await
        }
        Answer::Error(name) => {
            bus.reply_error(&header, &*format!("org.freedesktop.systemd1.{name}"), &"no").await
        }
    }
}

fn act(machine: &mut Machine, call: &Message) -> Answer {
    let (header, body) = (call.header(), call.body());
    let unit = || body.deserialize::<(String, String)>().unwrap().0;
    match header.member().unwrap().as_str() {
        "ListUnitsByNames" => {
            let unit = body.deserialize::<Vec<String>>().unwrap().remove(0);
            let state = machine.units.get(&unit).copied().unwrap_or("inactive");
            return Answer::State(unit, state);
        }
        "ResetFailedUnit" => {
            machine.reset_failed(&body.deserialize::<String>().unwrap());
            return Answer::Nothing;
        }
        "Get" if body.deserialize::<(String, String)>().unwrap().1 == "NRestarts" => {
            return Answer::Count(machine.restarts);
        }
        "StopUnit" => machine.stop(&unit()),
        "StartUnit" if unit() == UNIT => machine.start_kubelet(),
        "TryRestartUnit" if unit() == UNIT => {
            machine.stop(UNIT);
            machine.start_kubelet();
        }
        "StartTransientUnit" => {
            let (unit, _, properties, _): (String, String, Properties, Vec<(String, Properties)>) =
                body.deserialize().unwrap();
            if machine.units.contains_key(&unit) {
                return Answer::Error("UnitExists");
            }
            start_transient(machine, unit, properties.into_iter().collect());
        }
        _ => return Answer::Error("NoSuchUnit"),
    }
    Answer::Job
}

fn start_transient(machine: &mut Machine, unit: String, given: HashMap<String, OwnedVariant>) {
    assert_eq!(given["ExecStart"].value_signature().to_string(), "a(sasb)");
    let lines: Vec<(String, Vec<String>, bool)> = given["ExecStart"].clone().try_into().unwrap();
    assert!(!lines[0].2, "a stop would only end the first command, and a failure go unseen");
    let mut commands = Vec::from_iter(lines.into_iter().map(|(_, words, _)| words));
    if unit == ROLLBACK {
        machine.rollback = commands;
        machine.units.insert(unit, "activating");
        return;
    }
    let mut words: Vec<String> = given["Environment"].clone().try_into().unwrap();
    words.append(&mut commands[0]);
    let line = words.join(" ");
    let outcome = (machine.programs)(&machine.host, &line);
    if let Err(output) = &outcome {
        machine.host.write(String::try_from(given["StandardOutputFile"].clone()).unwrap(), output);
    }
    machine.units.insert(unit, if outcome.is_ok() { "active" } else { "failed" });
    machine.ran.push(line);
}
