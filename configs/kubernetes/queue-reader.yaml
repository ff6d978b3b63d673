# Optional, for --k8s_queue. With it, a run says why Kueue holds its Job back. It is apart from
# role.yaml because a namespace's administrator cannot grant it on a cluster that has no Kueue.
#
#   kubectl -n NAMESPACE apply -f queue-reader.yaml
#   kubectl -n NAMESPACE create rolebinding accelbench-queue-reader --role=accelbench-queue-reader --user=USER
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: accelbench-queue-reader
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list]
