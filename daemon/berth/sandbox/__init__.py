"""A real etcd and kube-apiserver on loopback, with stand-ins for what runs on nodes."""
