# promtool test rules alerts-test.yml
rule_files: [alerts.yml]
evaluation_interval: 5m

tests:
  - name: a healthy broker raises nothing, through a failover from a to b at 30 minutes
    interval: 5m
    input_series:
      - {series: 'up{job="ferrymq", instance="a"}', values: 1x12}
      - {series: 'up{job="other", instance="x"}', values: 0x12}
      - {series: 'ferrymq_master{job="ferrymq", broker="m", instance="a"}', values: 1x5 0x6}
      - {series: 'ferrymq_master{job="ferrymq", broker="m", instance="b"}', values: 0x5 1x6}
      - {series: 'ferrymq_raft_elections_total{job="ferrymq", broker="m", instance="a"}', values: 1x5 2x6}
      - {series: 'ferrymq_raft_member_up{job="ferrymq", broker="m", instance="b", member="a"}', values: 1x12}
      - {series: 'ferrymq_raft_member_up{job="ferrymq", broker="m", instance="b", member="b"}', values: 1x12}
      - {series: 'ferrymq_raft_member_voter{job="ferrymq", broker="m", instance="b", member="a"}', values: 1x12}
      - {series: 'ferrymq_raft_member_voter{job="ferrymq", broker="m", instance="b", member="b"}', values: 1x12}
      - {series: 'ferrymq_dead_lettered_total{job="ferrymq", broker="m", instance="a"}', values: 7x5 stale}
      - {series: 'ferrymq_dead_lettered_total{job="ferrymq", broker="m", instance="b"}', values: _x6 0x6}
      - {series: 'ferrymq_disk_used_bytes{job="ferrymq", broker="m", instance="a"}', values: 1e10x12}
      - {series: 'ferrymq_disk_free_bytes{job="ferrymq", broker="m", instance="a"}', values: 1e10x12}
      - {series: 'ferrymq_bridge_in_doubt_messages{job="ferrymq", broker="m", instance="b", bridge="hub"}', values: 9x12}
      - {series: 'ferrymq_bridge_up{job="ferrymq", broker="m", instance="b", bridge="hub"}', values: 1x12}
      - {series: 'ferrymq_queue_obstacle{job="ferrymq", broker="m", instance="b", queue="q", reason="paused"}', values: 1x12}
      - {series: 'ferrymq_certificate_expiry_timestamp_seconds{job="ferrymq", broker="m", instance="a"}', values: 1e7x12}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: a stuck queue stays stuck when the master and the reason change
    interval: 5m
    input_series:
      - series: 'ferrymq_queue_obstacle{job="ferrymq", broker="m", instance="a", queue="q", reason="consumers_full"}'
        values: 1 1 stale
      - series: 'ferrymq_queue_obstacle{job="ferrymq", broker="m", instance="b", queue="q", reason="no_consumers"}'
        values: _ _ 1 1
    alert_rule_test:
      - {alertname: FerryMQQueueStuck, eval_time: 10m, exp_alerts: []}
      - alertname: FerryMQQueueStuck
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: ferrymq, broker: m, queue: q, severity: warning}
            exp_annotations: {summary: Queue q of m is not moving; ferrymq queue show says why.}

  - name: five voters can spare one, but not two
    interval: 5m
    input_series:
      - {series: 'ferrymq_raft_member_up{broker="m", member="a"}', values: 1x6}
      - {series: 'ferrymq_raft_member_up{broker="m", member="b"}', values: 1x6}
      - {series: 'ferrymq_raft_member_up{broker="m", member="c"}', values: 1x6}
      - {series: 'ferrymq_raft_member_up{broker="m", member="d"}', values: 1x3 0x2}
      - {series: 'ferrymq_raft_member_up{broker="m", member="e"}', values: 0x6}
      - {series: 'ferrymq_raft_member_voter{broker="m", member="a"}', values: 1x6}
      - {series: 'ferrymq_raft_member_voter{broker="m", member="b"}', values: 1x6}
      - {series: 'ferrymq_raft_member_voter{broker="m", member="c"}', values: 1x6}
      - {series: 'ferrymq_raft_member_voter{broker="m", member="d"}', values: 1x6}
      - {series: 'ferrymq_raft_member_voter{broker="m", member="e"}', values: 1x6}
    alert_rule_test:
      - {alertname: FerryMQQuorumAtRisk, eval_time: 15m, exp_alerts: []}
      - alertname: FerryMQQuorumAtRisk
        eval_time: 30m
        exp_alerts:
          - exp_labels: {broker: m, severity: critical}
            exp_annotations: {summary: Broker m stops if one more node fails.}

  - name: each of the other rules fires on its cause
    interval: 1m
    input_series:
      - {series: 'up{job="ferrymq"}', values: 0x250}
      - {series: ferrymq_master, values: 0x250}
      - {series: 'ferrymq_raft_member_up{member="b"}', values: 1x250}
      - {series: 'ferrymq_raft_member_lag_entries{member="b"}', values: 5000x250}
      - {series: ferrymq_raft_elections_total, values: 0+1x250}
      - {series: 'ferrymq_fsync_seconds_bucket{le="0.8192"}', values: 0+9x250}
      - {series: 'ferrymq_fsync_seconds_bucket{le="+Inf"}', values: 0+9x250}
      - {series: 'ferrymq_commit_seconds_bucket{le="0.8192"}', values: 0+9x250}
      - {series: 'ferrymq_commit_seconds_bucket{le="+Inf"}', values: 0+9x250}
      - {series: ferrymq_disk_used_bytes, values: 8e9x250}
      - {series: ferrymq_disk_limit_bytes, values: 1e10x250}
      - {series: ferrymq_disk_full, values: 1x250}
      - {series: ferrymq_node_connections, values: 95x250}
      - {series: ferrymq_node_connections_limit, values: 100x250}
      - {series: ferrymq_certificate_expiry_timestamp_seconds, values: 1e6x250}
      - {series: 'ferrymq_subscription_obstacle{reason="no_consumers"}', values: 1x250}
      - {series: 'ferrymq_queue_obstacle{reason="paused"}', values: 1x250}
      - {series: ferrymq_queue_producers_held, values: 1x250}
      - {series: ferrymq_index_bytes, values: 90x250}
      - {series: ferrymq_index_limit_bytes, values: 100x250}
      - {series: ferrymq_dead_lettered_total, values: 0+1x250}
      - {series: ferrymq_dropped_total, values: 0+1x250}
      - {series: ferrymq_prepared_transaction_oldest_age_seconds, values: 0+60x250}
      - {series: ferrymq_config_refused, values: 1x250}
      - {series: ferrymq_bridge_connecting, values: 1x250}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 250m
        exp_samples:
          - {labels: '{alertname="FerryMQNodeDown"}', value: 1}
          - {labels: '{alertname="FerryMQNoMaster"}', value: 1}
          - {labels: '{alertname="FerryMQMemberLagging"}', value: 1}
          - {labels: '{alertname="FerryMQFrequentElections"}', value: 1}
          - {labels: '{alertname="FerryMQSlowDisk"}', value: 1}
          - {labels: '{alertname="FerryMQSlowCommits"}', value: 1}
          - {labels: '{alertname="FerryMQDiskFilling"}', value: 1}
          - {labels: '{alertname="FerryMQDiskFull"}', value: 1}
          - {labels: '{alertname="FerryMQConnectionsNearLimit"}', value: 1}
          - {labels: '{alertname="FerryMQCertificateExpiring"}', value: 1}
          - {labels: '{alertname="FerryMQSubscriptionStuck"}', value: 1}
          - {labels: '{alertname="FerryMQLeftPaused"}', value: 1}
          - {labels: '{alertname="FerryMQProducersHeld"}', value: 1}
          - {labels: '{alertname="FerryMQIndexFilling"}', value: 1}
          - {labels: '{alertname="FerryMQDeadLetters"}', value: 1}
          - {labels: '{alertname="FerryMQMessagesDropped"}', value: 1}
          - {labels: '{alertname="FerryMQTransactionInDoubt"}', value: 1}
          - {labels: '{alertname="FerryMQBridgeDown"}', value: 1}
          - {labels: '{alertname="FerryMQConfigRefused"}', value: 1}
