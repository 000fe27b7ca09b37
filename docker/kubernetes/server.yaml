apiVersion: v1
kind: Namespace
metadata:
  name: lifeboat
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: lifeboat, namespace: lifeboat }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: lifeboat, namespace: lifeboat }
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: lifeboat }
  template:
    metadata:
      labels: { app.kubernetes.io/name: lifeboat }
    spec:
      serviceAccountName: lifeboat
      # The service below would otherwise set LIFEBOAT_PORT.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: lifeboat }
      containers:
        - name: server
          image: lifeboat
          imagePullPolicy: IfNotPresent
          envFrom:
            # LIFEBOAT_DATABASE_URL, LIFEBOAT_API_KEY, LIFEBOAT_SECRET_KEY, and any other setting. The
            # replicas share the file history in that database, or in the bucket that LIFEBOAT_HISTORY_URL names.
            - secretRef: { name: lifeboat }
          env:
            - { name: LIFEBOAT_ENGINE, value: kubernetes }
            - { name: LIFEBOAT_KUBERNETES_NAMESPACE, value: lifeboat-sandboxes }
            - { name: LIFEBOAT_KUBERNETES_GUEST_IMAGE, value: lifeboat }
            - { name: DOCKER_CONFIG, value: /etc/registries }
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - { name: LIFEBOAT_ADVERTISE_URL, value: "http://$(POD_IP):8000" }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Time for load balancers to stop sending requests, before the server stops taking them.
            preStop:
              sleep: { seconds: 3 }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
            - { name: registries, mountPath: /etc/registries, readOnly: true }
      volumes:
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        # Logins, to read the entrypoints of private images and to push builds.
        - name: registries
          secret:
            secretName: lifeboat-registries
            optional: true
            items: [{ key: .dockerconfigjson, path: config.json }]
---
apiVersion: v1
kind: Service
metadata: { name: lifeboat, namespace: lifeboat }
spec:
  selector: { app.kubernetes.io/name: lifeboat }
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: lifeboat, namespace: lifeboat }
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: lifeboat }
