{{- define "fleetwake.monitoringMetadata" -}}
{{ include "fleetwake.metadata" . }}
  {{- with (first .).Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
{{- $this := list . "metrics" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fleetwake.metadata" $this | nindent 2 }}
spec:
  clusterIP: None
  # A Pod that is not ready is the one most worth scraping.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/instance: {{ .Release.Name | quote }}
    fleetwake.io/metrics: "true"
  ports:
    - {name: http, port: {{ int .Values.http.port }}, targetPort: http}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "fleetwake.monitoringMetadata" $this | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "fleetwake.selector" $this | nindent 6 }}
  endpoints:
    # Without honorLabels, the Service's name would replace the metrics' own `service` label.
    - {port: http, path: /metrics, honorLabels: true}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "fleetwake.monitoringMetadata" (list . "alerts") | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fleetwake.monitoringMetadata" (list . "dashboard") | nindent 2 }}
    {{- if not (hasKey .Values.monitoring.labels "grafana_dashboard") }}
    grafana_dashboard: "1"
    {{- end }}
data:
  fleetwake.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
