image:
  repository: localhost/covtrace
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret with the key "token". Without one the chart makes its own, and keeps it over upgrades.
existingSecret: ""

port: 9464

# The folder of each node that holds its recordings. Uninstalling leaves it.
dataPath: /var/lib/covtrace

limits:
  disk: 1Gi
  memory: 768Mi # for the recordings; keep it a quarter below resources.limits.memory
  probes: 500000 # in each recording
  recordings: 16 # live on one node
  planTimeout: 15s # the longest that a build's first container waits for its probes
  retention: "" # such as 90d: deletes recordings that have not been live for so long

profiles:
  interval: 60s
  pushUrl: "" # such as http://pyroscope.monitoring:4040
  headersSecret: "" # a Secret whose key "headers" has lines such as "Authorization: Basic ..."

# A target waits while the agent arms it and retires its probes, so the CPU limit is generous.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    cpu: "2"
    memory: 1Gi

nodeSelector:
  kubernetes.io/os: linux
  kubernetes.io/arch: amd64
tolerations:
  - operator: Exists
priorityClassName: ""
