{{- $name := include "sinter.name" . }}
{{- $this := dict "root" . "role" "coordinator" }}
{{- $etcd := .Values.etcd }}
{{- $plain := dict "SINTER_LISTEN" "0.0.0.0:7450" "SINTER_WORK_DIR" (default "/var/lib/sinter/work" .Values.coordinator.workDir) }}
{{- $secret := dict }}
{{- $file := dict }}
{{- if .Values.allowUnauthenticated }}
{{- $_ := set $plain "SINTER_ALLOW_UNAUTHENTICATED" "true" }}
{{- end }}
{{- with .Values.tokens.secret }}
{{- $_ := set $secret "SINTER_WORKER_TOKEN" (list . "worker" false) }}
{{- $_ := set $secret "SINTER_OPERATOR_TOKEN" (list . "operator" false) }}
{{- $_ := set $secret "SINTER_VIEWER_TOKEN" (list . "viewer" true) }}
{{- end }}
{{- with .Values.tls.secret }}
{{- $_ := set $file "SINTER_TLS_CERT" (list . "tls.crt") }}
{{- $_ := set $file "SINTER_TLS_KEY" (list . "tls.key") }}
{{- end }}
{{- if .Values.tls.https }}
{{- $_ := set $plain "SINTER_HTTPS" "true" }}
{{- $_ := set $file "SINTER_TLS_CA" (list .Values.tls.secret "ca.crt") }}
{{- end }}
{{- with .Values.tls.clientSecret }}
{{- $_ := set $file "SINTER_TLS_CLIENT_CA" (list . "ca.crt") }}
{{- end }}
{{- with $etcd.endpoints }}
{{- $_ := set $plain "SINTER_ETCD" (join "," .) }}
{{- $_ := set $plain "SINTER_ETCD_PREFIX" (default (printf "/sinter/%s/%s" $.Release.Namespace $name) $etcd.prefix) }}
{{- end }}
{{- with $etcd.userSecret }}
{{- $_ := set $secret "SINTER_ETCD_USER" (list . "username" false) }}
{{- $_ := set $secret "SINTER_ETCD_PASSWORD" (list . "password" false) }}
{{- end }}
{{- with $etcd.caSecret }}
{{- $_ := set $file "SINTER_ETCD_CA" (list . "ca.crt") }}
{{- end }}
{{- with $etcd.clientSecret }}
{{- $_ := set $file "SINTER_ETCD_CERT" (list . "tls.crt") }}
{{- $_ := set $file "SINTER_ETCD_KEY" (list . "tls.key") }}
{{- end }}
{{- include "sinter.configMap" $this }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "sinter.metadata" $this | nindent 2 }}
spec:
  # It only gives each pod a name. Clients try them all to find the leader.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "sinter.selector" $this | nindent 4 }}
  ports:
    - {name: grpc, port: 7450, targetPort: grpc}
    - {name: http, port: 7451, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "sinter.metadata" $this | nindent 2 }}
spec:
  serviceName: {{ $name }}-coordinator
  replicas: {{ .Values.coordinator.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "sinter.selector" $this | nindent 6 }}
  template:
    {{- include "sinter.pod" (dict "root" . "role" "coordinator" "graceSeconds" 30 "plain" $plain "secret" $secret "file" $file) | nindent 4 }}
  {{- if not $etcd.endpoints }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.coordinator.volume.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.coordinator.volume.size }}}
  {{- end }}
{{- /* A budget for one coordinator could only block every drain, or allow every one. */}}
{{- if gt (int .Values.coordinator.replicas) 1 }}
---
{{ include "sinter.budget" (dict "root" . "role" "coordinator" "maxUnavailable" 1) }}
{{- end }}
