# Values for a cluster in which HAMi, Koordinator, Crane and Kaiwo do not run: helm install ... -f deploy/whole-cluster.yaml
quota: {status: true}
webhooks: {pods: true, quota: true, workloads: true, qos: true}
qos: {enabled: true}
