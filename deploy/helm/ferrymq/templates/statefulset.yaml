{{- $name := include "ferrymq.name" . }}
{{- $tls := include "ferrymq.tlsSecret" . }}
{{- $scheme := empty $tls | ternary "HTTP" "HTTPS" }}
{{- $users := include "ferrymq.users" . | fromYaml }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  {{- include "ferrymq.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-nodes
  # No pod is ready without a quorum, so none can wait for another.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  selector:
    matchLabels:
      {{- include "ferrymq.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ferrymq.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/config: {{ include "ferrymq.config.fixed" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A node gives itself 20 s to stop.
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 25 }}
      securityContext:
        runAsNonRoot: true
        {{- range $key, $id := .Values.podSecurityContext }}
        {{- if $id }}
        {{ $key }}: {{ int $id }}
        {{- end }}
        {{- end }}
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "priorityClassName" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      affinity:
        {{- with .Values.nodeAffinity }}
        nodeAffinity:
          {{- toYaml . | nindent 10 }}
        {{- end }}
        podAntiAffinity:
          {{- if eq .Values.podAntiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "ferrymq.selector" . | nindent 18 }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "ferrymq.selector" . | nindent 20 }}
          {{- end }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "ferrymq.selector" . | nindent 14 }}
      containers:
        - name: ferrymq
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/ferrymq]
          args: [serve, --config, /etc/ferrymq/ferrymq.toml, --log-format, {{ .Values.log.format }}]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- with .Values.log.filter }}
            - { name: FERRYMQ_LOG, value: {{ quote . }} }
            {{- end }}
            # For commands that are run in the pod.
            - { name: FERRYMQ_URL, value: "{{ lower $scheme }}://localhost:8161" }
            {{- if $tls }}
            - { name: FERRYMQ_TLS_CA, value: /etc/ferrymq/ca.crt }
            {{- end }}
            {{- if and (hasKey $users "admin") (not $users.admin.certificate) }}
            - { name: FERRYMQ_USER, value: admin }
            - { name: FERRYMQ_PASSWORD_FILE, value: /etc/ferrymq/password-admin }
            {{- end }}
          ports:
            {{- range $listener, $port := include "ferrymq.clientPorts" . | fromYaml }}
            - { name: {{ $listener }}, containerPort: {{ int $port }} }
            {{- end }}
            - { name: http, containerPort: 8161 }
            - { name: peers, containerPort: 61621 }
          # It answers during recovery too, and needs no quorum: a restart would mend neither.
          livenessProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Updates and evictions wait on this, so it asks for a caught-up voter. It outlasts an election.
          readinessProbe:
            httpGet: { path: "/readyz?voter", port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          lifecycle:
            preStop:
              sleep:
                seconds: {{ .Values.drainSeconds }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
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
                  name: {{ $name }}
              - secret:
                  name: {{ include "ferrymq.authSecret" . | quote }}
              {{- if $tls }}
              - secret:
                  name: {{ quote $tls }}
              {{- end }}
              {{- with .Values.tls.clientsCaSecret }}
              - secret:
                  name: {{ quote . }}
                  items: [{ key: ca.crt, path: clients-ca.crt }]
              {{- end }}
              {{- with .Values.tls.bridgesCaSecret }}
              - secret:
                  name: {{ quote . }}
                  items: [{ key: ca.crt, path: bridges-ca.crt }]
              {{- end }}
              {{- range $bridge := .Values.bridges }}
              {{- with .passwordSecret }}
              - secret:
                  name: {{ quote .name }}
                  items: [{ key: {{ quote .key }}, path: bridge-password-{{ $bridge.name }} }]
              {{- end }}
              {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
