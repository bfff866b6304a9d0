# Alert rules for spdk-agent. docs/monitoring.md says how to install them.
groups:
  - name: spdk
    rules:
      - alert: SpdkCrashed
        expr: spdk_agent_instance_state{state="crashed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: SPDK has crashed on {{ $labels.instance }}, port {{ $labels.port }}
          description: Read SPDK's log. `spdk-agent status` says what the agent saw.
          runbook: docs/operations.md#spdk-crashed

      - alert: SpdkConfigNotRestored
        expr: spdk_agent_persistence_state{state="restore_failed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: SPDK lacks a part of its saved configuration on {{ $labels.instance }}, port {{ $labels.port }}
          description: '`spdk-agent status` says what is missing. Changes are refused until `spdk-agent config restore` succeeds.'

      - alert: SpdkRestarted
        expr: increase(spdk_agent_instance_restarts_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: SPDK has restarted on {{ $labels.instance }}, port {{ $labels.port }}
          description: Unless that was planned, `spdk-agent status` says how it ended.
          runbook: docs/operations.md#spdk-crashed

      - alert: SpdkConfigNotSaved
        expr: spdk_agent_persistence_state{state="save_failed"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: SPDK's configuration cannot be saved on {{ $labels.instance }}, port {{ $labels.port }}
          description: '`spdk-agent status` gives the cause. A crash would lose the latest changes.'

      - alert: SpdkStalled
        expr: spdk_agent_instance_link{state="stalled"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: SPDK does not answer on {{ $labels.instance }}, port {{ $labels.port }}
          description: Its main thread is stuck or starved of CPU. `spdk-agent status` lists the calls in flight.
          runbook: docs/operations.md#spdk-stalls

      - alert: SpdkDown
        expr: spdk_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: SPDK is not serving on {{ $labels.instance }}, port {{ $labels.port }}
          description: It has not started, is not initialised, or does not answer. `spdk-agent status` says which.

      - alert: SpdkBdevErrors
        expr: increase(spdk_bdev_errors_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: I/O fails on bdev {{ $labels.bdev }} of {{ $labels.instance }}, port {{ $labels.port }}
          description: '`spdk-agent rpc bdev_get_iostat` gives the errors by status.'

      - alert: SpdkLvstoreFilling
        expr: spdk_lvstore_free_bytes / spdk_lvstore_size_bytes < 0.15
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Lvol store {{ $labels.lvstore }} on {{ $labels.instance }}, port {{ $labels.port }} is over 85% full
          description: Delete volumes or snapshots, or grow the store.

      - alert: SpdkLvstoreAlmostFull
        expr: spdk_lvstore_free_bytes / spdk_lvstore_size_bytes < 0.05
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Lvol store {{ $labels.lvstore }} on {{ $labels.instance }}, port {{ $labels.port }} is over 95% full
          description: Writes to its thin volumes fail once it is full. Free space now.

      - alert: SpdkReactorSaturated
        expr: rate(spdk_reactor_busy_seconds_total[5m]) > 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Core {{ $labels.core }} of {{ $labels.instance }}, port {{ $labels.port }} has no idle time
          description: Latency rises on its threads. Give the slot more CPUs, or move volumes.

      - alert: SpdkIobufPoolExhausted
        expr: rate(spdk_iobuf_requests_total{outcome="retry"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: I/O waits for {{ $labels.pool }} buffers in {{ $labels.module }} on {{ $labels.instance }}, port {{ $labels.port }}
          description: Raise that pool's count in iobuf_set_options.

      - alert: SpdkStatisticsMissing
        expr: spdk_collection_success == 0 and ignoring (method) spdk_up == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.method }} gives no figures on {{ $labels.instance }}, port {{ $labels.port }}'
          description: The alerts that need them cannot fire. The agent's log has the cause.

      - alert: SpdkSeriesDropped
        expr: spdk_collection_dropped_series > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some series of {{ $labels.instance }}, port {{ $labels.port }} are left out
          description: Raise --spdk-metrics-max-series.

  - name: spdk-agent
    rules:
      - alert: SpdkAgentDown
        expr: up == 0 and on (job, instance) max_over_time(spdk_agent_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The agent on {{ $labels.instance }} cannot be scraped
          description: While it is away, no call reaches SPDK.

      - alert: SpdkAgentCallsFailing
        expr: sum without (method) (rate(spdk_proxy_rpc_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Calls keep failing on {{ $labels.instance }}, port {{ $labels.port }}: {{ $labels.reason }}'
          description: '`spdk-agent status` lists the last failures.'

      - alert: SpdkAgentCallsWedged
        expr: spdk_proxy_rpc_calls_abandoned >= 8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: SPDK leaves calls unfinished on {{ $labels.instance }}, port {{ $labels.port }}
          description: Each occupies a connection until it ends. `spdk-agent status` lists them.

      - alert: SpdkAgentCertificateExpiring
        expr: spdk_agent_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.server }} certificate on {{ $labels.instance }} has less than a week left
          description: Renew it. The agent picks the new files up by itself.

      - alert: SpdkAgentNodeApiFailing
        expr: sum without (outcome) (rate(spdk_agent_node_api_requests_total{outcome="fault"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.route }} keeps failing on {{ $labels.instance }}'
          description: The agent's log has the cause.

      - alert: SpdkAgentDnsUnpublished
        expr: max without (reason) (spdk_agent_dns_unpublished) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The DNS name of {{ $labels.instance }} is missing or wrong
          description: The Node's condition StorageAgentDnsUnpublished says why.

      - alert: SpdkAgentKubernetesUnreadable
        expr: spdk_agent_kubernetes_watch_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} cannot read {{ $labels.resource }}
          description: Labels, conditions and DNS records go stale. Check the API server and RBAC.

      - alert: SpdkAgentKubernetesWritesRefused
        expr: rate(spdk_agent_kubernetes_writes_total{outcome="refused"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server refuses the {{ $labels.objects }} of {{ $labels.instance }}
          description: Check RBAC and admission policies. The agent's log has the reply.

  - name: spdk-worker
    rules:
      - alert: SpdkWorkerDriveLost
        expr: spdk_agent_drive_state{state!="present"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Drive {{ $labels.drive }} of {{ $labels.instance }} is {{ $labels.state }}
          description: '`spdk-agent slots` and `spdk-agent devices` show what is there.'
          runbook: docs/operations.md#a-drive-is-gone

      - alert: SpdkWorkerConfigInvalid
        expr: spdk_agent_config_invalid == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The config of {{ $labels.instance }} is damaged or no longer fits
          description: '`spdk-agent slots` names the problem.'

      - alert: SpdkWorkerHugepagesShort
        expr: spdk_agent_hugepages_reserved < spdk_agent_hugepages_needed and on (instance) spdk_up
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Socket {{ $labels.socket }} of {{ $labels.instance }} has too few hugepages
          description: SPDK may fail to start. `spdk-agent slots` shows the need.

      - alert: SpdkWorkerCapabilityLost
        expr: >-
          spdk_agent_capability{capable="false"} == 1
          and ignoring (capable) max_over_time(spdk_agent_capability{capable="true"}[1d]) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The kernel of {{ $labels.instance }} has lost {{ $labels.capability }}
          description: A new kernel may lack the module. `spdk-agent probe` gives the reason.

  - name: spdk-drives
    rules:
      - alert: SpdkDriveCriticalWarning
        expr: spdk_agent_drive_critical_warning > 0
        labels: {severity: critical}
        annotations:
          summary: Drive {{ $labels.serial }} of {{ $labels.instance }} (slot {{ $labels.slot }}, physical slot {{ $labels.physical_slot }}) has a critical warning
          description: '`spdk-agent devices` says which. Unless it is the temperature, replace the drive.'
          runbook: docs/operations.md#a-drive-is-failing

      # Fewer than 10 points above the threshold, at which the drive itself warns.
      - alert: SpdkDriveSpareLow
        expr: spdk_agent_drive_spare_ratio - spdk_agent_drive_spare_threshold_ratio < 0.095 and spdk_agent_drive_spare_ratio < 1
        labels: {severity: warning}
        annotations:
          summary: Drive {{ $labels.serial }} of {{ $labels.instance }} (slot {{ $labels.slot }}, physical slot {{ $labels.physical_slot }}) is running out of spare
          description: Its flash is failing. Replace it before it turns read-only.
          runbook: docs/operations.md#a-drive-is-failing

      - alert: SpdkDriveMediaErrors
        expr: spdk_agent_drive_media_errors_total > min_over_time(spdk_agent_drive_media_errors_total[1d])
        labels: {severity: warning}
        annotations:
          summary: Drive {{ $labels.serial }} of {{ $labels.instance }} (slot {{ $labels.slot }}, physical slot {{ $labels.physical_slot }}) has new media errors
          description: It could not recover some data in the last day. Replace it if they keep coming.
          runbook: docs/operations.md#a-drive-is-failing

      # Wear moves in whole percents, too coarse for a slope. So this takes the wear per byte
      # of the drive's life, and the last week's writes. A shorter history only underestimates.
      - alert: SpdkDriveWearingOut
        expr: >-
          spdk_agent_drive_wear_ratio
          * (1 + 90 / 7 * increase(spdk_agent_drive_written_bytes_total[7d]) / spdk_agent_drive_written_bytes_total) >= 1
          or spdk_agent_drive_wear_ratio >= 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Drive {{ $labels.serial }} of {{ $labels.instance }} (slot {{ $labels.slot }}, physical slot {{ $labels.physical_slot }}) wears out within 90 days
          description: At the last week's rate of writes, its rated endurance ends by then. Order its replacement.
          runbook: docs/operations.md#a-drive-is-failing

      - alert: SpdkDriveHealthUnknown
        expr: max without (state) (spdk_agent_drive_health{state=~"stale|unknown"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Drive {{ $labels.serial }} of {{ $labels.instance }} (slot {{ $labels.slot }}, physical slot {{ $labels.physical_slot }}) has no current health reading
          description: Its other alerts cannot fire. `spdk-agent devices` gives the cause.
          runbook: docs/operations.md#a-drive-is-failing

  - name: spdk-vdo
    rules:
      - alert: SpdkVdoPoolAlmostFull
        expr: spdk_agent_vdo_physical_used_bytes / spdk_agent_vdo_physical_size_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The VDO pool of volume {{ $labels.volume }} on {{ $labels.instance }} is over 90% full
          description: Writes fail when it is full. Run fstrim, or grow the volume and then its stack.

      - alert: SpdkVdoReadOnly
        expr: spdk_agent_vdo_mode{mode="read-only"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The VDO pool of volume {{ $labels.volume }} on {{ $labels.instance }} is read-only
          description: It may have lost data. Copy the data off; the kernel's log has the cause.

      - alert: SpdkVdoOrphaned
        expr: spdk_agent_vdo_device_state{state="gone"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The device of VDO volume {{ $labels.volume }} on {{ $labels.instance }} is gone
          description: Unmount it, and run `spdk-agent vdo prune`.
