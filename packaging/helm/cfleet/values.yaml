# Built by `make image`, and pushed to a registry of yours.
image:
  repository: cfleet
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret that you make, with the keys database-url, secret-key, join-token and owner-password, and for copy
# trading client-secret.
secretName: cfleet

coordinator:
  replicas: 2
  ownerEmail: owner@localhost
  # Serves with the replicas' self-made certificate. Turn it off behind an ingress or a mesh that does TLS.
  selfSignedTls: true
  # Further settings by their keys, such as `copy.client_id: "…"`.
  settings:
    copy.max_profiles_per_node: 0
  service:
    type: ClusterIP
    annotations: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []

# The Model Context Protocol, at /mcp on port 7410. It takes the coordinator's settings.
mcp:
  enabled: false
  replicas: 1
  service:
    type: ClusterIP
    annotations: {}
  resources:
    requests: {cpu: 20m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []

# An agent on each selected host, which must run Docker Engine itself. Its pod can do whatever root can there.
agent:
  enabled: false
  # What the coordinators log at start-up, with selfSignedTls.
  mainFingerprint: ""
  settings: {}
  dockerSocket: /var/run/docker.sock
  dataRoot: /var/lib/cfleet-agent
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  nodeSelector:
    cfleet/docker-host: "true"
  tolerations: []
