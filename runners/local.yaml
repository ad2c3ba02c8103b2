# yaml-language-server: $schema=../utils/infersweep/core/schemas/fleet.schema.json
# Plain processes of this host, from whatever engine is installed on it.
kind: process
