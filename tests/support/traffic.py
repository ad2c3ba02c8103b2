"""Small files in the shapes of published traffic. The three traces hold the same requests."""

import json

AZURE = """TIMESTAMP,ContextTokens,GeneratedTokens
2026-01-31 18:17:03.9799600,1100,5
2026-01-31 18:17:07.9799600,600,3
2026-01-31 18:17:11.9799600,1030,4
"""
BURSTGPT = """Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type
5,ChatGPT,1100,5,1105,Conversation log
7,ChatGPT,0,0,0,API log
9,GPT-4,600,3,603,API log
13,ChatGPT,1030,4,1034,API log
"""
MOONCAKE = """{"timestamp": 0, "input_length": 1100, "output_length": 5, "hash_ids": [0, 1, 2]}
{"timestamp": 4000, "input_length": 600, "output_length": 3, "hash_ids": [0, 3]}
{"timestamp": 8000, "input_length": 1030, "output_length": 4, "hash_ids": [0, 1, 4]}
"""


def sharegpt(conversations):
    """Each has two turns, whose questions end with its number."""

    def conversation(number):
        said = (
            f"A private question, number {number}",
            "An answer of just a few words." * 2,
            f"Say more of {number}",
            "More of it, in short.",
        )
        return [{"from": who, "value": text} for who, text in zip(["human", "gpt"] * 2, said, strict=True)]

    return json.dumps([{"id": f"c{n}", "conversations": conversation(n)} for n in range(conversations)], indent=1)
