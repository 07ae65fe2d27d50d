from tests.e2e.conftest import cluster, private_cluster, shared_server

__all__ = ["cluster", "private_cluster", "shared_server"]
