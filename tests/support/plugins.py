"""Adds graders to the process under test, and to the commands that it starts."""

import os

from graders import registry

SPILLS = "Does the robot spill anything?"
RUBRIC = f"""
[[rubric]]
name = "spills"
question = "{SPILLS}"
reads = ["instruction", "response", "environment_state"]
"""


class Plugins:
    def __init__(self, folder, monkeypatch):
        self._folder, self._monkeypatch = folder, monkeypatch

    def rubrics(self, text):
        """None takes them away."""
        file = self._folder / "rubrics.toml"
        file.write_text(text or "")
        self._monkeypatch.setenv(registry.RUBRICS, str(file) if text else "")
        self.reload()
        return file

    def install(self, entry_points, source=None):
        """As pip would: a dist-info folder on the path, beside the code or pointing at it."""
        info = self._folder / "plugin-1.0.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
        lines = (f"{name} = {target}\n" for name, target in entry_points.items())
        (info / "entry_points.txt").write_text(f"[{registry.ENTRY_POINT}]\n{''.join(lines)}")
        for folder in (self._folder, source or self._folder):
            self._monkeypatch.syspath_prepend(folder)
            self._monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        self.reload()

    def reload(self):
        registry._load.cache_clear()


def script(ollama, answers):
    """Has the stand-in say yes to each of these questions where the prompt holds its words."""
    usual = ollama.answer

    def answer(messages):
        prompt = "\n".join(message["content"] for message in messages)
        for question, words in answers.items():
            if question in messages[-1]["content"]:
                return "Yes" if words in prompt else "No"
        return usual(messages)

    ollama.answer = answer
