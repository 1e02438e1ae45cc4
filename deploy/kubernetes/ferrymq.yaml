# Written by deploy/kubernetes/generate. It needs the Secret that docs/kubernetes.md describes.
---
# Source: ferrymq/templates/networkpolicy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ferrymq
  namespace: "mq"
  labels:
    app.kubernetes.io/name: ferrymq
    app.kubernetes.io/instance: "ferrymq"
    app.kubernetes.io/version: "0.2.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: ferrymq
      app.kubernetes.io/instance: "ferrymq"
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 61621
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: ferrymq
              app.kubernetes.io/instance: "ferrymq"
    - ports:
        - port: 5672
        - port: 61620
        - port: 1883
        - port: 61616
        - port: 61613
    - ports:
        - port: 8161

---
# Source: ferrymq/templates/disruptionbudget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ferrymq
  namespace: "mq"
  labels:
    app.kubernetes.io/name: ferrymq
    app.kubernetes.io/instance: "ferrymq"
    app.kubernetes.io/version: "0.2.0"
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: ferrymq
      app.kubernetes.io/instance: "ferrymq"

---
# Source: ferrymq/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: ferrymq
  namespace: "mq"
  labels:
    app.kubernetes.io/name: ferrymq
    app.kubernetes.io/instance: "ferrymq"
    app.kubernetes.io/version: "0.2.0"
data:
  ferrymq.toml: |
    name = "ferrymq"
    data_dir = "/var/lib/ferrymq"

    [listen]
    address = "0.0.0.0"
    amqp = 5672
    grpc = 61620
    mqtt = 1883
    openwire = 61616
    stomp = 61613
    http = 8161

    [ha]
    mode = "raft"
    node = "${POD_NAME}"
    bind = "0.0.0.0:61621"
    secret_file = "peer-secret"

    [ha.peers]
    ferrymq-0 = "ferrymq-0.ferrymq-nodes.mq.svc.cluster.local:61621"
    ferrymq-1 = "ferrymq-1.ferrymq-nodes.mq.svc.cluster.local:61621"
    ferrymq-2 = "ferrymq-2.ferrymq-nodes.mq.svc.cluster.local:61621"

    [[user]]
    name = "admin"
    password_file = "password-admin"
    role = "admin"

    [[user]]
    name = "app"
    password_file = "password-app"

---
# Source: ferrymq/templates/services.yaml
# For clients. Every ready node serves them: a standby relays to the master.
apiVersion: v1
kind: Service
metadata:
  name: ferrymq
  namespace: "mq"
  labels:
    app.kubernetes.io/name: ferrymq
    app.kubernetes.io/instance: "ferrymq"
    app.kubernetes.io/version: "0.2.0"
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: ferrymq
    app.kubernetes.io/instance: "ferrymq"
  ports:
    - { name: amqp, port: 5672, targetPort: amqp }
    - { name: grpc, port: 61620, targetPort: grpc }
    - { name: mqtt, port: 1883, targetPort: mqtt }
    - { name: openwire, port: 61616, targetPort: openwire }
    - { name: stomp, port: 61613, targetPort: stomp }
---
# Source: ferrymq/templates/services.yaml
# For the console, the API and the commands.
apiVersion: v1
kind: Service
metadata:
  name: ferrymq-http
  namespace: "mq"
  labels:
    app.kubernetes.io/name: ferrymq
    app.kubernetes.io/instance: "ferrymq"
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    app.kubernetes.io/name: ferrymq
    app.kubernetes.io/instance: "ferrymq"
  ports:
    - { name: http, port: 8161, targetPort: http }
---
# Source: ferrymq/templates/services.yaml
# Gives each pod its name. No node is ready before it has found the others, so the unready are named too.
apiVersion: v1
kind: Service
metadata:
  name: ferrymq-nodes
  namespace: "mq"
  labels:
    app.kubernetes.io/name: ferrymq
    app.kubernetes.io/instance: "ferrymq"
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: ferrymq
    app.kubernetes.io/instance: "ferrymq"
  ports:
    - { name: peers, port: 61621, targetPort: peers }
    - { name: http, port: 8161, targetPort: http }

---
# Source: ferrymq/templates/statefulset.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ferrymq
  namespace: "mq"
  labels:
    app.kubernetes.io/name: ferrymq
    app.kubernetes.io/instance: "ferrymq"
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 3
  serviceName: ferrymq-nodes
  # No pod is ready without a quorum, so none can wait for another.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: ferrymq
      app.kubernetes.io/instance: "ferrymq"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ferrymq
        app.kubernetes.io/instance: "ferrymq"
      annotations:
        checksum/config: "795712168986e23bbad19d87ea8f77e08deb1ffbc82313e325788cbd9f3e8b4f"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A node gives itself 20 s to stop.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        runAsGroup: 65532
        runAsUser: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: ferrymq
                  app.kubernetes.io/instance: "ferrymq"
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: ferrymq
              app.kubernetes.io/instance: "ferrymq"
      containers:
        - name: ferrymq
          image: "ferrymq:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [/ferrymq]
          args: [serve, --config, /etc/ferrymq/ferrymq.toml, --log-format, text]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            # For commands that are run in the pod.
            - { name: FERRYMQ_URL, value: "http://localhost:8161" }
            - { name: FERRYMQ_USER, value: admin }
            - { name: FERRYMQ_PASSWORD_FILE, value: /etc/ferrymq/password-admin }
          ports:
            - { name: amqp, containerPort: 5672 }
            - { name: grpc, containerPort: 61620 }
            - { name: mqtt, containerPort: 1883 }
            - { name: openwire, containerPort: 61616 }
            - { name: stomp, containerPort: 61613 }
            - { name: http, containerPort: 8161 }
            - { name: peers, containerPort: 61621 }
          # It answers during recovery too, and needs no quorum: a restart would mend neither.
          livenessProbe:
            httpGet: { path: /healthz, port: http, scheme: HTTP }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Updates and evictions wait on this, so it asks for a caught-up voter. It outlasts an election.
          readinessProbe:
            httpGet: { path: "/readyz?voter", port: http, scheme: HTTP }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          lifecycle:
            preStop:
              sleep:
                seconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 500m
              memory: 2Gi
          volumeMounts:
            - { name: data, mountPath: /var/lib/ferrymq }
            - { name: config, mountPath: /etc/ferrymq, readOnly: true }
      volumes:
        # One volume, so that the file and the secrets that it names change together.
        - name: config
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap:
                  name: ferrymq
              - secret:
                  name: "ferrymq"
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
