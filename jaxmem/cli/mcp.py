"""jaxmem mcp --state=FILE

Offers an episodic state to an MCP client, over standard input and output, as the tools remember,
recall, ask, list and forget. It opens no port, and other commands can use the file meanwhile.
"""

import functools
import importlib
from collections.abc import Sequence

from absl import flags

from jaxmem.cli import states
from jaxmem.cli.arguments import Definer, refuse_arguments
from jaxmem.errors import InputError


def define_flags(define: Definer) -> None:
    states.define_state_flags(define)
    states.define_room_flags(define)


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    refuse_arguments(arguments)
    try:
        importlib.import_module("mcp.server.mcpserver")
    except ImportError as error:
        raise InputError(
            "this needs version 2 of the MCP SDK; install jaxmem with its extra `mcp`, "
            "or run: pip install 'mcp>=2.4,<3'"
        ) from error

    from jaxmem.cli.mcp_tools import server_for

    load = functools.partial(states.episodic_memory, values)
    server_for(load, states.state_path(values), **states.room(values)).run("stdio")
