{{- $scheme := include "cfleet.scheme" . }}
{{- $name := include "cfleet.name" . }}
{{- $faces := list
    (dict "component" "coordinator" "name" $name "command" "serve" "port" 7400 "values" .Values.coordinator) }}
{{- if .Values.mcp.enabled }}
{{- $faces = append $faces
    (dict "component" "mcp" "name" (print $name "-mcp") "command" "mcp" "port" 7410 "values" .Values.mcp) }}
{{- end }}
{{- range $face := $faces }}
{{- $labels := include "cfleet.labels" (list $ .component) }}
{{- with $ }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $face.name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $face.values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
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
      nodeSelector: {{ toJson $face.values.nodeSelector }}
      tolerations: {{ toJson $face.values.tolerations }}
      {{- if gt (int $face.values.replicas) 1 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: cfleetd
          {{- include "cfleet.image" . | nindent 10 }}
          command: [cfleetd, {{ $face.command }}]
          ports:
            - {name: api, containerPort: {{ $face.port }}}
          env:
            - name: CFLEETD_COPY__NODE_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- $secrets := dict
                "DATABASE__URL" "database-url"
                "SECRET_KEY" "secret-key"
                "DISCOVERY__JOIN_TOKEN" "join-token"
                "OWNER__PASSWORD" "owner-password"
                "COPY__CLIENT_SECRET" "client-secret" }}
            {{- range $variable, $key := $secrets }}
            - name: CFLEETD_{{ $variable }}
              valueFrom:
                secretKeyRef:
                  name: {{ $.Values.secretName | quote }}
                  key: {{ $key }}
                  optional: {{ eq $key "client-secret" }}
            {{- end }}
            {{- $defaults := dict
                "listen" "0.0.0.0:7400"
                "mcp.listen" "0.0.0.0:7410"
                "advertise_url" (printf "%s://%s.%s.svc:7400" $scheme (include "cfleet.name" .) .Release.Namespace)
                "owner.email" .Values.coordinator.ownerEmail
                "tls.self_signed" .Values.coordinator.selfSignedTls
                "discovery.enabled" true
                "copy.enabled" true }}
            {{- range $key, $value := .Values.coordinator.settings }}{{ $_ := set $defaults $key $value }}{{ end }}
            {{- include "cfleet.settings" (list "CFLEETD_" $defaults) | trim | nindent 12 }}
          # cfleetd listens only once the database is migrated, and it waits up to 10 minutes for that.
          startupProbe:
            httpGet: {path: /alive, port: api, scheme: {{ upper $scheme }}}
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /alive, port: api, scheme: {{ upper $scheme }}}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health, port: api, scheme: {{ upper $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 3
          resources: {{ toJson $face.values.resources }}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts: [{name: uploads, mountPath: /tmp}]
      # cfleetd keeps large uploads in /tmp, so that they do not fill its memory.
      volumes: [{name: uploads, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $face.name }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{ toJson $face.values.service.annotations }}
spec:
  type: {{ $face.values.service.type }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: api, port: {{ $face.port }}, targetPort: api}
{{- if gt (int $face.values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $face.name }}
  labels: {{- $labels | nindent 4 }}
spec:
  minAvailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
