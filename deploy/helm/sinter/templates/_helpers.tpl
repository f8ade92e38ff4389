{{- define "sinter.name" -}}
{{ .Release.Name }}{{ if not (contains "sinter" .Release.Name) }}-sinter{{ end }}
{{- end }}

{{/* Each pod by name, because a Service would also send calls to a standby, which is ready too. */}}
{{- define "sinter.coordinators" -}}
{{- $name := printf "%s-coordinator" (include "sinter.name" .) }}
{{- $scheme := ternary "http" "https" (empty .Values.tls.secret) }}
{{- range $n := until (int .Values.coordinator.replicas) }}
{{- if $n }},{{ end }}{{ $scheme }}://{{ $name }}-{{ $n }}.{{ $name }}.{{ $.Release.Namespace }}.svc:7450
{{- end }}
{{- end }}

{{/* The templates below take a dict of root, the chart's context, and role. */}}

{{- define "sinter.selector" -}}
app.kubernetes.io/name: sinter
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .role }}
{{- end }}

{{- define "sinter.metadata" -}}
name: {{ include "sinter.name" .root }}-{{ .role }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "sinter.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  helm.sh/chart: {{ .root.Chart.Name }}-{{ .root.Chart.Version }}
{{- end }}

{{- define "sinter.configMap" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sinter.metadata" . | nindent 2 }}
data:
  sinter.toml: {{ (get .root.Values .role).config | toJson }}
{{- end }}

{{- define "sinter.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "sinter.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .maxUnavailable }}
  # While etcd or the leader is down no pod is ready, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "sinter.selector" . | nindent 6 }}
{{- end }}

{{/*
A pod template. Its dict also has graceSeconds, and three maps by variable:
  plain   its value
  secret  [Secret, key, whether the key is optional]
  file    [Secret, key]: only that key is mounted, and the variable names the file
*/}}
{{- define "sinter.pod" -}}
{{- $values := .root.Values }}
{{- $own := get $values .role }}
{{- $plain := merge (dict "SINTER_CONFIG" "/etc/sinter/config/sinter.toml" "SINTER_HTTP" "0.0.0.0:7451" "SINTER_LOG_FORMAT" $values.logFormat) .plain }}
{{- range $variable, $_ := .file }}
{{- $_ := set $plain $variable (printf "/etc/sinter/secrets/%s" $variable) }}
{{- end }}
{{- $https := hasKey $plain "SINTER_HTTPS" }}
{{- $env := concat $values.env $own.env }}
{{- range $env }}
{{- if or (hasKey $plain .name) (hasKey $.secret .name) }}
{{- fail (printf "env must not hold %s, which the chart sets from its other values" .name) }}
{{- end }}
{{- end -}}
metadata:
  labels:
    {{- merge (include "sinter.selector" . | fromYaml) $own.podLabels | toYaml | nindent 4 }}
  annotations:
    {{- $annotations := dict "checksum/config" (sha256sum $own.config) "prometheus.io/scrape" "true" "prometheus.io/port" "7451" }}
    {{- if $https }}
    {{- $_ := set $annotations "prometheus.io/scheme" "https" }}
    {{- end }}
    {{- mergeOverwrite $annotations $own.podAnnotations | toYaml | nindent 4 }}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ .graceSeconds }}
  securityContext:
    {{- toYaml $values.podSecurityContext | nindent 4 }}
  {{- $optional := merge (dict "serviceAccountName" $values.serviceAccountName "imagePullSecrets" $values.image.pullSecrets) (pick $own "affinity" "nodeSelector" "tolerations") }}
  {{- range $key, $value := $optional }}
  {{- if $value }}
  {{- dict $key $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "sinter.selector" . | nindent 10 }}
  containers:
    - name: {{ .role }}
      image: "{{ $values.image.repository }}:{{ coalesce $own.imageTag $values.image.tag .root.Chart.AppVersion }}"
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args: [{{ .role }}]
      ports:
        - {name: http, containerPort: 7451}
        {{- if eq .role "coordinator" }}
        - {name: grpc, containerPort: 7450}
        {{- end }}
      env:
        {{- range $variable, $value := $plain }}
        - {name: {{ $variable }}, value: {{ quote $value }}}
        {{- end }}
        {{- if $https }}
        {{- /* A standby checks the leader's certificate, which has the pod's name and not its IP address. */}}
        - name: SINTER_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        - name: SINTER_ADVERTISE_HTTP
          value: $(SINTER_NAME).{{ include "sinter.name" .root }}-coordinator.{{ .root.Release.Namespace }}.svc
        {{- else if eq .role "coordinator" }}
        - name: SINTER_ADVERTISE_HTTP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        {{- end }}
        {{- range $variable, $from := .secret }}
        - name: {{ $variable }}
          valueFrom:
            secretKeyRef: {name: {{ index $from 0 | quote }}, key: {{ index $from 1 }}, optional: {{ index $from 2 }}}
        {{- end }}
        {{- with $env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with concat $values.envFrom $own.envFrom }}
      envFrom:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      livenessProbe:
        httpGet: {path: /healthz, port: http{{ if $https }}, scheme: HTTPS{{ end }}}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: http{{ if $https }}, scheme: HTTPS{{ end }}}
        periodSeconds: 5
        timeoutSeconds: 5
      resources:
        {{- toYaml $own.resources | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/sinter/config, readOnly: true}
        {{- if .file }}
        - {name: secrets, mountPath: /etc/sinter/secrets, readOnly: true}
        {{- end }}
        {{- if and (eq .role "coordinator") (not $values.etcd.endpoints) }}
        - {name: state, mountPath: /var/lib/sinter}
        {{- end }}
        - {name: spill, mountPath: /tmp}
        {{- with $values.volumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: config
      configMap: {name: {{ include "sinter.name" .root }}-{{ .role }}}
    {{- with .file }}
    - name: secrets
      projected:
        sources:
          {{- range $variable, $from := . }}
          - secret:
              name: {{ index $from 0 | quote }}
              items: [{key: {{ index $from 1 }}, path: {{ $variable }}}]
          {{- end }}
    {{- end }}
    - name: spill
      emptyDir: {}
    {{- with $values.volumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
