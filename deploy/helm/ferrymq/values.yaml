# See docs/kubernetes.md. A change restarts the pods one at a time, except where it says "live".

image:
  # Build it with deploy/image/build, and push it where your cluster can pull it.
  repository: ferrymq
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names

# These three are kept in the volumes: choose them before the first install.
fullnameOverride: "" # RELEASE-ferrymq, or RELEASE if that holds "ferrymq"
brokerName: "" # the release's name; each broker of a network needs its own
clusterDomain: cluster.local

# 1, 3, 5 or 7. Changing it also takes `ferrymq cluster add` or `remove`.
replicas: 3

auth:
  # A Secret with the key password-USER for each user, and without TLS peer-secret. Without one, the chart draws them
  # at random and keeps them. Name one for `helm template` and Argo CD, which would draw new ones each time.
  existingSecret: ""
  # Live. Each may have a role, groups, `bridge: true`, and `certificate: true` in place of a password. Null removes a user.
  users:
    admin: { role: admin }
    app: {}

# Live. TOML for [[policy]], [[permission]], [[virtual_topic]] and [[composite]].
config: ""
# Keys of [limits]. Those for memory follow resources.limits.memory by themselves.
limits: {}
# Keys of [ha], such as election_timeout.
ha: {}
# Keys of [[bridge]], with passwordSecret: {name, key} for the password. See ../examples.
bridges: []

# Turning it on or off needs all pods deleted at once.
tls:
  # A Secret with tls.crt, tls.key and ca.crt. Renewing it is live.
  existingSecret: ""
  certManager:
    enabled: false
    # {kind, name} of an issuer that fills in ca.crt. Without one, the release gets a CA of its own.
    issuerRef: {}
    dnsNames: [] # beside those within the cluster
  # Listeners by name, such as [http].
  allowPlain: []
  requireCertificate: []
  # A Secret whose ca.crt vouches for the brokers that bridges dial, if they have another CA.
  bridgesCaSecret: ""
  # The same for clients' certificates. A bridge that dials in shows its broker's, and is refused unless this CA signed it.
  clientsCaSecret: ""

listen:
  address: 0.0.0.0 # "[::]" where pods have IPv6 addresses
  # A port, or false.
  openwire: 61616
  amqp: 5672
  stomp: 61613
  mqtt: 1883
  grpc: 61620

# For clients. The console and the API are not on it, so that a LoadBalancer does not publish them.
service:
  type: ClusterIP
  annotations: {}

# Fixed by the first install.
persistence:
  size: 20Gi
  storageClass: "" # the cluster's default

resources:
  requests: { cpu: 500m, memory: 2Gi }
  limits: { memory: 2Gi }

# One pod a machine: required, or preferred for a cluster with fewer machines than replicas.
podAntiAffinity: required
nodeAffinity: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}
# Where the platform assigns ids, as OpenShift does, set the three to null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

# How long a pod serves on after it is told to stop, until no Service sends clients to it.
drainSeconds: 5

networkPolicy:
  # Only the release's own pods reach the peer port.
  enabled: true
  # Who reaches the other ports, as the `from` of a rule. Empty is everybody.
  clients: []
  http: []

serviceMonitor:
  # Adds the user "prometheus", a viewer.
  enabled: false
  interval: 15s
  labels: {}

log:
  format: text # or json
  filter: "" # as FERRYMQ_LOG
