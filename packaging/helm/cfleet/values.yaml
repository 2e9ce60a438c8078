# Build this image with `make image`, and push it to a registry of yours.
image:
  repository: cfleet
  tag: "" # An empty tag means the chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# This names a Secret that you create. It needs the keys database-url, secret-key, join-token and owner-password.
# Copy trading also needs the key client-secret.
secretName: cfleet

coordinator:
  replicas: 2
  ownerEmail: owner@localhost
  # The replicas serve with a self-signed certificate. Turn this off behind an ingress or a mesh that does TLS.
  selfSignedTls: true
  # Give any further settings here by their keys, such as `copy.client_id: "…"`.
  settings:
    copy.max_profiles_per_node: 0
  service:
    type: ClusterIP
    annotations: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []

# The MCP server offers the Model Context Protocol at /mcp on port 7410. It uses the coordinator's settings.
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

# This runs an agent on each selected machine, which must have Docker Engine. The agent's pod can do whatever root can
# do on that machine.
agent:
  enabled: false
  # With selfSignedTls, set this to the certificate's fingerprint, which the coordinators log at start-up.
  mainFingerprint: ""
  settings: {}
  dockerSocket: /var/run/docker.sock
  dataRoot: /var/lib/cfleet-agent
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  nodeSelector:
    cfleet/docker-host: "true"
  tolerations: []
