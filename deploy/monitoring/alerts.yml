# Alert rules for FerryMQ. They expect every node to be scraped, by a job whose name holds "ferrymq".
# docs/troubleshooting.md has a section for each.
#
# What the master reports moves to another instance at a failover, so those rules drop the instance.
groups:
  - name: ferrymq-nodes
    rules:
      - alert: FerryMQNodeDown
        expr: up{job=~".*ferrymq.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: FerryMQNoMaster
        expr: max by (job, broker) (ferrymq_master) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Broker {{ $labels.broker }} has no master, so it serves nobody."
      - alert: FerryMQQuorumAtRisk
        expr: |
          sum by (job, broker) (ferrymq_raft_member_up * ferrymq_raft_member_voter)
            <= floor(sum by (job, broker) (ferrymq_raft_member_voter and ferrymq_raft_member_up) / 2) + 1
          and on (job, broker) (ferrymq_raft_member_up == 0 and ferrymq_raft_member_voter == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Broker {{ $labels.broker }} stops if one more node fails."
      - alert: FerryMQMemberLagging
        expr: max by (job, broker, member) (ferrymq_raft_member_lag_entries and ferrymq_raft_member_up == 1) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.member }} of {{ $labels.broker }} does not keep up with the master."
      - alert: FerryMQFrequentElections
        expr: max by (job, broker) (increase(ferrymq_raft_elections_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Broker {{ $labels.broker }} keeps changing its master."
      - alert: FerryMQSlowDisk
        expr: histogram_quantile(0.99, rate(ferrymq_fsync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }} take over 100 ms."
      - alert: FerryMQSlowCommits
        expr: histogram_quantile(0.99, sum by (job, broker, le) (rate(ferrymq_commit_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Confirms of broker {{ $labels.broker }} take over 250 ms."
      - alert: FerryMQDiskFilling
        expr: |
          ferrymq_disk_used_bytes > 0.75 * ferrymq_disk_limit_bytes
          or (ferrymq_disk_used_bytes > 4 * ferrymq_disk_free_bytes)
          or (ferrymq_disk_free_bytes < 2^30)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running out of disk."
      - alert: FerryMQDiskFull
        expr: ferrymq_disk_full == 1 or ferrymq_producers_held_by_disk == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is at its disk limit."
      - alert: FerryMQConnectionsNearLimit
        expr: ferrymq_node_connections > 0.9 * ferrymq_node_connections_limit
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will soon turn clients away."
      - alert: FerryMQCertificateExpiring
        expr: ferrymq_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.purpose }} certificate of {{ $labels.instance }} expires within 14 days."
      - alert: FerryMQConfigRefused
        expr: ferrymq_config_refused == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused its changed configuration, and may not start again with it."

  - name: ferrymq-messages
    rules:
      - alert: FerryMQQueueStuck
        expr: max by (job, broker, queue) (ferrymq_queue_obstacle{reason!="paused"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} of {{ $labels.broker }} is not moving; ferrymq queue show says why."
      - alert: FerryMQSubscriptionStuck
        expr: max by (job, broker, client_id, subscription) (ferrymq_subscription_obstacle{reason!="paused"})
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Subscription {{ $labels.subscription }} of client {{ $labels.client_id }} is not moving."
      - alert: FerryMQLeftPaused
        expr: max by (job, broker, queue) (ferrymq_queue_obstacle{reason="paused"})
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} of {{ $labels.broker }} has been paused for hours."
      - alert: FerryMQProducersHeld
        expr: |
          max by (job, broker, queue) (ferrymq_queue_producers_held) == 1
          or max by (job, broker, topic) (ferrymq_subscription_producers_held) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Producers to {{ $labels.queue }}{{ $labels.topic }} wait at the limit of its policy."
      - alert: FerryMQIndexFilling
        expr: max by (job, broker) (ferrymq_index_bytes / ferrymq_index_limit_bytes) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Broker {{ $labels.broker }} holds nearly as many messages as limits.index_bytes allows."
      - alert: FerryMQDeadLetters
        expr: sum by (job, broker) (increase(ferrymq_dead_lettered_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Broker {{ $labels.broker }} has new dead letters."
      - alert: FerryMQMessagesDropped
        expr: sum by (job, broker) (increase(ferrymq_dropped_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Broker {{ $labels.broker }} drops messages at a limit."
      - alert: FerryMQTransactionInDoubt
        expr: max by (job, broker) (ferrymq_prepared_transaction_oldest_age_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: "An XA transaction of broker {{ $labels.broker }} has been prepared for over 15 minutes."
      - alert: FerryMQBridgeDown
        expr: |
          max by (job, broker, bridge) (ferrymq_bridge_connecting) == 1
          or max by (job, broker, bridge) (ferrymq_bridge_in_doubt_messages > 0 and ferrymq_bridge_up == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Bridge {{ $labels.bridge }} of {{ $labels.broker }} is down."
