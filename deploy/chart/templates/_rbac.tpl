{{/* A component's ServiceAccount, with a role and a binding for each grant. Takes a dict of root, name, grants and annotations. */}}
{{- define "fleetwake.account" -}}
{{- $this := list .root .name -}}
{{- $account := printf "%s-%s" (include "fleetwake.name" .root) .name -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fleetwake.metadata" $this | nindent 2 }}
  annotations: {{ toJson .annotations }}
{{- if and .root.Values.rbac.create (not .root.Values.hub.kubeconfigSecret) }}
{{- range $grant := .grants }}
{{- $kind := ternary "ClusterRole" "Role" (empty $grant.namespace) }}
{{- range $suffix := list "" "Binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $suffix }}
metadata:
  name: {{ $account }}
  {{- with $grant.namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "fleetwake.labels" $this | nindent 4 }}
  annotations: {{ toJson $.annotations }}
{{- if $suffix }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $account }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.root.Release.Namespace | quote }}}
{{- else }}
rules:
  {{- toYaml $grant.rules | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
