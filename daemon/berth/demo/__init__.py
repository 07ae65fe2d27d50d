"""`berth demo`: a tour of Berth on a real API server that lives only as long as the tour."""
