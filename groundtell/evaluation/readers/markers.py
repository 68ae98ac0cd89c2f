"""What a decoder writes around its answer: special tokens, and the prompt again."""

import re

_END = re.compile(
    r"</s>|<(?:end|eos|end_of_utterance|end_of_turn)>|<｜end▁of▁sentence｜>"
    r"|<\|(?:endoftext|end_of_text|endofchunk|im_end|eot_id|end)\|>|\[(?:sep|eos|end)\]|\bendseq\b",
    re.IGNORECASE,
)
_START_OR_PADDING = re.compile(
    r"<(?:s|start|pad|[bs]os)>|<\|(?:startoftext|begin_of_text|pad)\|>"
    r"|\[(?:cls|pad|[bs]os|start)\]|\bstartseq\b",
    re.IGNORECASE,
)
# How chat templates open the model's turn, with their special tokens and without.
_END_OF_PROMPT = re.compile(
    r"<\|im_start\|>assistant|<start_of_turn>model|assistant<\|end_header_id\|>|<\|assistant\|>"
    r"|\[/INST\]|</image>|</think>|\bASSISTANT:|(?:^|\n)Assistant:|\n(?:assistant|model)\n"
    r"|(?<=[.?!])assistant\n\n"
    r"|(?:^|<bos>)(?:(?:cap|caption|describe) [a-z]{2}|(?:detect|segment) [^\n]*)\n"  # PaliGemma
    # Qwen-VL's own prompts. Without its special tokens, the picture's address comes before them.
    r"|(?:Generate the caption|Describe the image) in \w+(?: with grounding)?:"
    r"|</img>\s*(?:(?:Generate|Describe)\b[^<:]*:|[^<:]*:(?=\s*<ref>)|(?=<ref>))"
)
_PICTURE = re.compile(r"^(?:Picture \d+: )?<img>[^<]*</img>\s*")  # as Qwen-VL repeats it


def answer_text(decoded: str) -> str:
    """What the model wrote after its prompt or its reasoning, and before its end marker."""
    answer = _END_OF_PROMPT.split(decoded)[-1]
    # BART begins with its end marker.
    parts = _END.split(_START_OR_PADDING.sub(" ", answer))
    return next((part for part in parts if part.strip()), "").strip()


def without_prompt(text: str, prompt: object) -> str:
    """A prompt that is no whole sentence may be the caption's own beginning, and stays."""
    if isinstance(prompt, str) and prompt.rstrip().endswith((".", "?", ":")):
        return _PICTURE.sub("", text).removeprefix(_PICTURE.sub("", prompt).strip()).strip() or text
    return text
