"""jaxmem mcp --state=FILE

Offers an episodic state to an MCP client, over standard input and output, as the tools remember,
recall, ask and forget. It opens no port, and the other commands can use the file meanwhile.
"""

import contextlib
import importlib
import sys
from collections.abc import Sequence

from absl import flags

from jaxmem.cli.arguments import define_state_flags, memory_for_state, refuse_arguments
from jaxmem.errors import InputError
from jaxmem.files import user_path


def define_flags(values: flags.FlagValues) -> None:
    define_state_flags(values, __name__)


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
    from jaxmem.memory import EpisodicMemory

    with contextlib.redirect_stdout(sys.stderr):  # Whatever a library prints is not protocol.
        server = server_for(memory_for_state(values, EpisodicMemory.load), user_path(values.state))
    server.run("stdio")
