{{- if .Values.agent.enabled }}
{{- $labels := include "cfleet.labels" (list . "agent") }}
{{- $settings := dict
    "listen" "0.0.0.0:7401"
    "advertise_url" "https://$(POD_IP):7401"
    "main_url" (printf "%s://%s:7400" (include "cfleet.scheme" .) (include "cfleet.name" .))
    "tls.self_signed" true
    "data_root" .Values.agent.dataRoot }}
{{- if .Values.coordinator.selfSignedTls }}
{{- $_ := set $settings "tls.main_fingerprint"
    (required "agent.mainFingerprint: set it to what the coordinators log at start-up" .Values.agent.mainFingerprint) }}
{{- end }}
{{- range $key, $value := .Values.agent.settings }}{{ $_ := set $settings $key $value }}{{ end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "cfleet.name" . }}-agent
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.agent.nodeSelector }}
      tolerations: {{ toJson .Values.agent.tolerations }}
      containers:
        - name: agent
          {{- include "cfleet.image" . | nindent 10 }}
          command: [cfleet-agent, serve]
          ports:
            - {name: api, containerPort: 7401}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: CFLEET_AGENT_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: CFLEET_AGENT_JWT_SECRET
              valueFrom:
                secretKeyRef: {name: {{ .Values.secretName | quote }}, key: join-token}
            {{- include "cfleet.settings" (list "CFLEET_AGENT_" $settings) | trim | nindent 12 }}
          livenessProbe:
            httpGet: {path: /health, port: api, scheme: HTTPS}
            timeoutSeconds: 5
          resources: {{ toJson .Values.agent.resources }}
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: docker, mountPath: /var/run/docker.sock}
            # Docker mounts work folders by the machine's paths, so the path must be the same inside and outside.
            - {name: data, mountPath: {{ .Values.agent.dataRoot | quote }}}
      volumes:
        - name: docker
          hostPath: {path: {{ .Values.agent.dockerSocket | quote }}, type: Socket}
        - name: data
          hostPath: {path: {{ .Values.agent.dataRoot | quote }}, type: DirectoryOrCreate}
{{- end }}
