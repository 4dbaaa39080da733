replicas: 2
existingSecret: grafana-admin
adminPassword: HUSH
auth: {enabled: true, rootPassword: HUSH}
smtp:
  password:
    value: HUSH
credentials:
  cloud: HUSH
datasources:
  - url: postgres://grafana:HUSH@db.test/grafana
    secureJsonData: {httpHeaderValue1: HUSH}
env:
  - name: GF_SECURITY_SECRET_KEY
    value: HUSH
extraArgs: [--client-secret, HUSH]
extraObjects:
  - {apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {x: HUSH}}
