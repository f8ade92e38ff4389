{{- $this := dict "root" . "role" "worker" }}
{{- $worker := .Values.worker }}
{{- $plain := dict "SINTER_COORDINATOR" (include "sinter.coordinators" .) "SINTER_MEMORY_LIMIT" $worker.memoryLimit }}
{{- $_ := set $plain "SINTER_THREADS" (toString $worker.threads) }}
{{- $_ := set $plain "SINTER_SLOTS" (toString $worker.slots) }}
{{- $_ := set $plain "SINTER_GRACE" (printf "%ds" (int $worker.graceSeconds)) }}
{{- $secret := dict }}
{{- $file := dict }}
{{- with .Values.tokens.secret }}
{{- $_ := set $secret "SINTER_TOKEN" (list . "worker" false) }}
{{- end }}
{{- with .Values.tls.secret }}
{{- $_ := set $file "SINTER_TLS_CA" (list . "ca.crt") }}
{{- end }}
{{- with .Values.tls.clientSecret }}
{{- $_ := set $file "SINTER_TLS_CERT" (list . "tls.crt") }}
{{- $_ := set $file "SINTER_TLS_KEY" (list . "tls.key") }}
{{- end }}
{{- include "sinter.configMap" $this }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sinter.metadata" $this | nindent 2 }}
spec:
  {{- if eq .Values.autoscaling.kind "none" }}
  replicas: {{ $worker.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "sinter.selector" $this | nindent 6 }}
  template:
    {{- include "sinter.pod" (dict "root" . "role" "worker" "graceSeconds" (add $worker.graceSeconds 10) "plain" $plain "secret" $secret "file" $file) | nindent 4 }}
---
{{ include "sinter.budget" (dict "root" . "role" "worker" "maxUnavailable" $worker.maxUnavailable) }}
