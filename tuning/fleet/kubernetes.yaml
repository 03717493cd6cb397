# The agent counts producers and exports the replicas wanted; KEDA follows it.
#
# Expected: a Deployment `ringgate` whose pods are labelled `app: ringgate`, with the admin port on
# 0.0.0.0:9082, a readiness probe of /servingz and a seccomp profile that allows io_uring; a Secret
# `ringgate` with their `admin-token`; KEDA; and Prometheus scraping the agent with that token.
apiVersion: v1
kind: Service
metadata:
  name: ringgate-admin
spec:
  # Headless, so that the name has an address for each gateway, ready or not.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: ringgate }
  ports: [{ name: admin, port: 9082 }]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ringgate-agent
spec:
  replicas: 1
  selector:
    matchLabels: { app: ringgate-agent }
  template:
    metadata:
      labels: { app: ringgate-agent }
    spec:
      # These would arrive as RINGGATE_* variables that are no settings.
      enableServiceLinks: false
      containers:
        - name: agent
          image: ringgate
          command: [ringgate, agent, --listen, "0.0.0.0:9083"]
          env:
            - { name: RINGGATE_AGENT_WATCH, value: "ringgate-admin:9082" }
            - { name: RINGGATE_AGENT_SCALE_MIN, value: "3" }
            - { name: RINGGATE_AGENT_SCALE_MAX, value: "100" }
            - name: RINGGATE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: ringgate, key: admin-token }
          ports: [{ name: metrics, containerPort: 9083 }]
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: ringgate
spec:
  scaleTargetRef: { name: ringgate }
  minReplicaCount: 3
  maxReplicaCount: 100
  advanced:
    horizontalPodAutoscalerConfig:
      # The agent has damped the figure already.
      behavior:
        scaleDown: { stabilizationWindowSeconds: 0 }
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus:9090
        query: max(ringgate_fleet_wanted_gateways)
        threshold: "1"
        # Without the agent the size must stay, not fall to the minimum.
        ignoreNullValues: "false"
