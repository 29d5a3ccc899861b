{{- if .Values.nats.enabled }}
{{- if .Values.externalNats.url }}{{ fail "externalNats.url needs nats.enabled=false" }}{{ end }}
{{- if .Values.externalNats.domain }}{{ fail "externalNats.domain needs nats.enabled=false" }}{{ end }}
{{- $this := list . "nats" }}
{{- $nats := .Values.nats }}
{{- $name := printf "%s-nats" (include "fleetwake.name" .) }}
{{- $config := tpl (.Files.Get "files/nats.conf") . }}
{{- if not $nats.existingSecret }}
{{- $stored := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "fleetwake.metadata" $this | nindent 2 }}
data:
  {{- range list "password" "route-password" }}
  {{ . }}: {{ get $stored . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fleetwake.metadata" $this | nindent 2 }}
data:
  nats.conf: |
    {{- $config | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fleetwake.metadata" $this | nindent 2 }}
spec:
  clusterIP: None
  # The nodes must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "fleetwake.selector" $this | nindent 4 }}
  ports:
    - {name: client, port: 4222, appProtocol: tcp}
    - {name: route, port: 6222, appProtocol: tcp}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "fleetwake.metadata" $this | nindent 2 }}
spec:
  replicas: 3
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "fleetwake.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "fleetwake.selector" $this | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum $config | quote }}
    spec:
      automountServiceAccountToken: false
      {{- include "fleetwake.pod" (list . $nats) | nindent 6 }}
      {{- include "fleetwake.spread" $this | nindent 6 }}
      containers:
        - name: nats
          image: {{ quote $nats.image }}
          command: [nats-server]
          args: [--config=/etc/nats/config/nats.conf]
          resources: {{ toJson $nats.resources }}
          {{- include "fleetwake.confined" . | nindent 10 }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- range $variable, $key := dict "RAW_PASSWORD" "password" "RAW_ROUTE_PASSWORD" "route-password" }}
            - name: {{ $variable }}
              valueFrom: {secretKeyRef: {name: {{ include "fleetwake.natsSecret" $ | quote }}, key: {{ $key }}}}
            {{- end }}
            # NATS parses a variable's value, so a password or name that starts with a digit needs its quotes.
            - {name: SERVER_NAME, value: '"$(POD_NAME)"'}
            - {name: PASSWORD, value: '"$(RAW_PASSWORD)"'}
            - {name: ROUTE_PASSWORD, value: '"$(RAW_ROUTE_PASSWORD)"'}
            - name: ROUTES
              value: {{ include "fleetwake.natsNodes" (list . "nats://route:$(RAW_ROUTE_PASSWORD)@" 6222) | splitList "," | toJson | quote }}
          ports:
            - {name: client, containerPort: 4222}
            - {name: route, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # Passes once the node has caught up, so that a rolling update never takes the second of three away.
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 5
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
            periodSeconds: 30
          volumeMounts:
            - {name: config, mountPath: /etc/nats/config, readOnly: true}
            - {name: data, mountPath: /var/lib/nats}
            {{- if $nats.tlsSecret }}
            - {name: tls, mountPath: /etc/nats/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        {{- with $nats.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $nats.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ quote $nats.storage }}}}
---
{{ include "fleetwake.disruptionBudget" $this }}
{{- end }}
