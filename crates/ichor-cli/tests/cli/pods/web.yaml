# Two pods that answer with their own name, of which one must always be available.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      # httpd ignores SIGTERM, so an evicted pod serves for this long while kube-proxy stops sending it requests.
      terminationGracePeriodSeconds: 8
      containers:
        - name: web
          image: busybox:1.35
          # The slow start makes a drain that ignored the budget leave no pod serving.
          command: [sh, -c, 'sleep 10 && hostname > /tmp/index.html && exec httpd -f -h /tmp']
          readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1, timeoutSeconds: 10}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  selector: {app: web}
  ports: [{port: 80, nodePort: 30080}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  minAvailable: 1
  selector: {matchLabels: {app: web}}
