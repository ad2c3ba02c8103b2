"""Hugging Face chat templates, rendered in Jinja's sandbox."""

import json
import re
from collections.abc import Callable, Mapping
from datetime import date
from functools import partial
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from infersweep.core.errors import InfersweepError

TEMPLATE_ADVICE = "turn the chat template off and send text by the chat route, where the server applies its own"
_TRAINING_MARK = re.compile(r"\{%(-?)\s*(end)?generation\s*(-?)%\}")
_PROBE = "Is this, word for Word, what the model reads?"
_TODAY = date(2026, 1, 1)  # some templates print the date, and prompts must be reproducible

# DeepSeek-V3.2 and V4 ship a Python encoder in place of a template. It gives this for plain text, with thinking.
_BAR = "\N{FULLWIDTH VERTICAL LINE}"
DEEPSEEK_TOKENS = _BEGIN, _END, _USER, _ASSISTANT = tuple(
    f"<{_BAR}{name}{_BAR}>" for name in ("begin▁of▁sentence", "end▁of▁sentence", "User", "Assistant")
)
DEEPSEEK_TEMPLATE = "".join(
    [
        f"{_BEGIN}{{% for message in messages %}}",
        f"{{% if message.role == 'user' %}}{_USER}{{{{ message.content }}}}",
        f"{{% elif message.role == 'assistant' %}}{_ASSISTANT}</think>{{{{ message.content }}}}{_END}",
        "{% else %}{{ message.content }}{% endif %}",
        f"{{% endfor %}}{_ASSISTANT}<think>",
    ]
)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _text_of(content: Any) -> str:
    """Engines join a message's parts in this way for a template that reads only text."""
    if not isinstance(content, list):
        return str(content or "")
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise TemplateError("a message has a part that is not text")
    return "\n".join(part["text"] for part in content)


def _parts_of(content: Any) -> list[dict[str, str]]:
    return [{"type": "text", "text": _text_of(content)}]


def compile_template(source: str, tokens: Mapping[str, Any], owner: str) -> Callable[[list[dict[str, Any]]], str]:
    """A function from messages to the prompt for the assistant's turn. `tokens` are `bos_token` and its like."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    environment.globals.update(tokens, raise_exception=_refuse, strftime_now=_TODAY.strftime)
    source = _TRAINING_MARK.sub(lambda mark: f"{{%{mark[1]} {'endif' if mark[2] else 'if true'} {mark[3]}%}}", source)
    try:
        template = environment.from_string(source)
    except TemplateError as error:
        raise InfersweepError(f"the chat template of {owner} cannot be read ({error}); {TEMPLATE_ADVICE}") from None

    def render(shape: Callable[[Any], object], messages: list[dict[str, Any]]) -> str:
        try:
            shaped = [message | {"content": shape(message.get("content"))} for message in messages]
            return template.render(messages=shaped, add_generation_prompt=True, tools=None, documents=None)
        except (TemplateError, TypeError, ValueError) as error:
            raise InfersweepError(f"the chat template of {owner} failed ({error}); {TEMPLATE_ADVICE}") from None

    # The templates of some multimodal models read only a list of parts, and render plain text as nothing.
    failures = []
    for shape in (_text_of, _parts_of):
        try:
            if render(shape, [{"role": "user", "content": _PROBE}]).count(_PROBE) == 1:
                return partial(render, shape)
        except InfersweepError as error:
            failures.append(error)
    dropped = f"the chat template of {owner} drops, repeats or changes the user's text; {TEMPLATE_ADVICE}"
    raise failures[0] if failures else InfersweepError(dropped)
