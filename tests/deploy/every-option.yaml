# Values that take the branches of the chart which the defaults and the examples do not.
image: { repository: registry.example.com/ferrymq, tag: "1.10", pullPolicy: Always, pullSecrets: [registry] }
fullnameOverride: broker
brokerName: Orders.EU
clusterDomain: example.internal
replicas: 5
auth:
  users:
    app: null
    orders.app: { groups: [producers], certificate: true }
config: |
  [[policy]]
  queue = "acme.>"
  max_deliveries = 10
limits: { audit_ranges: 2000000, disk_bytes: 1.5GiB }
ha: { election_timeout: 1s }
tls: { existingSecret: certificates, allowPlain: [http], requireCertificate: [grpc] }
listen: { address: "[::]", openwire: 6161, stomp: false }
service: { type: LoadBalancer, annotations: { example.com/internal: "true" } }
persistence: { size: 1Ti, storageClass: fast }
podAntiAffinity: preferred
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms: [{ matchExpressions: [{ key: disk, operator: Exists }] }]
nodeSelector: { pool: brokers }
tolerations: [{ key: brokers, operator: Exists }]
priorityClassName: high
podAnnotations: { example.com/owner: "on" }
podLabels: { team: orders }
podSecurityContext: { runAsUser: 1000650000, runAsGroup: null, fsGroup: null }
drainSeconds: 10
networkPolicy:
  clients: [{ podSelector: {} }]
  http: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } } }]
log: { format: json, filter: ferrymq_cluster=debug }
