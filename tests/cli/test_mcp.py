"""The MCP server, through the SDK's own client."""

import asyncio
import datetime
import os
import sys

import pytest
from mcp import Client, StdioServerParameters

from jaxmem.cli.main import run
from jaxmem.cli.mcp_tools import server_for


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


def test_the_tools_share_a_file_with_the_commands(episodic, episodic_folder, tmp_path):
    state, notes = tmp_path / "s", tmp_path / "notes.txt"
    notes.write_text("The vault code is 7391.")

    async def session():
        async with Client(server_for(lambda: episodic, state)) as client:
            assert (await call(client, "ask", question="Who?"))["answer"] == "unknown"
            assert not state.exists()
            flags = [f"--memory={episodic_folder}", f"--state={state}", "--state_bytes=9000"]
            assert run(["write", *flags, str(notes)]) == 0
            await asyncio.gather(
                call(client, "remember", text="Ada rows.", speaker="Di", source="chat"),
                call(client, "remember", text="Bo sings.", source="chat"),
            )
            [found] = (await call(client, "recall", query="vault code", limit=1))["episodes"]
            assert (found["text"], found["source"]) == ("The vault code is 7391.", str(notes))

            before = state.read_bytes()
            for tool, arguments, cause in [
                ("forget", {"ids": [1, 9]}, "the id 9"),
                ("forget", {"ids": [True]}, "integer"),
                ("forget", {}, "either ids or a source"),
                ("remember", {"text": " "}, "no text"),
                ("remember", {"text": "Cy paints.", "time": "soon"}, "date with its year"),
                ("recall", {"query": "Ada", "limit": 0}, "at least 1"),
                ("recall", {"query": "Ada", "sorce": "chat"}, "sorce"),
                ("remember", {"text": "Cy paints. " * 99}, "does not fit"),
                ("forget", {"source": "notes.txt"}, "did you mean"),
            ]:
                result = await client.call_tool(tool, arguments)
                assert result.is_error and cause in result.content[0].text
            assert state.read_bytes() == before

            page = await call(client, "list", source="chat", offset=1)
            assert (page["total"], page["episodes"][0]["id"]) == (2, 3)
            assert page["episodes"][0]["time"] == str(datetime.date.today())
            by_di = await call(client, "recall", query="vault code", speaker="Di")
            assert [each["text"] for each in by_di["episodes"]] == ["Ada rows."]

            assert await call(client, "forget", source="chat") == {"forgotten": [2, 3]}
            assert await call(client, "forget", ids=[found["id"]]) == {"forgotten": [1]}
            assert await call(client, "recall", query="Ada") == {"episodes": []}

            await call(
                client, "remember", text="(2021-03-04) Di: Which dog?\n(2021-03-04) Bo: A pug."
            )
            [found] = (await call(client, "recall", query="pug", limit=1))["episodes"]
            assert (found["time"], found["reply_to"]) == (
                "2021-03-04",
                "(2021-03-04) Di: Which dog?",
            )

    asyncio.run(session())


@pytest.mark.parametrize("evict", [False, True])
def test_the_handshake_loads_nothing_and_says_what_can_destroy(episodic, tmp_path, evict):
    loaded = []
    server = server_for(lambda: loaded.append(1) or episodic, tmp_path / "s", evict, 4096)

    async def session():
        async with Client(server) as client:
            tools = (await client.list_tools()).tools
            destroying = {tool.name for tool in tools if tool.annotations.destructive_hint}
            assert (destroying, loaded) == ({"forget", "remember"} if evict else {"forget"}, [])
            assert (await call(client, "remember", text="Ada rows. Bo sings."))["ids"] == [1, 2]
            if evict:
                said = await call(client, "remember", text="Cy paints. " * 30)
                assert said["evicted"] == 32 - (await call(client, "list"))["total"] > 0

    asyncio.run(session())


@pytest.mark.slow
def test_the_command_speaks_only_protocol(episodic, episodic_folder, tmp_path):
    flags = [f"--memory={episodic_folder}", f"--state={tmp_path / 's'}"]
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "jaxmem", "mcp", *flags], env=dict(os.environ)
    )
    strays = []

    async def notice(message):
        strays.append(message)  # A line that is not protocol arrives here, as an exception.

    async def session():
        async with Client(server, message_handler=notice) as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            assert names == ["remember", "recall", "ask", "list", "forget"]
            await call(client, "remember", text="Zoë rows.", time="2025-03-14")
            answer = await call(client, "ask", question="Who rows?")
            assert set(answer) == {"answer", "confidence", "episodes"}

    asyncio.run(session())
    [episode] = episodic.episodes(episodic.load_state(tmp_path / "s"))
    assert (episode.text, episode.time, strays) == ("Zoë rows.", "2025-03-14", [])


def test_a_missing_sdk_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mcp.server.mcpserver", None)
    assert run(["mcp", "--state=s"]) == 2
    assert "extra `mcp`" in capsys.readouterr().err
