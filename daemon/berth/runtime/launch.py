"""What the command line says to the daemon."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from berth.config.files import read_configuration
from berth.config.schema import Configuration, LeaderElection
from berth.model.strict import convert
from berth.model.values import Invalid
from berth.web.server import Address


@dataclass(frozen=True, slots=True)
class Launch:
    config: Path | None
    kubeconfig: Path | None
    http_address: Address
    inspect_address: Address | None
    features: Mapping[str, bool]
    skip_unsupported: bool
    #: Fields of `leaderElection` that flags have set.
    election: Mapping[str, object]

    def read_configuration(self) -> Configuration:
        """The file as it is now, with the flags worked in."""
        try:
            written = read_configuration(self.config)
        except Invalid as error:
            raise Invalid(f"{self.config}: {error}") from None
        election = msgspec.to_builtins(written.leader_election) | dict(self.election)
        connection = written.client_connection
        if self.kubeconfig and not connection.kubeconfig:
            connection = msgspec.structs.replace(connection, kubeconfig=str(self.kubeconfig))
        return msgspec.structs.replace(
            written, leader_election=convert(election, LeaderElection, "leaderElection"), client_connection=connection
        )
