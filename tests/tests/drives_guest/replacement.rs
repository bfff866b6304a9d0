//! A slot's drive is pulled and replaced.

use serde_json::json;
use spdk_agent_tests::checks::assert_fails;
use spdk_agent_tests::http::{Request, basic_auth};
use spdk_agent_tests::qemu::{Disk, Guest};

use crate::binding_of;

const NODE_API_PORT: u16 = 5001;
const AGENT: &str = "SPDK_AGENT_STATE_DIR=/run/two spdk-agent";

pub fn a_drive_is_pulled_and_replaced_while_the_other_slot_serves(guest: &mut Guest) {
    guest.unplug("OTHER");
    guest.plug(&Disk::new("OLD"));
    let bay = guest.pci_address("OLD");
    // On vfio, the kernel does not tell B's serial.
    let planned = guest.run("cat /etc/simplyblock/sn_config_file").json();
    let serving = planned["nodes"][1]["ssd_pcis"][0].as_str().expect("an address");
    let configure = format!(
        "{AGENT} configure --max-lvol 10 --sockets-to-use 0,1 --pci-allowed {bay},{serving} --json"
    );
    let config = guest.run(&configure).json();
    assert_eq!(config["nodes"][1]["ssd_pcis"], json!([serving]));

    // Slot 1's SPDK holds its drive, and is called without a pause until the end.
    let version = Request::call("spdk_get_version", json!(null));
    let version =
        guest.share_request(version.header("Authorization", basic_auth("user", "password")));
    let spdk = guest.output(&format!(
        "{AGENT} devices bind {bay} >/dev/null
         RPC_USERNAME=user RPC_PASSWORD=password {AGENT} run --node-api-port {NODE_API_PORT} \
           --ops-port 9423 --spdk-socket /run/spdk.sock >/run/two.log 2>&1 &
         cd -P /sys/bus/pci/devices/{serving}/iommu_group
         spdk-agent simulator --rpc-socket /run/spdk.sock 9<>/dev/vfio/${{PWD##*/}} >/dev/null 2>&1 &
         echo $!"
    ));
    let call = format!("(exec 4<>/dev/tcp/127.0.0.1/4422; cat {version} >&4; grep -q result <&4)");
    guest.eventually(&call);
    guest.output(&format!(
        "(until [[ -e /run/stop ]]; do {call} && echo ok || echo failed; done; echo end) >/run/calls &"
    ));
    let slots = |guest: &mut Guest| {
        guest.send(NODE_API_PORT, Request::get("/snode/info")).results()["nodes_config"].take()
    };

    guest.unplug("OLD");
    assert_fails(guest.run(&format!("{AGENT} slots")), "(OLD) of slot 0 is missing");
    assert_eq!(slots(guest), config);
    guest.plug(&Disk::new("SPARE"));
    assert_fails(guest.run(&format!("{AGENT} slots replace-drive B SPARE")), "is in use");
    let said = guest.output(&format!("{AGENT} slots replace-drive OLD SPARE"));
    assert!(said.contains(&format!("restart NODE_ID --ssd-pcie {bay}")), "{said}");

    assert_eq!(guest.run(&configure).json(), config);
    assert_eq!(guest.run(&format!("{AGENT} slots --json")).json()["drives"][0]["serial"], "SPARE");
    assert_eq!(slots(guest), config);
    assert_eq!(binding_of(guest, serving), "vfio-pci vfio-pci");
    guest.output(&format!("test -e /proc/{spdk}/fd/9; touch /run/stop"));
    guest.eventually("grep -qx end /run/calls");
    assert_eq!(guest.output("sort -u /run/calls"), "end\nok");
}
