{{- define "fleetwake.natsSecret" -}}
{{ .Values.nats.existingSecret | default (printf "%s-nats" (include "fleetwake.name" .)) }}
{{- end }}

{{/* The URLs of the three bundled nodes, separated by commas. Takes (list $ prefix port). */}}
{{- define "fleetwake.natsNodes" -}}
{{- $name := printf "%s-nats" (include "fleetwake.name" (first .)) -}}
{{- range $node := until 3 -}}
{{ if $node }},{{ end }}{{ index $ 1 }}{{ $name }}-{{ $node }}.{{ $name }}.{{ (first $).Release.Namespace }}.svc:{{ last $ }}
{{- end -}}
{{- end }}

{{/* How a service reaches NATS, as YAML with `env`, `mounts` and `volumes`. */}}
{{- define "fleetwake.natsAccess" -}}
{{- $own := .Values.externalNats -}}
{{- $files := dict -}}
env:
  {{- if .Values.nats.enabled }}
  - {name: NATS_URL, value: {{ include "fleetwake.natsNodes" (list . "nats://" 4222) | quote }}}
  - {name: NATS_USER, value: fleetwake}
  - {name: NATS_PASSWORD, valueFrom: {secretKeyRef: {name: {{ include "fleetwake.natsSecret" . | quote }}, key: password}}}
  {{- with .Values.nats.tlsSecret }}{{ $_ := set $files "ca" (list . "ca.crt") }}{{ end }}
  {{- else }}
  - {name: NATS_URL, value: {{ required "externalNats.url is needed when nats.enabled is false" $own.url | quote }}}
  {{- with $own.domain }}
  - {name: NATS_DOMAIN, value: {{ quote . }}}
  {{- end }}
  {{- if and (ne $own.auth "none") (not $own.authSecret) }}{{ fail "externalNats.auth needs externalNats.authSecret" }}{{ end }}
  {{- if and (eq $own.auth "none") $own.authSecret }}{{ fail "externalNats.authSecret needs externalNats.auth" }}{{ end }}
  {{- range get (dict "token" (list "token") "password" (list "user" "password")) $own.auth | default list }}
  - {name: NATS_{{ upper . }}, valueFrom: {secretKeyRef: {name: {{ $own.authSecret | quote }}, key: {{ . }}}}}
  {{- end }}
  {{- if has $own.auth (list "creds" "nkey") }}{{ $_ := set $files $own.auth (list $own.authSecret $own.auth) }}{{ end }}
  {{- with $own.caSecret }}{{ $_ := set $files "ca" (list . "ca.crt") }}{{ end }}
  {{- with $own.clientCertSecret }}{{ $_ := set (set $files "cert" (list . "tls.crt")) "key" (list . "tls.key") }}{{ end }}
  {{- end }}
  {{- range $file, $_ := $files }}
  - {name: NATS_{{ upper $file }}, value: /etc/fleetwake/nats-{{ $file }}/{{ $file }}}
  {{- end }}
mounts:
  {{- range $file, $_ := $files }}
  - {name: nats-{{ $file }}, mountPath: /etc/fleetwake/nats-{{ $file }}, readOnly: true}
  {{- else }} []
  {{- end }}
volumes:
  {{- range $file, $source := $files }}
  - {name: nats-{{ $file }}, secret: {secretName: {{ first $source | quote }}, items: [{key: {{ last $source }}, path: {{ $file }}}]}}
  {{- else }} []
  {{- end }}
{{- end }}
