{{- if .Values.prometheusRule.enabled }}
{{- /* The Prometheus Operator names a job after its Service. Each release alerts on its own pods only. */}}
{{- $own := printf "job=%q, namespace=%q" .Release.Name .Release.Namespace -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tidemill.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "alerts.yaml" | replace `job=~"tidemill.*"` $own | fromYaml | toYaml | nindent 2 }}
{{- end }}
