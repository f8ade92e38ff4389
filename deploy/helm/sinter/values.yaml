# Required: image.repository, coordinator.config, and tokens.secret or another way to authenticate.
# Every Secret named here must exist in the release's namespace. The chart makes none.

image:
  # Where you pushed the image of deploy/Dockerfile.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

tokens:
  # A Secret with the keys worker and operator, and optionally viewer.
  secret: ""
# Lets anyone who reaches a coordinator use it.
allowUnauthenticated: false

tls:
  # A Secret with tls.crt and tls.key, valid for *.NAME-coordinator.NAMESPACE.svc, and ca.crt.
  secret: ""
  # For mutual TLS: a Secret with the workers' tls.crt and tls.key, and the ca.crt that signed them.
  clientSecret: ""
  # Serves the coordinators' dashboard, API, metrics and probes with the certificate of secret too.
  https: false

etcd:
  # Such as [https://etcd-0.etcd:2379, ...]. With none, one coordinator keeps its state on a volume.
  endpoints: []
  # The default is /sinter/NAMESPACE/NAME.
  prefix: ""
  # A Secret with username and password.
  userSecret: ""
  # A Secret with ca.crt. The default is the image's roots.
  caSecret: ""
  # A Secret with tls.crt and tls.key.
  clientSecret: ""

# These go to coordinators and workers alike, as Kubernetes spells them: the storage credentials,
# and the volumes of local tables.
env: []
envFrom: []
volumes: []
volumeMounts: []
serviceAccountName: ""
logFormat: json

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

coordinator:
  # More than one needs etcd.
  replicas: 1
  # The text of sinter.toml, with an [allow] section. It goes in a ConfigMap, so pass secrets
  # through env or envFrom.
  config: ""
  # With etcd: an object store's URL, or a path under one of volumeMounts that all pods share.
  workDir: ""
  # Without etcd: the volume for the state and the work folder.
  volume:
    size: 5Gi
    storageClass: ""
  # Replaces image.tag, to upgrade the workers first.
  imageTag: ""
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  # Any flag can be given as its variable, such as SINTER_LEASE_TTL.
  env: []
  envFrom: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

worker:
  # Ignored with autoscaling.
  replicas: 2
  threads: 2
  # Tasks at once, and so the backlog that autoscaling aims at for each worker.
  slots: 2
  # For all slots together. The rest spills to an emptyDir. Keep it below resources.limits.memory.
  memoryLimit: 2GiB
  # How long a stopped worker may finish its tasks. Kubernetes waits 10 s longer.
  graceSeconds: 60
  # The text of the workers' sinter.toml, of which they read only [storage].
  config: ""
  # The disruption budget: a count or a percentage.
  maxUnavailable: 25%
  resources:
    requests: {cpu: "2", memory: 3Gi}
    limits: {memory: 3Gi}
  env: []
  envFrom: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

autoscaling:
  # none, hpa or keda.
  kind: none
  # Only keda can go down to 0.
  minReplicas: 1
  maxReplicas: 20
  # The backlog reads 0 while there is no leader, so keep this well above a failover's length.
  scaleDownAfterSeconds: 300
  hpa:
    # The labels that pick this release's sinter_backlog_tasks from the external metrics API.
    matchLabels: {}
  keda:
    # Such as http://prometheus.monitoring:9090.
    prometheus: ""
    # The default takes the largest sinter_backlog_tasks by the labels namespace and pod.
    query: ""
