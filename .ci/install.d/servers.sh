debian prometheus prometheus-alertmanager victoria-metrics etcd-server etcd-client kcat chromium fonts-dejavu-core iproute2 gcc libc6-dev
conda_forge nomad nomad
conda_forge kube-apiserver kubernetes-server
conda_forge kubectl kubernetes-client
conda_forge helm kubernetes-helm
conda_forge docker-compose docker-compose
