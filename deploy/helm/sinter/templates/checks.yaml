{{/* Renders nothing. It refuses the values that are wrong together; values.schema.json has the rest. */}}
{{- $name := include "sinter.name" . }}
{{- /* A StatefulSet's name has at most 52 characters, to leave room for its revision's hash. */}}
{{- if or (gt (len $name) 40) (not (regexMatch "^[a-z][-a-z0-9]*$" $name)) }}
{{- fail (printf "the release's name gives %s, which must start with a letter, have no dot, and have at most 40 characters" $name) }}
{{- end }}

{{- with .Values }}
{{- if not .image.repository }}
{{- fail "set image.repository to where you pushed the image of deploy/Dockerfile" }}
{{- end }}
{{- if not (regexMatch `(?m)^\s*(\[\s*allow\s*\]|allow\s*[.=])` .coordinator.config) }}
{{- fail "coordinator.config needs an [allow] section, or the coordinator refuses every table" }}
{{- end }}

{{- $authenticates := or .tokens.secret .tls.clientSecret }}
{{- if not (or $authenticates .allowUnauthenticated) }}
{{- fail "set tokens.secret or tls.clientSecret, or else allowUnauthenticated" }}
{{- end }}
{{- if and $authenticates .allowUnauthenticated }}
{{- fail "allowUnauthenticated cannot go with tokens.secret or tls.clientSecret" }}
{{- end }}
{{- if and .tls.clientSecret (not .tls.secret) }}
{{- fail "tls.clientSecret needs tls.secret" }}
{{- end }}
{{- if and .tls.https (not .tls.secret) }}
{{- fail "tls.https needs tls.secret" }}
{{- end }}

{{- $workDir := .coordinator.workDir }}
{{- if .etcd.endpoints }}
{{- $shared := regexMatch "^(s3[an]?|gs|abfss?|wasbs?|az)://." $workDir }}
{{- range .volumeMounts }}
{{- $shared = or $shared (hasPrefix (printf "%s/" (clean .mountPath)) (printf "%s/" (clean $workDir))) }}
{{- end }}
{{- if not $shared }}
{{- fail "with etcd, coordinator.workDir must be a folder that all coordinators share: a URL such as s3://bucket/sinter, or a path under one of volumeMounts" }}
{{- end }}
{{- else if gt (int .coordinator.replicas) 1 }}
{{- fail "several coordinators need etcd.endpoints; set them, or set coordinator.replicas to 1" }}
{{- else if $workDir }}
{{- fail "coordinator.workDir needs etcd.endpoints; a lone coordinator works on its own volume" }}
{{- else if or .etcd.prefix .etcd.userSecret .etcd.caSecret .etcd.clientSecret }}
{{- fail "the other etcd values need etcd.endpoints" }}
{{- end }}
{{- if and (or .etcd.caSecret .etcd.clientSecret) (contains "http://" (join "," .etcd.endpoints)) }}
{{- fail "etcd.caSecret and etcd.clientSecret need https:// endpoints" }}
{{- end }}

{{- with .autoscaling }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
{{- if and (eq .kind "hpa") (eq (int .minReplicas) 0) }}
{{- fail "autoscaling.minReplicas can be 0 only with keda" }}
{{- end }}
{{- if and (eq .kind "keda") (not .keda.prometheus) }}
{{- fail "set autoscaling.keda.prometheus to the Prometheus that scrapes the coordinators" }}
{{- end }}
{{- end }}
{{- end }}
