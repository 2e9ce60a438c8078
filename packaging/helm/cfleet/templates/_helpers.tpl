{{- define "cfleet.name" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* Takes a list: the root, and the component. */}}
{{- define "cfleet.labels" -}}
app.kubernetes.io/name: cfleet
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "cfleet.image" -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "cfleet.scheme" -}}
{{ ternary "https" "http" .Values.coordinator.selfSignedTls }}
{{- end }}

{{/* Takes a list: the variables' prefix, and settings by their keys. */}}
{{- define "cfleet.settings" -}}
{{- range $key, $value := last . }}
- name: {{ first $ }}{{ $key | replace "." "__" | upper }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- end }}
