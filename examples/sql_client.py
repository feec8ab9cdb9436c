"""Ask the model of sql_agent.py through the openai client, and run its queries here. First:

stratagem serve --model runs/agent
"""

import json
import sys

from openai import OpenAI
from sql_agent import query
from transformers.utils import get_json_schema


def ask(question: str, url: str = "http://127.0.0.1:8000/v1") -> list[dict]:
    client = OpenAI(base_url=url, api_key="none")
    chat: list = [{"role": "user", "content": question}]
    for _ in range(8):
        reply = client.chat.completions.create(
            model="agent", messages=chat, tools=[get_json_schema(query)]
        )
        chat.append((message := reply.choices[0].message).to_dict())
        if not message.tool_calls:
            break
        for call in message.tool_calls:
            try:
                result = json.dumps(query(**json.loads(call.function.arguments)))
            except Exception as error:
                result = f"Error: {error}"
            chat.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return chat


if __name__ == "__main__":
    for turn in ask("How many people in legal earn over 42?", *sys.argv[1:]):
        print(f"{turn['role']}: {turn.get('tool_calls') or turn['content']}")
