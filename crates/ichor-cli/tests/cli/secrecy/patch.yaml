# The tests put a secret of its own in place of each marker.
machine:
  env:
    https_proxy: http://bot:HUSH@proxy.test:3128
    ALL_PROXY: bot:HUSH@proxy.test:1080
    DB_PWD: HUSH
    B2_KEY: HUSH
    PGPASSWORD: HUSH
    SECRET_KEY_BASE: HUSH
    DATABASE_URL: postgres://app:HUSH@db.test/app
    REDIS: redis://:HUSH@cache.test:6379
    MYSQL: root:HUSH@tcp(db.test:3306)/app
    SQL_SERVER: Server=db.test;User Id=sa;Password=HUSH;
    ALERTS: https://hooks.slack.com/services/T0/B0/HUSH
    GH: ghp_HUSH
    GL: glpat-HUSH
    VAULT: hvs.HUSH
    TZ: Europe/Oslo
  nodeAnnotations:
    example.test/api-token: HUSH
  kubelet:
    credentialProviderConfig:
      apiVersion: kubelet.config.k8s.io/v1
      kind: CredentialProviderConfig
      providers:
        - name: ecr
          apiVersion: credentialprovider.kubelet.k8s.io/v1
          matchImages: ["*.registry.test"]
          defaultCacheDuration: 1h
          env: [{name: AWS_SECRET_ACCESS_KEY, value: HUSH}]
  registries:
    mirrors:
      docker.io: {endpoints: ["https://bot:HUSH@mirror.test"]}
    config:
      registry.test:
        auth:
          username: bot
          password: HUSH
      other.test:
        auth: {identityToken: HUSH}
  files:
    - {op: create, permissions: 0o644, path: /var/a/docker.json, content: '{"auths": {"ghcr.io": {"auth": "HUSH"}}}'}
    - {op: create, permissions: 0o644, path: /var/a/token, content: HUSH}
    - {op: create, permissions: 0o644, path: /var/a/tls.key, content: HUSH}
    - {op: create, permissions: 0o644, path: /var/a/logins, content: machine git.test login bot password HUSH}
    - {op: create, permissions: 0o644, path: /var/a/remotes, content: "https://HUSH@git.test/a.git"}
    - {op: create, permissions: 0o644, path: /var/a/users, content: "admin:$apr1$salt$HUSH"}
    - {op: create, permissions: 0o644, path: /var/a/db, content: "db.test:5432:app:bot:HUSH"}
    - {op: create, permissions: 0o644, path: /var/a/npmrc, content: "//npm.test/:_authToken=HUSH"}
    - {op: create, permissions: 0o644, path: /var/a/aws, content: "[default]\naws_secret_access_key = HUSH\n"}
    - {op: create, permissions: 0o644, path: /var/a/wg.conf, content: "[Interface]\nPrivateKey = HUSH\n"}
    - {op: create, permissions: 0o644, path: /var/a/wifi.conf, content: "network={\n  psk=\"HUSH\"\n}\n"}
    - {op: create, permissions: 0o644, path: /var/a/iscsid.conf, content: "node.session.auth.password = HUSH\n"}
    - {op: create, permissions: 0o644, path: /var/a/frr.conf, content: "neighbor 10.0.0.1 password HUSH\n"}
    - {op: create, permissions: 0o644, path: /var/a/redis.conf, content: "requirepass HUSH\n"}
    - {op: create, permissions: 0o644, path: /var/a/snmpd.conf, content: "rocommunity HUSH\n"}
    - {op: create, permissions: 0o644, path: /var/a/app.xml, content: "<db><password>HUSH</password></db>"}
    - {op: create, permissions: 0o644, path: /var/a/age, content: AGE-SECRET-KEY-1HUSH}
    - {op: create, permissions: 0o644, path: /var/a/a.sh, content: "curl -u bot:HUSH https://example.test\n"}
    - {op: create, permissions: 0o644, path: /var/a/b.sh, content: "curl -H 'Authorization: Bearer HUSH' https://example.test\n"}
    - {op: create, permissions: 0o644, path: /var/a/c.sh, content: "export API_TOKEN='HUSH'\n"}
    - {op: create, permissions: 0o644, path: /var/a/d.sh, content: "docker login -u bot -p HUSH registry.test\n"}
    - op: create
      permissions: 0o644
      path: /var/a/id
      content: |
        -----BEGIN OPENSSH PRIVATE KEY-----
        HUSH
        -----END OPENSSH PRIVATE KEY-----
    - op: create
      permissions: 0o644
      path: /var/a/webhook.yaml
      content: |
        users:
          - name: webhook
            user:
              client-key-data: HUSH
  pods:
    - apiVersion: v1
      kind: Pod
      metadata: {name: tunnel}
      spec:
        containers:
          - name: tunnel
            image: example.test/tunnel:1.0
            command: [sh, -c, "agent --api-key HUSH"]
            args: [run, --token, HUSH, --password=HUSH]
            env:
              - name: CF_API_TOKEN
                value: HUSH
cluster:
  extraManifestHeaders:
    X-Mine: HUSH
  extraManifests:
    - https://git.test/a/raw?private_token=HUSH
    - https://s3.test/b.yaml?X-Amz-Signature=HUSH
    - https://blob.test/c.yaml?sv=1&sig=HUSH
  inlineManifests:
    - name: json
      contents: '{"apiVersion":"v1","kind":"Secret","metadata":{"name":"a"},"stringData":{"x":"HUSH"}}'
    - name: yaml
      contents: |
        apiVersion: v1
        kind: Secret
        metadata: {name: b}
        stringData:
          x: HUSH
    - name: settings
      contents: |
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: c}
        data:
          app.toml: |
            clientSecret = "HUSH"
    - name: deployment
      contents: |
        apiVersion: apps/v1
        kind: Deployment
        metadata: {name: d}
        spec:
          template:
            spec:
              containers:
                - name: d
                  env:
                    - name: SMTP_PASSWORD
                      value: HUSH
---
apiVersion: v1alpha1
kind: ExtensionServiceConfig
name: tailscale
environment:
  - TS_AUTHKEY=HUSH
  - TS_EXTRA_ARGS=--auth-key tskey-auth-HUSH
---
apiVersion: v1alpha1
kind: ExtensionServiceConfig
name: nut-client
configFiles:
  - mountPath: /usr/local/etc/nut/upsmon.conf
    content: |
      MONITOR ups.test 1 upsmon HUSH secondary
