//! A systemd that only restarts a unit.

use std::sync::mpsc::{self, Receiver};

use zbus::{Connection, Message, ObjectPath};

use super::system_bus::SystemBus;

/// Plays a systemd that has only `unit`. It reports each call that it gets.
pub fn serve(bus: &SystemBus, unit: &'static str) -> Receiver<String> {
    let (report, calls) = mpsc::channel();
    bus.serve(async move |bus, call| {
        report.send(describe(call)).expect("the test listens");
        answer(bus, call, unit).await
    });
    calls
}

fn describe(call: &Message) -> String {
    let (header, (unit, mode)) = (call.header(), arguments(call));
    let (path, interface) = (header.path().expect("a path"), header.interface().expect("a name"));
    format!("{path} {interface}.{} {unit} {mode}", header.member().expect("a method"))
}

fn arguments(call: &Message) -> (String, String) {
    call.body().deserialize().expect("a unit and a mode")
}

async fn answer(bus: &Connection, call: &Message, unit: &str) -> zbus::Result<()> {
    let (header, (wanted, _)) = (call.header(), arguments(call));
    if wanted == unit {
        return bus.reply(&header, &ObjectPath::try_from("/org/freedesktop/systemd1/job/1")?).await;
    }
    let text = format!("Unit {wanted} not found.");
    bus.reply_error(&header, "org.freedesktop.systemd1.NoSuchUnit", &text).await
}
