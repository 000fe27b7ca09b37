# Apart from the server: whoever may make a pod in a namespace can read that namespace's secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: lifeboat-sandboxes
  labels:
    # Not `restricted`, because the guest runs as root.
    pod-security.kubernetes.io/enforce: baseline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: lifeboat, namespace: lifeboat-sandboxes }
rules:
  - { apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [create, get, list, delete] }
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, get, list, delete] }
  # A WebSocket is a `get`, and newer API servers also ask for `create`.
  - { apiGroups: [""], resources: [pods/exec], verbs: [create, get] }
  # To say why a pod does not start.
  - { apiGroups: [""], resources: [events], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: lifeboat, namespace: lifeboat-sandboxes }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: lifeboat }
subjects:
  - { kind: ServiceAccount, name: lifeboat, namespace: lifeboat }
---
# Nothing needs to connect to a sandbox: the server reaches it through the kubelet.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: no-ingress, namespace: lifeboat-sandboxes }
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
# A sandbox with the whole network still reaches no link-local address, where clouds serve their credentials. A node's DNS
# cache may be at one. Closed sandboxes must stay out of this selector, because policies add up.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: no-link-local, namespace: lifeboat-sandboxes }
spec:
  podSelector:
    matchLabels: { lifeboat.network: open }
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock: { cidr: 0.0.0.0/0, except: [169.254.0.0/16] }
        - ipBlock: { cidr: "::/0", except: ["fe80::/10", "fd00:ec2::254/128"] }
        # Some plugins match no pod by its address.
        - namespaceSelector: {}
    - ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
