apiVersion: v1
kind: Service
metadata:
  {{- include "tidemill.metadata" . | nindent 2 }}
spec:
  # Each pod gets a name of its own, since a cluster's hosts show different tasks.
  clusterIP: None
  # A job that waits out an outage is not ready, and that is when its dashboard is wanted.
  publishNotReadyAddresses: true
  selector:
    {{- include "tidemill.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.listen.port }}
      targetPort: http
