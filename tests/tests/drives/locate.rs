//! `spdk-agent devices locate`

use spdk_agent_tests::run;

use crate::rig::{ADDRESS, Rig, SIZE};

const ATTENTION: &str = "/sys/bus/pci/slots/7/attention";

#[test]
fn the_slots_indicator_blinks_also_once_the_drive_is_gone() {
    let (rig, drive, _) = Rig::with_drive();
    rig.assert_refused("locate S0", "the kernel offers no LED for drive S0 (0000:01:00.0)");
    rig.write("/sys/bus/pci/slots/6/address", "0000:01:0");
    rig.write("/sys/bus/pci/slots/7/address", "0000:01:00");
    rig.assert_refused("locate S0", "no LED for drive S0 (0000:01:00.0, physical slot 7)");
    rig.write(ATTENTION, 0).cpus(1, 8, 1);
    rig.assert_refused("locate S9", "no drive has the serial \"S9\"");

    let lit = run(rig.command("devices", "locate").arg(" s0\r")).success();
    assert!(lit.contains("is on. To turn it off: spdk-agent devices locate --off S0 "), "{lit}");
    assert_eq!(rig.read(ATTENTION), "2");

    run(&mut rig.command("configure", "--max-lvol 10")).success();
    drive.unplug();
    rig.devices("locate --off S0").success();
    assert_eq!(rig.read(ATTENTION), "0");
}

#[test]
fn an_enclosures_own_led_comes_first() {
    let (rig, ..) = Rig::with_drive();
    rig.write("/sys/bus/pci/slots/7/address", "0000:01:00").write(ATTENTION, 0);
    rig.disk("sda", "SAS1", SIZE);
    let leds = [
        format!("/sys/devices/pci0000:00/{ADDRESS}/leds/{ADDRESS}:enclosure:locate/brightness"),
        "/sys/devices/platform/sda-device/enclosure_device:Slot 04/locate".into(),
    ];
    for (serial, led) in ["S0", "SAS1"].into_iter().zip(leds) {
        rig.write(&led, 0);
        rig.devices(&format!("locate {serial}")).success();
        assert_eq!([rig.read(led), rig.read(ATTENTION)], ["1", "0"]);
    }
}
