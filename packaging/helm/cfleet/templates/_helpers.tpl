{{- define "cfleet.name" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* This template takes a list of two items: the root context and the component's name. */}}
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

{{/* This template turns settings into variables. It takes a list of the variables' prefix and a map of settings. */}}
{{- define "cfleet.settings" -}}
{{- range $key, $value := last . }}
- name: {{ first $ }}{{ $key | replace "." "__" | upper }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- end }}
