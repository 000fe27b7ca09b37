# Two replicas of the server, on a PostgreSQL of yours. docs/kubernetes.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - server.yaml
  - sandboxes.yaml
images:
  # Where you pushed what docker/Dockerfile builds.
  - name: lifeboat
    newName: localhost/lifeboat
    newTag: 0.2.0
replacements:
  # The server's own image also brings the guest into each sandbox.
  - source:
      kind: Deployment
      fieldPath: spec.template.spec.containers.[name=server].image
    targets:
      - select: { kind: Deployment }
        fieldPaths:
          - spec.template.spec.containers.[name=server].env.[name=LIFEBOAT_KUBERNETES_GUEST_IMAGE].value
