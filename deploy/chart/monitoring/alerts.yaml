groups:
  - name: inlay
    rules:
      - alert: InlayHasNoLeader
        expr: absent(leader_election_master_status{job="inlay-scheduler"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Inlay's scheduler leads, so its pods stay pending.
      - alert: InlayManagerDown
        expr: absent(up{job="inlay-manager"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No manager answers. Webhooks that are on refuse new quotas and GPU workloads.
      - alert: InlayAgentDown
        expr: up{job="inlay-agent"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent {{ $labels.pod }} does not answer, and its node may take no GPU pods.
      - alert: InlayCardUnhealthy
        expr: inlay_device_healthy == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Card {{ $labels.device_uuid }} of node {{ $labels.node }} has failed. The node's events have the cause.
      - alert: InlayPluginFaulting
        expr: sum by (plugin) (increase(inlay_plugin_faults_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Plugin {{ $labels.plugin }} keeps faulting. The scheduler's log has the cause.
