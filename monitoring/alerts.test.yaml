# promtool test rules monitoring/alerts.test.yaml
#
# Each rule must be silent just before it is due, and then fire for the instance
# `bad` alone. The instance `good` comes as close to firing as it may.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: spdk_agent_instance_state{instance="bad", state="crashed", port="4422"}
        values: 0 1x30
      - series: spdk_agent_instance_state{instance="good", state="crashed", port="4422"}
        values: 0x31
      - series: spdk_agent_instance_state{instance="good", state="up", port="4422"}
        values: 1x31
    alert_rule_test:
      - {alertname: SpdkCrashed, eval_time: 1m}
      - alertname: SpdkCrashed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: bad, port: "4422", state: crashed, severity: critical}
            exp_annotations:
              summary: SPDK has crashed on bad, port 4422
              description: Read SPDK's log. `spdk-agent status` says what the agent saw.
              runbook: docs/operations.md#spdk-crashed

  - interval: 1m
    input_series:
      - series: spdk_agent_instance_link{instance="bad", state="stalled", port="4422"}
        values: 0 1x30
      - series: spdk_agent_instance_link{instance="good", state="stalled", port="4422"}
        values: 0 1 0x29
    alert_rule_test:
      - {alertname: SpdkStalled, eval_time: 1m}
      - alertname: SpdkStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: bad, port: "4422", state: stalled, severity: critical}
            exp_annotations:
              summary: SPDK does not answer on bad, port 4422
              description: Its main thread is stuck or starved of CPU. `spdk-agent status` lists the calls in flight.
              runbook: docs/operations.md#spdk-stalls

  - interval: 1m
    input_series:
      - series: spdk_agent_instance_restarts_total{instance="bad", port="4422"}
        values: 0x5 1x40
      # Its restarts are old, and then its host reboots.
      - series: spdk_agent_instance_restarts_total{instance="good", port="4422"}
        values: 3x3 0x42
    alert_rule_test:
      - {alertname: SpdkRestarted, eval_time: 5m}
      - alertname: SpdkRestarted
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: bad, port: "4422", severity: warning}
            exp_annotations:
              summary: SPDK has restarted on bad, port 4422
              description: Unless that was planned, `spdk-agent status` says how it ended.
              runbook: docs/operations.md#spdk-crashed
      - {alertname: SpdkRestarted, eval_time: 37m}

  - interval: 1m
    input_series:
      - series: spdk_up{instance="bad", port="4422"}
        values: 1 0x30
      - series: spdk_up{instance="good", port="4422"}
        values: 0x5 1x25
    alert_rule_test:
      - {alertname: SpdkDown, eval_time: 10m}
      - alertname: SpdkDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: bad, port: "4422", severity: warning}
            exp_annotations:
              summary: SPDK is not serving on bad, port 4422
              description: It has not started, is not initialised, or does not answer. `spdk-agent status` says which.

  - interval: 1m
    input_series:
      - series: spdk_bdev_errors_total{instance="bad", bdev="Nvme0n1", port="4422"}
        values: 0x4 1x25
      - series: spdk_bdev_errors_total{instance="good", bdev="Nvme0n1", port="4422"}
        values: 7x30
    alert_rule_test:
      - {alertname: SpdkBdevErrors, eval_time: 4m}
      - alertname: SpdkBdevErrors
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: bad, port: "4422", bdev: Nvme0n1, severity: warning}
            exp_annotations:
              summary: I/O fails on bdev Nvme0n1 of bad, port 4422
              description: '`spdk-agent rpc bdev_get_iostat` gives the errors by status.'

  - interval: 1m
    input_series:
      - series: spdk_lvstore_free_bytes{instance="bad", lvstore="lvs0", port="4422"}
        values: 50 14x30
      - series: spdk_lvstore_free_bytes{instance="good", lvstore="lvs0", port="4422"}
        values: 16x31
      - series: spdk_lvstore_size_bytes{instance="bad", lvstore="lvs0", port="4422"}
        values: 100x31
      - series: spdk_lvstore_size_bytes{instance="good", lvstore="lvs0", port="4422"}
        values: 100x31
    alert_rule_test:
      - {alertname: SpdkLvstoreFilling, eval_time: 15m}
      - alertname: SpdkLvstoreFilling
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: bad, port: "4422", lvstore: lvs0, severity: warning}
            exp_annotations:
              summary: Lvol store lvs0 on bad, port 4422 is over 85% full
              description: Delete volumes or snapshots, or grow the store.

  - interval: 1m
    input_series:
      - series: spdk_lvstore_free_bytes{instance="bad", lvstore="lvs0", port="4422"}
        values: 50 4x30
      - series: spdk_lvstore_free_bytes{instance="good", lvstore="lvs0", port="4422"}
        values: 6x31
      - series: spdk_lvstore_size_bytes{instance="bad", lvstore="lvs0", port="4422"}
        values: 100x31
      - series: spdk_lvstore_size_bytes{instance="good", lvstore="lvs0", port="4422"}
        values: 100x31
    alert_rule_test:
      - {alertname: SpdkLvstoreAlmostFull, eval_time: 2m}
      - alertname: SpdkLvstoreAlmostFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: bad, port: "4422", lvstore: lvs0, severity: critical}
            exp_annotations:
              summary: Lvol store lvs0 on bad, port 4422 is over 95% full
              description: Writes to its thin volumes fail once it is full. Free space now.

  - interval: 1m
    input_series:
      - series: spdk_reactor_busy_seconds_total{instance="bad", core="2", port="4422"}
        values: 0+59x30
      - series: spdk_reactor_busy_seconds_total{instance="good", core="2", port="4422"}
        values: 0+54x30
    alert_rule_test:
      - {alertname: SpdkReactorSaturated, eval_time: 19m}
      - alertname: SpdkReactorSaturated
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, port: "4422", core: "2", severity: warning}
            exp_annotations:
              summary: Core 2 of bad, port 4422 has no idle time
              description: Latency rises on its threads. Give the slot more CPUs, or move volumes.

  - interval: 1m
    input_series:
      - series: spdk_iobuf_requests_total{instance="bad", module="bdev", pool="large", outcome="retry", port="4422"}
        values: 0+5x30
      - series: spdk_iobuf_requests_total{instance="good", module="bdev", pool="large", outcome="retry", port="4422"}
        values: 9x30
      - series: spdk_iobuf_requests_total{instance="good", module="bdev", pool="large", outcome="main", port="4422"}
        values: 0+500x30
    alert_rule_test:
      - {alertname: SpdkIobufPoolExhausted, eval_time: 10m}
      - alertname: SpdkIobufPoolExhausted
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: bad, port: "4422", module: bdev, pool: large, outcome: retry, severity: warning}
            exp_annotations:
              summary: I/O waits for large buffers in bdev on bad, port 4422
              description: Raise that pool's count in iobuf_set_options.

  - interval: 1m
    input_series:
      - series: spdk_collection_success{instance="bad", method="bdev_get_iostat", port="4422"}
        values: 1 0x30
      - series: spdk_collection_success{instance="good", method="bdev_get_iostat", port="4422"}
        values: 0x31
      - series: spdk_up{instance="bad", port="4422"}
        values: 1x31
      - series: spdk_up{instance="good", port="4422"}
        values: 0x31
    alert_rule_test:
      - {alertname: SpdkStatisticsMissing, eval_time: 15m}
      - alertname: SpdkStatisticsMissing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: bad, port: "4422", method: bdev_get_iostat, severity: warning}
            exp_annotations:
              summary: bdev_get_iostat gives no figures on bad, port 4422
              description: The alerts that need them cannot fire. The agent's log has the cause.

  - interval: 1m
    input_series:
      - series: spdk_collection_dropped_series{instance="bad", port="4422"}
        values: 0 13x30
      - series: spdk_collection_dropped_series{instance="good", port="4422"}
        values: 0x31
    alert_rule_test:
      - {alertname: SpdkSeriesDropped, eval_time: 15m}
      - alertname: SpdkSeriesDropped
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: bad, port: "4422", severity: warning}
            exp_annotations:
              summary: Some series of bad, port 4422 are left out
              description: Raise --spdk-metrics-max-series.

  - interval: 1m
    input_series:
      - series: up{instance="bad", job="agents"}
        values: 1 0x30
      - series: spdk_agent_build_info{instance="bad", job="agents", version="1"}
        values: 1 stale
      - series: up{instance="good", job="agents"}
        values: 1x31
      - series: spdk_agent_build_info{instance="good", job="agents", version="1"}
        values: 1x31
      - series: up{instance="bad", job="other"}
        values: 0x31
    alert_rule_test:
      - {alertname: SpdkAgentDown, eval_time: 2m}
      - alertname: SpdkAgentDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: bad, job: agents, severity: critical}
            exp_annotations:
              summary: The agent on bad cannot be scraped
              description: While it is away, no call reaches SPDK.

  - interval: 1m
    input_series:
      - series: spdk_proxy_rpc_failures_total{instance="bad", method="bdev_get_bdevs", reason="timeout", port="4422"}
        values: 0+1x30
      - series: spdk_proxy_rpc_failures_total{instance="good", method="bdev_get_bdevs", reason="timeout", port="4422"}
        values: 0 1x29
    alert_rule_test:
      - {alertname: SpdkAgentCallsFailing, eval_time: 10m}
      - alertname: SpdkAgentCallsFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: bad, port: "4422", reason: timeout, severity: warning}
            exp_annotations:
              summary: 'Calls keep failing on bad, port 4422: timeout'
              description: '`spdk-agent status` lists the last failures.'

  - interval: 1m
    input_series:
      - series: spdk_proxy_rpc_calls_abandoned{instance="bad", port="4422"}
        values: 0 8x30
      - series: spdk_proxy_rpc_calls_abandoned{instance="good", port="4422"}
        values: 7x31
    alert_rule_test:
      - {alertname: SpdkAgentCallsWedged, eval_time: 10m}
      - alertname: SpdkAgentCallsWedged
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: bad, port: "4422", severity: warning}
            exp_annotations:
              summary: SPDK leaves calls unfinished on bad, port 4422
              description: Each occupies a connection until it ends. `spdk-agent status` lists them.

  - interval: 1m
    input_series:
      - series: spdk_agent_certificate_expiry_timestamp_seconds{instance="bad", server="proxy"}
        values: 604830x31
      - series: spdk_agent_certificate_expiry_timestamp_seconds{instance="good", server="proxy"}
        values: 700000x31
    alert_rule_test:
      - {alertname: SpdkAgentCertificateExpiring, eval_time: 15m}
      - alertname: SpdkAgentCertificateExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: bad, server: proxy, severity: warning}
            exp_annotations:
              summary: The proxy certificate on bad has less than a week left
              description: Renew it. The agent picks the new files up by itself.

  - interval: 1m
    input_series:
      - series: spdk_agent_node_api_requests_total{instance="bad", route="info", outcome="fault"}
        values: 0+1x30
      - series: spdk_agent_node_api_requests_total{instance="good", route="info", outcome="fault"}
        values: 3x30
      - series: spdk_agent_node_api_requests_total{instance="good", route="info", outcome="ok"}
        values: 0+9x30
    alert_rule_test:
      - {alertname: SpdkAgentNodeApiFailing, eval_time: 10m}
      - alertname: SpdkAgentNodeApiFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: bad, route: info, severity: warning}
            exp_annotations:
              summary: info keeps failing on bad
              description: The agent's log has the cause.

  - interval: 1m
    input_series:
      - series: spdk_agent_dns_unpublished{instance="bad", reason="One"}
        values: _ 1 1 stale
      - series: spdk_agent_dns_unpublished{instance="bad", reason="Another"}
        values: _ _ _ 1x27
      - series: spdk_agent_dns_unpublished{instance="good", reason="Published"}
        values: 0x31
    alert_rule_test:
      - {alertname: SpdkAgentDnsUnpublished, eval_time: 5m}
      - alertname: SpdkAgentDnsUnpublished
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: The DNS name of bad is missing or wrong
              description: The Node's condition StorageAgentDnsUnpublished says why.

  - interval: 1m
    input_series:
      - series: spdk_agent_kubernetes_watch_up{instance="bad", resource="nodes"}
        values: 1 0x30
      - series: spdk_agent_kubernetes_watch_up{instance="good", resource="nodes"}
        values: 0x5 1x25
    alert_rule_test:
      - {alertname: SpdkAgentKubernetesUnreadable, eval_time: 10m}
      - alertname: SpdkAgentKubernetesUnreadable
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: bad, resource: nodes, severity: warning}
            exp_annotations:
              summary: The agent on bad cannot read nodes
              description: Labels, conditions and DNS records go stale. Check the API server and RBAC.

  - interval: 1m
    input_series:
      - series: spdk_agent_kubernetes_writes_total{instance="bad", objects="labels", outcome="refused"}
        values: 0+1x30
      - series: spdk_agent_kubernetes_writes_total{instance="good", objects="labels", outcome="refused"}
        values: 0 1x29
    alert_rule_test:
      - {alertname: SpdkAgentKubernetesWritesRefused, eval_time: 15m}
      - alertname: SpdkAgentKubernetesWritesRefused
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: bad, objects: labels, outcome: refused, severity: warning}
            exp_annotations:
              summary: The API server refuses the labels of bad
              description: Check RBAC and admission policies. The agent's log has the reply.

  - interval: 1m
    input_series:
      - series: spdk_agent_drive_state{instance="bad", slot="0", drive="0000:01:00.0", state="missing"}
        values: 0 1x30
      - series: spdk_agent_drive_state{instance="good", slot="0", drive="0000:01:00.0", state="missing"}
        values: 0x31
      - series: spdk_agent_drive_state{instance="good", slot="0", drive="0000:01:00.0", state="present"}
        values: 1x31
    alert_rule_test:
      - {alertname: SpdkWorkerDriveLost, eval_time: 2m}
      - alertname: SpdkWorkerDriveLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: bad, slot: "0", drive: "0000:01:00.0", state: missing, severity: critical}
            exp_annotations:
              summary: Drive 0000:01:00.0 of bad is missing
              description: '`spdk-agent slots` and `spdk-agent devices` show what is there.'
              runbook: docs/operations.md#a-drive-is-gone

  - interval: 1m
    input_series:
      - series: spdk_agent_config_invalid{instance="bad"}
        values: 0 1x30
      - series: spdk_agent_config_invalid{instance="good"}
        values: 0x31
    alert_rule_test:
      - {alertname: SpdkWorkerConfigInvalid, eval_time: 5m}
      - alertname: SpdkWorkerConfigInvalid
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: The config of bad is damaged or no longer fits
              description: '`spdk-agent slots` names the problem.'

  - interval: 1m
    input_series:
      - series: spdk_agent_hugepages_reserved{instance="bad", socket="0"}
        values: 100 99x30
      - series: spdk_agent_hugepages_reserved{instance="good", socket="0"}
        values: 100x31
      - series: spdk_agent_hugepages_needed{instance="bad", socket="0"}
        values: 100x31
      - series: spdk_agent_hugepages_needed{instance="good", socket="0"}
        values: 100x31
      - series: spdk_up{instance="bad", port="4422"}
        values: 1x31
      - series: spdk_up{instance="good", port="4422"}
        values: 1x31
      - series: spdk_agent_hugepages_reserved{instance="unused", socket="0"}
        values: 0x31
      - series: spdk_agent_hugepages_needed{instance="unused", socket="0"}
        values: 100x31
    alert_rule_test:
      - {alertname: SpdkWorkerHugepagesShort, eval_time: 15m}
      - alertname: SpdkWorkerHugepagesShort
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: bad, socket: "0", severity: warning}
            exp_annotations:
              summary: Socket 0 of bad has too few hugepages
              description: SPDK may fail to start. `spdk-agent slots` shows the need.

  - interval: 1m
    input_series:
      - series: spdk_agent_capability{instance="bad", capability="vdo", capable="false"}
        values: 0 1x30
      - series: spdk_agent_capability{instance="good", capability="vdo", capable="false"}
        values: 1x31
      - series: spdk_agent_capability{instance="bad", capability="vdo", capable="true"}
        values: 1 0x30
      - series: spdk_agent_capability{instance="good", capability="vdo", capable="true"}
        values: 0x31
    alert_rule_test:
      - {alertname: SpdkWorkerCapabilityLost, eval_time: 15m}
      - alertname: SpdkWorkerCapabilityLost
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: bad, capability: vdo, capable: false, severity: warning}
            exp_annotations:
              summary: The kernel of bad has lost vdo
              description: A new kernel may lack the module. `spdk-agent probe` gives the reason.

  - interval: 1m
    input_series:
      - series: spdk_agent_persistence_state{instance="bad", port="4422", state="restore_failed"}
        values: 0 1x5
      - series: spdk_agent_persistence_state{instance="good", port="4422", state="restore_failed"}
        values: 0x6
      - series: spdk_agent_persistence_state{instance="good", port="4422", state="saved"}
        values: 1x6
    alert_rule_test:
      - {alertname: SpdkConfigNotRestored, eval_time: 1m}
      - alertname: SpdkConfigNotRestored
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: bad, port: "4422", state: restore_failed, severity: critical}
            exp_annotations:
              summary: SPDK lacks a part of its saved configuration on bad, port 4422
              description: '`spdk-agent status` says what is missing. Changes are refused until `spdk-agent config restore` succeeds.'

  - interval: 1m
    input_series:
      - series: spdk_agent_persistence_state{instance="bad", port="4422", state="save_failed"}
        values: 0 1x5
      - series: spdk_agent_persistence_state{instance="good", port="4422", state="save_failed"}
        values: 0x6
      - series: spdk_agent_persistence_state{instance="good", port="4422", state="saved"}
        values: 1x6
    alert_rule_test:
      - {alertname: SpdkConfigNotSaved, eval_time: 1m}
      - alertname: SpdkConfigNotSaved
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: bad, port: "4422", state: save_failed, severity: warning}
            exp_annotations:
              summary: SPDK's configuration cannot be saved on bad, port 4422
              description: '`spdk-agent status` gives the cause. A crash would lose the latest changes.'

  - interval: 1m
    input_series:
      - series: spdk_agent_drive_critical_warning{instance="host", serial="bad", slot="0", physical_slot="7"}
        values: 0 4x30
      - series: spdk_agent_drive_critical_warning{instance="host", serial="good", slot="0", physical_slot="7"}
        values: 0x31
      - series: spdk_agent_drive_spare_ratio{instance="host", serial="bad", slot="0", physical_slot="7"}
        values: 0.2 0.19x30
      - series: spdk_agent_drive_spare_threshold_ratio{instance="host", serial="bad", slot="0", physical_slot="7"}
        values: 0.1x31
      - series: spdk_agent_drive_spare_ratio{instance="host", serial="good", slot="0", physical_slot="7"}
        values: 0.15x31
      - series: spdk_agent_drive_spare_threshold_ratio{instance="host", serial="good", slot="0", physical_slot="7"}
        values: 0.05x31
      - series: spdk_agent_drive_spare_ratio{instance="host", serial="new", slot="0", physical_slot="7"}
        values: 1x31
      - series: spdk_agent_drive_spare_threshold_ratio{instance="host", serial="new", slot="0", physical_slot="7"}
        values: 0.99x31
      - series: spdk_agent_drive_media_errors_total{instance="host", serial="bad", slot="0", physical_slot="7"}
        values: 5 stale _x10 6x10
      - series: spdk_agent_drive_media_errors_total{instance="host", serial="good", slot="0", physical_slot="7"}
        values: 5x31
      - series: spdk_agent_drive_health{instance="host", serial="bad", slot="0", physical_slot="7", state="stale"}
        values: 0 1x10 0x20
      - series: spdk_agent_drive_health{instance="host", serial="bad", slot="0", physical_slot="7", state="unknown"}
        values: 0x11 1x20
      - series: spdk_agent_drive_health{instance="host", serial="good", slot="0", physical_slot="7", state="stale"}
        values: 0x32
      - series: spdk_agent_drive_health{instance="host", serial="good", slot="0", physical_slot="7", state="unsupported"}
        values: 1x32
    alert_rule_test:
      - {alertname: SpdkDriveCriticalWarning, eval_time: 0m}
      - alertname: SpdkDriveCriticalWarning
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: host, serial: bad, slot: "0", physical_slot: "7", severity: critical}
            exp_annotations:
              summary: Drive bad of host (slot 0, physical slot 7) has a critical warning
              description: '`spdk-agent devices` says which. Unless it is the temperature, replace the drive.'
              runbook: docs/operations.md#a-drive-is-failing
      - {alertname: SpdkDriveSpareLow, eval_time: 0m}
      - alertname: SpdkDriveSpareLow
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: host, serial: bad, slot: "0", physical_slot: "7", severity: warning}
            exp_annotations:
              summary: Drive bad of host (slot 0, physical slot 7) is running out of spare
              description: Its flash is failing. Replace it before it turns read-only.
              runbook: docs/operations.md#a-drive-is-failing
      - {alertname: SpdkDriveMediaErrors, eval_time: 11m}
      - alertname: SpdkDriveMediaErrors
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: host, serial: bad, slot: "0", physical_slot: "7", severity: warning}
            exp_annotations:
              summary: Drive bad of host (slot 0, physical slot 7) has new media errors
              description: It could not recover some data in the last day. Replace it if they keep coming.
              runbook: docs/operations.md#a-drive-is-failing
      - {alertname: SpdkDriveHealthUnknown, eval_time: 30m}
      - alertname: SpdkDriveHealthUnknown
        eval_time: 31m
        exp_alerts:
          - exp_labels: {instance: host, serial: bad, slot: "0", physical_slot: "7", severity: warning}
            exp_annotations:
              summary: Drive bad of host (slot 0, physical slot 7) has no current health reading
              description: Its other alerts cannot fire. `spdk-agent devices` gives the cause.
              runbook: docs/operations.md#a-drive-is-failing

  # Both are 90% worn. 90 days at the rate of this week add 12% to the writes of `bad`, and 11% to those of `good`.
  - interval: 1m
    input_series:
      - series: spdk_agent_drive_wear_ratio{instance="host", serial="bad", slot="0", physical_slot="7"}
        values: 0.9x62
      - series: spdk_agent_drive_written_bytes_total{instance="host", serial="bad", slot="0", physical_slot="7"}
        values: 99067 100000x61
      - series: spdk_agent_drive_wear_ratio{instance="host", serial="good", slot="0", physical_slot="7"}
        values: 0.9x62
      - series: spdk_agent_drive_written_bytes_total{instance="host", serial="good", slot="0", physical_slot="7"}
        values: 99145 100000x61
      - series: spdk_agent_drive_wear_ratio{instance="host", serial="spent", slot="0", physical_slot="7"}
        values: 0.99 1x61
      - series: spdk_agent_drive_written_bytes_total{instance="host", serial="spent", slot="0", physical_slot="7"}
        values: 0x62
    alert_rule_test:
      - {alertname: SpdkDriveWearingOut, eval_time: 60m}
      - alertname: SpdkDriveWearingOut
        eval_time: 61m
        exp_alerts:
          - exp_labels: {instance: host, serial: bad, slot: "0", physical_slot: "7", severity: warning}
            exp_annotations:
              summary: Drive bad of host (slot 0, physical slot 7) wears out within 90 days
              description: At the last week's rate of writes, its rated endurance ends by then. Order its replacement.
              runbook: docs/operations.md#a-drive-is-failing
          - exp_labels: {instance: host, serial: spent, slot: "0", physical_slot: "7", severity: warning}
            exp_annotations:
              summary: Drive spent of host (slot 0, physical slot 7) wears out within 90 days
              description: At the last week's rate of writes, its rated endurance ends by then. Order its replacement.
              runbook: docs/operations.md#a-drive-is-failing

  - interval: 1m
    input_series:
      - series: spdk_agent_vdo_physical_used_bytes{instance="host", volume="bad"}
        values: 91x31
      - series: spdk_agent_vdo_physical_size_bytes{instance="host", volume="bad"}
        values: 100x31
      - series: spdk_agent_vdo_physical_used_bytes{instance="host", volume="good"}
        values: 90x31
      - series: spdk_agent_vdo_physical_size_bytes{instance="host", volume="good"}
        values: 100x31
      - series: spdk_agent_vdo_mode{instance="host", volume="bad", mode="read-only"}
        values: 1x31
      - series: spdk_agent_vdo_mode{instance="host", volume="good", mode="read-only"}
        values: 0x31
      - series: spdk_agent_vdo_device_state{instance="host", volume="bad", state="gone"}
        values: 1x31
      - series: spdk_agent_vdo_device_state{instance="host", volume="good", state="reconnecting"}
        values: 1x31
    alert_rule_test:
      - {alertname: SpdkVdoPoolAlmostFull, eval_time: 4m}
      - alertname: SpdkVdoPoolAlmostFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: host, volume: bad, severity: warning}
            exp_annotations:
              summary: The VDO pool of volume bad on host is over 90% full
              description: Writes fail when it is full. Run fstrim, or grow the volume and then its stack.
      - alertname: SpdkVdoReadOnly
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: host, volume: bad, mode: read-only, severity: critical}
            exp_annotations:
              summary: The VDO pool of volume bad on host is read-only
              description: It may have lost data. Copy the data off; the kernel's log has the cause.
      - {alertname: SpdkVdoOrphaned, eval_time: 29m}
      - alertname: SpdkVdoOrphaned
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: host, volume: bad, state: gone, severity: warning}
            exp_annotations:
              summary: The device of VDO volume bad on host is gone
              description: Unmount it, and run `spdk-agent vdo prune`.
