"""What a blind reviewer sees of an episode: what the grader reads, and no stated outcome."""

from typing import Any

from graders.replies.actions import actions_in
from graders.spec import Description, Part
from graders.timeline import note_path
from graders.timeline.values import pointer, states_the_outcome
from graders.traces import Episode, Step


def as_read_by(grader: Description, episode: Episode) -> Episode:
    """Nobody knows what an outside grader read, so its reviewer sees it all."""
    steps = (episode.steps or []) if Part.STEPS in grader.reads else []
    frames = episode.frames if grader.reads_frames or grader.outside else ()
    if grader.reads_scene or grader.outside:
        return Episode(
            environment_state=_without_outcomes(episode.environment_state),
            steps=list(map(_step_without_outcomes, steps)),
            frames=frames,
            state_mode=episode.state_mode,
        )
    # Plots show the scene. Such a grader gets the motion in words, and so does its reviewer.
    said = [Step(action=action) if action else Step() for action in actions_in(steps)]
    return Episode(steps=said if any(said) else None, frames=frames)


def _step_without_outcomes(step: Step) -> Any:
    paths = {key: "" if key == "state" else note_path(key) for key in step}
    return {
        key: _without_outcomes(value, paths[key])
        for key, value in step.items()
        if not states_the_outcome(paths[key], value)
    }


def _without_outcomes(node: Any, path: str = "") -> Any:
    if not isinstance(node, dict | list):
        return node
    kept = {
        key: _without_outcomes(value, at)
        for key, value in (node.items() if isinstance(node, dict) else enumerate(node))
        if not states_the_outcome(at := pointer(path, key), value)
    }
    return kept if isinstance(node, dict) else list(kept.values())
