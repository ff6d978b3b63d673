# All that accelbench needs in the namespace of its runs:
#
#   kubectl -n NAMESPACE apply -f role.yaml
#   kubectl -n NAMESPACE create rolebinding accelbench --role=accelbench --user=USER
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: accelbench
rules:
  # `patch` moves the deadline once the pods run, and `list` is for `pkb sweep`.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, patch, delete]
  # `create` is used only for a dry run, which meets Pod Security and quotas before a Job is made.
  # Whoever may create a Job can have any pod made anyway.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list]
  # Exec over a WebSocket is checked as `get`, and from v1.35 as `create` too.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # They say why a pod does not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Gives the pods of a run with several machines their names.
  - apiGroups: [""]
    resources: [services]
    verbs: [create, get, delete]
