# docs/guides/kubernetes.md shows these values in use.

# "job" runs the pipeline in one pod. "cluster" shares it among `replicas` pods, with `run --cluster`.
mode: job
# The number of pods. A job has at most one, and 0 stops a job or a cluster.
replicas: 1
# In a cluster, a second pod keeps a copy of each task's state, for quick failover.
standby: false
# The pods run without the job, for commands that need it stopped, such as `tidemill state import`.
paused: false

image:
  # Required. Tidemill has no published image, so build one from deploy/Dockerfile.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required. The text of the pipeline file: --set-file pipeline=pipeline.toml
pipeline: ""
# Text files to put beside it, by name: --set-file 'files.totals\.sql=totals.sql'
files: {}
# Small modules to put beside it, by name and in Base64. Name a large module by its URL and `sha256`.
binaryFiles: {}
# Whether a change to any of those files restarts the pods. If not, apply the change with `tidemill swap`.
restartOnChange: true

# Variables for the pipeline file and the object store, in the form that a container takes them.
env: []
envFrom: []

# Threads that run operators, in each pod. It is also the default request for CPUs.
workers: 2
memory:
  # Each pod's request and limit. `--memory` is this, less `reserve`, less 300Mi for the program.
  limit: 1Gi
  # For what is outside `--memory`: each operator's instance on each worker, and the connectors' buffers.
  reserve: 128Mi
# Requests and limits for anything but memory.
resources: {}

logFormat: json
# More arguments for `tidemill run`, such as ["--from-savepoint", "s3://bucket/monday"].
extraArgs: []

listen:
  # Use "[::]" where pods have IPv6 addresses.
  address: 0.0.0.0
  port: 8080
  # The Secret that holds the token for the dashboard and the metrics: 16 characters or more. It is required.
  tokenSecret: ""
  tokenKey: token
  # Host names to accept besides those of the Service and its pods, such as that of an Ingress.
  allowHosts: []
  clusterDomain: cluster.local

# The volume for state, local checkpoints, dead letters and compiled modules.
persistence:
  # Without it, checkpoints must be in an object store, and each new pod downloads the last one.
  enabled: true
  size: 10Gi
  # The default is the Kubernetes cluster's default class.
  storageClass: ""
  # For a job: a claim to use in place of a new one.
  existingClaim: ""

# How long a pod may take to answer /healthz. A cluster's host answers only once it has loaded its modules and any savepoint.
startupSeconds: 3600
# How long a pod may take to checkpoint and stop. Being killed instead loses nothing.
terminationGracePeriodSeconds: 60

# These two need the Prometheus Operator. Their labels must match what your Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  # Installs alerts.yaml for this release's pods.
  enabled: false
  labels: {}

# An existing service account, such as one with a role for the object store.
serviceAccountName: ""
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Otherwise each start would open the job's private files to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]

# For input and output files, and certificates.
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
# By default, a cluster's pods prefer different nodes.
affinity: {}
