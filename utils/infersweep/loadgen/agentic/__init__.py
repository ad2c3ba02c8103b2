"""AgentX: replaying recorded sessions of coding agents. `docs/agentx.md` has the format and the method."""
