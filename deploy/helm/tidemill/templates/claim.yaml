{{- if and (eq .Values.mode "job") .Values.persistence.enabled (not .Values.persistence.existingClaim) }}
# A job has one claim, and not one for each pod. If someone scales it up by hand, the second pod finds the job's
# folder locked, or cannot attach the volume at all.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "tidemill.metadata" . | nindent 2 }}
  annotations:
    # The volume may hold the only checkpoints, so `helm uninstall` leaves it.
    helm.sh/resource-policy: keep
spec:
  {{- include "tidemill.claimSpec" . | nindent 2 }}
{{- end }}
