"""A coordinator that runs alone in a test's home folder, and needs no other server."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from harness.cluster.node import Node
from harness.servers.ports import free_ports
from harness.sinter import Report, Sinter
from harness.waiting import wait_for


@contextmanager
def standalone(sinter: Sinter, *flags: object, **variables: str) -> Iterator[Node]:
    """Its addresses are variables, so `flags` can be those of a guide or of a printed command."""
    settings = {
        "SINTER_HTTP": "127.0.0.1:0",
        "SINTER_LISTEN": f"127.0.0.1:{free_ports(1)[0]}",
        "SINTER_LOG_FORMAT": "json",
    }
    server = replace(sinter, variables=sinter.variables | settings | variables)
    path = sinter.home.with_name("coordinator.log")
    with path.open("w") as log, server.start("coordinator", *flags, log=log) as process:
        node = Node("coordinator", process, path)
        node.wait_for_readiness(200)
        yield node


def watched_tables(sinter: Sinter, node: Node, count: int) -> list[Report]:
    """Waits until the coordinator's policies have read this many tables."""

    def look() -> list[Report] | None:
        listed = sinter.run("tables", "list", "--json", "--coordinator", node.address()).report()
        read = [table for table in listed["tables"] if table["totals"]]
        return read if len(read) == count else None

    return wait_for(f"{count} watched tables", look)
