{{- $name := include "sinter.name" . }}
{{- $this := dict "root" . "role" "worker" }}
{{- $slots := quote .Values.worker.slots }}
{{- with .Values.autoscaling }}
{{- if eq .kind "hpa" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "sinter.metadata" $this | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-worker}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  behavior:
    scaleDown: {stabilizationWindowSeconds: {{ .scaleDownAfterSeconds }}}
  metrics:
    - type: External
      external:
        metric:
          name: sinter_backlog_tasks
          {{- with .hpa.matchLabels }}
          selector:
            matchLabels:
              {{- toYaml . | nindent 14 }}
          {{- end }}
        target: {type: AverageValue, averageValue: {{ $slots }}}
{{- else if eq .kind "keda" }}
{{- $query := printf `max(sinter_backlog_tasks{namespace="%s",pod=~"%s-coordinator-[0-9]+"})` $.Release.Namespace $name }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "sinter.metadata" $this | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-worker}
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  cooldownPeriod: {{ .scaleDownAfterSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: {{ .scaleDownAfterSeconds }}}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote .keda.prometheus }}
        query: {{ default $query .keda.query | quote }}
        threshold: {{ $slots }}
        # A query that finds nothing is an error, and not an empty backlog.
        ignoreNullValues: "false"
{{- end }}
{{- end }}
