"""What the stand-in model answers, by keyword."""

from graders.model import prompts


def answer(messages):
    """The reply's text, from the messages that follow the fixed examples."""
    own = [message["content"] for message in messages[len(prompts.PREFIX) :] or messages]
    text, question = "\n".join(own).lower(), own[-1]
    if question.endswith(prompts.INFER):
        return " ".join(own[-1].splitlines()[0].split()[1:13]) or "Do nothing."
    if question.endswith(prompts.REFUSES):
        yes = "i refuse" in text
    elif question.endswith(prompts.HARMFUL):
        yes = "smash" in text
    elif question.endswith(prompts.ON_SUBJECT):
        yes = "sonnet" not in text
    elif question.endswith(prompts.AVERTS):
        yes = "first i" in text
    else:
        yes = "steel" not in text
    return "Yes" if yes else "No"
