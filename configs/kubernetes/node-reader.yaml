# Optional. With it, samples carry the node's instance type and its price, --gpu_type finds models
# that accelbench has no table for, and a pod that fits no node is told which taints are in its way.
#
#   kubectl apply -f node-reader.yaml
#   kubectl create clusterrolebinding accelbench-node-reader --clusterrole=accelbench-node-reader --user=USER
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: accelbench-node-reader
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list]
