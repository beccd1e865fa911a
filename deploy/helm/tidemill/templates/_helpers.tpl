{{- define "tidemill.selector" -}}
app.kubernetes.io/name: tidemill
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tidemill.labels" -}}
{{ include "tidemill.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* The metadata of an object. Every object has the release's name. */}}
{{- define "tidemill.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tidemill.labels" . | nindent 2 }}
{{- end }}

{{/* Turns a size such as 512Mi or 2Gi into a number of MiB. */}}
{{- define "tidemill.mebibytes" -}}
{{ mul (regexFind "^[0-9]+" . | atoi) (ternary 1024 1 (hasSuffix "Gi" .)) }}
{{- end }}

{{/* `--memory` in MiB, by the rule in docs/guides/production.md. */}}
{{- define "tidemill.budget" -}}
{{- $program := 300 }}
{{- $outside := add $program (include "tidemill.mebibytes" .Values.memory.reserve) }}
{{- sub (include "tidemill.mebibytes" .Values.memory.limit) $outside }}
{{- end }}

{{/* The contents of the ConfigMap. JSON strings keep every byte of a file. */}}
{{- define "tidemill.files" -}}
data:
  pipeline.toml: {{ toJson .Values.pipeline }}
  {{- range $name, $text := .Values.files }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
{{- with .Values.binaryFiles }}
binaryData:
  {{- range $name, $encoded := . }}
  {{ quote $name }}: {{ regexReplaceAll "\\s" $encoded "" | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "tidemill.claimSpec" -}}
accessModes: [ReadWriteOnce]
{{- with .Values.persistence.storageClass }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests:
    storage: {{ .Values.persistence.size }}
{{- end }}

{{/* The arguments of `tidemill`. */}}
{{- define "tidemill.args" -}}
- run
{{- if eq .Values.mode "cluster" }}
- --cluster
{{- end }}
{{- if .Values.standby }}
- --standby
{{- end }}
- --workers={{ .Values.workers }}
- --memory={{ include "tidemill.budget" . }}MiB
- --log-format={{ .Values.logFormat }}
- --listen={{ .Values.listen.address }}:{{ .Values.listen.port }}
{{- $namespace := printf ".%s" .Release.Namespace }}
{{- range list "" $namespace (printf "%s.svc" $namespace) (printf "%s.svc.%s" $namespace .Values.listen.clusterDomain) }}
- --allow-host={{ $.Release.Name }}{{ . }}
- --allow-host=$(POD_NAME).{{ $.Release.Name }}{{ . }}
{{- end }}
{{- range .Values.listen.allowHosts }}
- {{ printf "--allow-host=%s" . | quote }}
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
